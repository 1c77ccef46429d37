package testcluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/sasl"
)

// Use is one way to use a client that has done no I/O yet. It returns the first error.
type Use func(ctx context.Context, client *ottla.Client, topic string) error

// Uses returns each call that must report a wrong setting, by name.
func Uses() map[string]Use {
	poll := func(ctx context.Context, c *consumer.Consumer) error { _, err := c.Poll(ctx); return err }
	run := func(ctx context.Context, c *consumer.Consumer) error {
		return c.Run(ctx, func(context.Context, consumer.Message) error { return nil })
	}
	return map[string]Use{
		"Send": producing(func(ctx context.Context, p *producer.Producer, r ottla.Record) error {
			_, err := p.Send(ctx, r)
			return err
		}),
		"Flush": producing(func(ctx context.Context, p *producer.Producer, r ottla.Record) error {
			return errors.Join(p.Enqueue(ctx, r, nil), p.Flush(ctx))
		}),
		"NewTransactional": func(ctx context.Context, client *ottla.Client, topic string) error {
			_, err := producer.NewTransactional(ctx, client, topic, producer.Config{})
			return err
		},
		"ListGroups": func(ctx context.Context, client *ottla.Client, _ string) error {
			_, err := admin.New(client).ListGroups(ctx)
			return err
		},
		"Poll": consuming("", poll), "Poll in a group": consuming("poll", poll),
		"Run": consuming("", run), "Run in a group": consuming("run", run),
	}
}

func producing(use func(context.Context, *producer.Producer, ottla.Record) error) Use {
	return func(ctx context.Context, client *ottla.Client, topic string) error {
		p, err := producer.New(client, producer.Config{})
		if err != nil {
			return err
		}
		defer p.Close(ctx)
		return use(ctx, p, ottla.Record{Topic: topic})
	}
}

func consuming(group string, use func(context.Context, *consumer.Consumer) error) Use {
	return func(ctx context.Context, client *ottla.Client, topic string) error {
		c, err := consumer.New(client, consumer.Config{Group: group, Standalone: group == "", Topics: []string{topic}})
		if err != nil {
			return err
		}
		defer c.Close(ctx)
		return use(ctx, c)
	}
}

// OutliveSessions produces to a new topic of one partition and consumes it in a group,
// on a listener whose sessions last for lifetime. It has the broker refuse one
// renewal, and goes on until a connection has been in use for two lifetimes.
// Mechanism gives credentials that the broker accepts, or that it refuses.
func OutliveSessions(ctx context.Context, t testing.TB, cfg ottla.Config, topic string, lifetime time.Duration, mechanism func(good bool) sasl.Mechanism) {
	t.Helper()
	watch := &sessionWatch{dial: cfg.Dial, mechanism: mechanism, lifetime: lifetime}
	if watch.dial == nil {
		watch.dial = new(net.Dialer).DialContext
	}
	cfg.Dial = watch.Dial
	cfg.SASL = watch
	cfg.Logger = slog.New(slog.DiscardHandler)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	client, err := ottla.Connect(ctx, cfg)
	check(err)
	defer client.Close()
	p, err := producer.New(client, producer.Config{Linger: -1})
	check(err)
	c, err := consumer.New(client, consumer.Config{Group: topic, Topics: []string{topic}})
	check(err)
	for sent, read := 0, 0; !watch.refused.Load() || !watch.outlived.Load(); time.Sleep(20 * time.Millisecond) {
		for range 10 {
			check(p.Enqueue(ctx, ottla.Record{Topic: topic, Value: []byte(strconv.Itoa(sent))}, nil))
			sent++
		}
		check(p.Flush(ctx))
		for read < sent {
			batch, err := c.Poll(ctx)
			check(err)
			for m := range batch.All() {
				if string(m.Value) != strconv.Itoa(read) {
					check(fmt.Errorf("record %d is %q", read, m.Value))
				}
				read++
			}
			check(c.Commit(ctx, batch))
		}
	}
	check(errors.Join(p.Close(ctx), c.Close(ctx)))
}

// sessionWatch is both dialer and mechanism. A new connection gives the two the same context, and a renewal has no dial.
type sessionWatch struct {
	dial      func(context.Context, string, string) (net.Conn, error)
	mechanism func(good bool) sasl.Mechanism
	lifetime  time.Duration

	dials             sync.Map
	refused, outlived atomic.Bool
}

func (w *sessionWatch) Name() string { return w.mechanism(true).Name() }

func (w *sessionWatch) Start(ctx context.Context, addr string) (sasl.Exchange, error) {
	_, isNew := w.dials.Load(ctx)
	return w.mechanism(isNew || w.refused.Swap(true)).Start(ctx, addr)
}

func (w *sessionWatch) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	w.dials.Store(ctx, true)
	socket, err := w.dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &agingConn{Conn: socket, watch: w, born: time.Now()}, nil
}

type agingConn struct {
	net.Conn
	watch     *sessionWatch
	born      time.Time
	lateReads int
}

func (c *agingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && time.Since(c.born) > 2*c.watch.lifetime {
		// More than the answers to a renewal that fails.
		c.lateReads++
		if c.lateReads > 10 {
			c.watch.outlived.Store(true)
		}
	}
	return n, err
}
