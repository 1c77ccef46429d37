package conn_test

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/memnet"
	"github.com/ottla/ottla/internal/wire"
)

// peer is the broker's end of a connection, played by a script.
type peer struct{ net.Conn }

func (p peer) read() (id int32, req kmsg.Request) {
	frame, _ := wire.ReadFrame(p, nil, 1<<20)
	header, req, body, _ := wire.ParseRequestHeader(frame)
	_ = req.ReadFrom(body)
	return header.CorrelationID, req
}

func (p peer) reply(id int32, resp kmsg.Response) {
	frame, _ := wire.AppendResponse(nil, resp, id)
	_, _ = p.Write(frame)
}

func (p peer) handshake() {
	id, req := p.read()
	p.reply(id, &kmsg.ApiVersionsResponse{Version: req.GetVersion(), ApiKeys: []kmsg.ApiVersionsResponseApiKey{{ApiKey: int16(kmsg.Heartbeat), MaxVersion: 99}}})
}

func dial(t *testing.T, script func(peer)) (*conn.Conn, error) {
	network := new(memnet.Network)
	listener, err := network.Listen("127.0.0.1:9092")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		socket, _ := listener.Accept()
		defer socket.Close()
		script(peer{socket})
		_, _ = io.Copy(io.Discard, socket)
	}()
	c, err := conn.Dial(t.Context(), "127.0.0.1:9092", conn.Config{Dial: network.Dial, Timeout: 30 * time.Second})
	if err == nil {
		t.Cleanup(c.Close)
	}
	return c, err
}

func connected(t *testing.T, script func(peer)) *conn.Conn {
	c, err := dial(t, func(p peer) { p.handshake(); script(p) })
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func echo(id int32, req kmsg.Request) (int32, kmsg.Response) {
	return id, &kmsg.HeartbeatResponse{Version: req.GetVersion(), ErrorCode: int16(req.(*kmsg.HeartbeatRequest).Generation)}
}

func ask(ctx context.Context, c *conn.Conn, n int32, opts conn.Options) error {
	resp, err := c.Do(ctx, &kmsg.HeartbeatRequest{Generation: n}, opts)
	if err == nil && int32(resp.(*kmsg.HeartbeatResponse).ErrorCode) != n {
		return errors.New("got the reply to another request")
	}
	return err
}

func TestRequestsArePipelinedAndEachGetsItsOwnReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connected(t, func(p peer) {
			var ids [20]int32
			var resps [20]kmsg.Response
			for i := range ids {
				ids[i], resps[i] = echo(p.read())
			}
			for i := range ids {
				time.Sleep(20 * time.Second) // each within the timeout, though their sum is not
				p.reply(ids[i], resps[i])
			}
		})
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := ask(impatient, c, 0, conn.Options{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		var callers sync.WaitGroup
		for n := range int32(19) {
			callers.Go(func() {
				if err := ask(t.Context(), c, n+1, conn.Options{}); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
	})
}

func TestAParkedRequestGetsItsWaitAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connected(t, func(peer) {})
		start := time.Now()
		err := ask(t.Context(), c, 0, conn.Options{Wait: time.Minute})
		if err == nil || !strings.Contains(err.Error(), "127.0.0.1:9092: no answer") || errors.Is(err, conn.ErrNotSent) || time.Since(start) != 90*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		if err := ask(t.Context(), c, 0, conn.Options{}); !errors.Is(err, conn.ErrNotSent) {
			t.Errorf("on the dead connection: %v", err)
		}
	})
}

func TestAnOldBrokerIsAskedAgainAtItsOwnVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := dial(t, func(p peer) {
			id, _ := p.read()
			p.reply(id, &kmsg.ApiVersionsResponse{ErrorCode: 35, ApiKeys: []kmsg.ApiVersionsResponseApiKey{{ApiKey: 18, MaxVersion: 2}}})
			id, req := p.read()
			if p.reply(id, req.ResponseKind()); req.GetVersion() != 2 {
				t.Errorf("asked again at v%d", req.GetVersion())
			}
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestMalformedRepliesAreErrors(t *testing.T) {
	for reply, want := range map[string]string{
		"HTTP/1.1 400 Bad Request\r\n\r\n":         "may not speak Kafka",
		"\x15\x03\x03\x00\x02\x02\x50":             "TLS",
		"\xff\xff\xff\xfe":                         "states -2 bytes",
		"\x00\x00\x00\x02ab":                       "no room for a header",
		"\x00\x00\x00\x06\x00\x00\x00\x63\x00\x00": "carries id 99",
		"\x0f\x00\x00\x00only this":                "251658240 bytes",
		"":                                         "closed the connection",
	} {
		synctest.Test(t, func(t *testing.T) {
			script := func(p peer) {
				p.read()
				_, _ = io.WriteString(p, reply)
				_ = p.Close()
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, handshakeErr := dial(t, script)
			laterErr := ask(t.Context(), connected(t, script), 0, conn.Options{})
			runtime.ReadMemStats(&after)
			for _, err := range []error{handshakeErr, laterErr} {
				if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "127.0.0.1:9092") {
					t.Errorf("%q: got %v, want the address and %q", reply, err, want)
				}
			}
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 2<<20 {
				t.Errorf("%q: %d bytes were allocated", reply, allocated)
			}
		})
	}
}
