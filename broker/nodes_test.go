package broker_test

import (
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/internal/seam"
)

func TestSingleNodesStopAndStartButNotTheLast(t *testing.T) {
	ctx := t.Context()
	b, err := broker.New(broker.Config{Listen: "127.0.0.1:0", Nodes: 2, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	refused := func(err error, want string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
	refused(b.StopNode(ctx, 0), "not running")
	if err := b.Start(ctx); err != nil {
		t.Fatal(err)
	}
	defer b.Shutdown(ctx) //nolint:errcheck // other tests judge the shutdown
	before := b.Nodes()
	// While the node is away, its end of this connection keeps the system from giving the port to another test.
	connect(t, new(net.Dialer).DialContext, before[0].Addr).brokers()
	for range 2 { // the second time there is nothing to do
		if err := b.StopNode(ctx, before[0].ID); err != nil {
			t.Fatal(err)
		}
	}
	if nodes := b.Nodes(); nodes[0].Running || nodes[0].Ready || !nodes[1].Ready {
		t.Errorf("after stopping the first node: %+v", nodes)
	}
	refused(b.StopNode(ctx, before[1].ID), "the last one")
	refused(b.StartNode(ctx, 99), "start node 99: this process has no such node")
	if err := b.StartNode(ctx, before[0].ID); err != nil {
		t.Fatal(err)
	}
	if nodes := b.Nodes(); nodes[0] != before[0] {
		t.Errorf("after starting it again: %+v", nodes)
	}
}

// lingeringListener acts as a socket may: Accept, and a second Close, return before the first Close has freed the port.
type lingeringListener struct {
	net.Listener
	closing, freed atomic.Bool
}

func (l *lingeringListener) Close() error {
	if l.closing.Swap(true) {
		return net.ErrClosed
	}
	err := l.Listener.Close()
	time.Sleep(time.Second)
	l.freed.Store(true)
	return err
}

func TestThePortIsFreeWhenShutdownReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, port := newRig(t), &lingeringListener{}
		seams := seam.From(r.build())
		seams.Listen = func(address string) (_ net.Listener, err error) {
			port.Listener, err = r.network.Listen(address)
			return port, err
		}
		check(t, r.Start(seam.With(t.Context(), seams)))
		check(t, r.Shutdown(t.Context()))
		equal(t, "freed", port.freed.Load(), true)
	})
}
