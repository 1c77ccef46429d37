package conn_test

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/wire"
)

// send writes a heartbeat that is padded to about size bytes, in uneven parts. The channel gets its outcome.
func send(t *testing.T, c *conn.Conn, size int, resp kmsg.Response) <-chan error {
	frame, _ := wire.AppendRequest(nil, &kmsg.HeartbeatRequest{}, 0, "")
	result := make(chan error, 1)
	parts := net.Buffers{frame, make([]byte, size/3), nil, make([]byte, size-size/3)}
	if err := c.Send(t.Context(), parts, resp, func(err error) { result <- err }); err != nil {
		t.Fatal(err)
	}
	return result
}

// sluggish reads 10,000 bytes a second.
type sluggish struct{ io.Reader }

func (s sluggish) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p[:min(len(p), 10_000)])
	time.Sleep(time.Duration(n) * time.Second / 10_000)
	return n, err
}

func TestASlowLinkMayTakeLongerThanTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connected(t, func(p peer) {
			if _, err := wire.ReadFrame(sluggish{p}, nil, 8<<20); err != nil {
				t.Error(err)
			}
			frame, _ := wire.AppendResponse(nil, &kmsg.HeartbeatResponse{}, 1)
			for i := range frame {
				_, _ = p.Write(frame[i : i+1])
				time.Sleep(20 * time.Second)
			}
		})
		began := time.Now()
		if err := <-send(t, c, 2_000_000, &kmsg.HeartbeatResponse{}); err != nil || time.Since(began) < 6*time.Minute {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		time.Sleep(time.Minute)
	})
}

func TestSilenceEndsAConnectionAfterTheTimeout(t *testing.T) {
	for name, stall := range map[string]func(*testing.T, *conn.Conn) error{
		"in a write":               func(t *testing.T, c *conn.Conn) error { return <-send(t, c, 1<<20, &kmsg.HeartbeatResponse{}) },
		"in a write with no reply": func(t *testing.T, c *conn.Conn) error { return <-send(t, c, 1<<20, nil) },
		"while later requests leave": func(t *testing.T, c *conn.Conn) error {
			first := send(t, c, 0, &kmsg.HeartbeatResponse{})
			for range 2 {
				time.Sleep(10 * time.Second)
				send(t, c, 0, &kmsg.HeartbeatResponse{})
			}
			return <-first
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := connected(t, func(peer) { <-t.Context().Done() })
			began := time.Now()
			err := stall(t, c)
			if _, silent := errors.AsType[*conn.SilenceError](err); !silent || time.Since(began) != 30*time.Second {
				t.Errorf("%s: got %v after %v", name, err, time.Since(began))
			}
		})
	}
}

func TestAReplyThatHasBegunIsNoLongerParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connected(t, func(p peer) { _, _ = io.WriteString(p, "\x00\x00\x00\x10ab") })
		began := time.Now()
		if err := ask(t.Context(), c, 0, conn.Options{Wait: time.Hour}); err == nil || time.Since(began) > 30*time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestAWriteWaitsOutAThrottleThatBeginsUnderIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connected(t, func(p peer) {
			id, _ := p.read()
			time.Sleep(time.Second)
			p.reply(id, &kmsg.HeartbeatResponse{Version: 2, ThrottleMillis: 100_000})
			time.Sleep(100 * time.Second)
			id, _ = p.read()
			p.reply(id, &kmsg.HeartbeatResponse{})
		})
		first := send(t, c, 0, &kmsg.HeartbeatResponse{Version: 2})
		second := send(t, c, 900_000, &kmsg.HeartbeatResponse{})
		if err := errors.Join(<-first, <-second); err != nil {
			t.Error(err)
		}
	})
}

func TestRepliesToRequestsThatExpectNoneAreSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connected(t, func(p peer) {
			for range 4 {
				p.reply(echo(p.read()))
			}
			p.reply(2, &kmsg.HeartbeatResponse{})
		})
		send(t, c, 0, nil)
		synctest.Wait()
		send(t, c, 0, nil)
		send(t, c, 0, nil)
		if err := ask(t.Context(), c, 7, conn.Options{}); err != nil {
			t.Error(err)
		}
		synctest.Wait()
		if c.Err() == nil {
			t.Error("a reply out of order was accepted")
		}
	})
}
