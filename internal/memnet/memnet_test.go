package memnet_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/internal/memnet"
)

func connect(t *testing.T) (client, server net.Conn) {
	t.Helper()
	var network memnet.Network
	l, err := network.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if client, err = network.Dial(t.Context(), "tcp", l.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if server, err = l.Accept(); err != nil {
		t.Fatal(err)
	}
	return client, server
}

func TestMoreThanTheBufferArrivesWholeBeforeEOF(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := connect(t)
		sent := bytes.Repeat([]byte("0123456"), 300_000)
		go func() {
			_, _ = client.Write(sent)
			client.Close()
		}()
		if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("read %d of %d bytes: %v", len(got), len(sent), err)
		}
		if _, err := server.Write([]byte("x")); !errors.Is(err, memnet.ErrReset) {
			t.Fatalf("write to a closed peer: %v", err)
		}
	})
}

func TestDeadlinesFollowTheBubblesClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := connect(t)
		start := time.Now()
		_ = client.SetWriteDeadline(start.Add(time.Hour))
		n, err := client.Write(make([]byte, 1<<20))
		if n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(start) != time.Hour {
			t.Fatalf("wrote %d bytes in %v: %v", n, time.Since(start), err)
		}
		time.AfterFunc(time.Hour, func() { _ = client.SetReadDeadline(time.Now()) })
		_, err = client.Read(make([]byte, 1))
		if netErr, ok := errors.AsType[net.Error](err); !ok || !netErr.Timeout() || time.Since(start) != 2*time.Hour {
			t.Fatalf("read ended after %v: %v", time.Since(start), err)
		}
	})
}

func TestCloseEndsAWaitingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := connect(t)
		time.AfterFunc(time.Second, func() { client.Close() })
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
			t.Fatal(err)
		}
	})
}

func TestAnAddressHasOneListenerAtATime(t *testing.T) {
	var network memnet.Network
	l, _ := network.Listen("broker:9092")
	if _, err := network.Listen("broker:9092"); !errors.Is(err, memnet.ErrAddrInUse) {
		t.Fatalf("second listener: %v", err)
	}
	neverAccepted, _ := network.Dial(t.Context(), "tcp", "broker:9092")
	l.Close()
	if _, err := neverAccepted.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("connection left in the backlog: %v", err)
	}
	if _, err := network.Dial(t.Context(), "tcp", "broker:9092"); !errors.Is(err, memnet.ErrRefused) {
		t.Fatalf("dial after close: %v", err)
	}
	if _, err := network.Listen("broker:9092"); err != nil {
		t.Fatal(err)
	}
}
