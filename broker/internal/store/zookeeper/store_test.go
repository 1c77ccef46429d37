package zookeeper_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/store/zookeeper"
)

// The tests that need a server have the build tag zookeeper, and interop/run runs them.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newStore(t *testing.T, connect string, timeout time.Duration) *zookeeper.Store {
	t.Helper()
	s, err := zookeeper.New(zookeeper.Config{Connect: connect, SessionTimeout: timeout, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// serve hands each connection to a loopback port to handle, until the test ends.
func serve(t *testing.T, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(func() { listener.Close(); running.Wait() })
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { defer conn.Close(); handle(conn) })
		}
	})
	return listener.Addr().String()
}

func TestConnectStrings(t *testing.T) {
	for connect, want := range map[string]string{
		"a:2181":                   "a:2181/ottla",
		"a:2181/":                  "a:2181/ottla",
		"a:1, [::1]:2/teams/blue/": "a:1,[::1]:2/teams/blue",
		"":                         "is not HOST:PORT",
		"a":                        `"a" is not HOST:PORT`,
		"a:1,b:port":               `"b:port" is not HOST:PORT`,
		"a:1/x,b:1/x":              "given once after the last server",
		"a:1/x/../y":               "plain path",
		"a:1//x":                   "plain path",
		"a:1/zookeeper/x":          "choose another chroot",
	} {
		s, err := zookeeper.New(zookeeper.Config{Connect: connect})
		if err == nil && s.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v and error %v, want %q", connect, s, err, want)
		}
	}
}

func TestAServerThatIsNotZooKeeperIsNamed(t *testing.T) {
	hangsUp := serve(t, func(net.Conn) {})
	speaksHTTP := serve(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	for _, connect := range []string{hangsUp, speaksHTTP, hangsUp + "," + speaksHTTP} {
		_, err := newStore(t, connect, time.Hour).Connect(t.Context())
		if !errors.Is(err, store.ErrUnreachable) || !strings.Contains(err.Error(), connect) || !strings.Contains(err.Error(), "did not answer as ZooKeeper does") {
			t.Errorf("%s: %v", connect, err)
		}
	}
}

func TestConnectEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	silent := serve(t, func(conn net.Conn) {
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	})
	if _, err := newStore(t, silent, time.Hour).Connect(ctx); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
