package conn_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/memnet"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

const lifetime = 10 * time.Second

// strictBroker keeps sessions as Kafka does. It takes as many milliseconds over a heartbeat as its generation says.
type strictBroker struct {
	logins atomic.Int32
	refuse atomic.Bool
}

func (b *strictBroker) serve(socket net.Conn) {
	defer socket.Close()
	for ends := time.Now(); ; {
		frame, err := wire.ReadFrame(socket, nil, 1<<20)
		if err != nil {
			return
		}
		header, req, body, _ := wire.ParseRequestHeader(frame)
		_ = req.ReadFrom(body)
		resp := req.ResponseKind()
		switch resp := resp.(type) {
		case *kmsg.ApiVersionsResponse:
			for _, key := range []kmsg.Key{kmsg.Heartbeat, kmsg.SASLHandshake, kmsg.SASLAuthenticate} {
				resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: int16(key), MaxVersion: 1})
			}
		case *kmsg.SASLAuthenticateResponse:
			b.logins.Add(1)
			if ends, resp.SessionLifetimeMillis = time.Now().Add(lifetime), lifetime.Milliseconds(); b.refuse.Load() {
				resp.ErrorCode = int16(protocol.ErrSASLAuthenticationFailed)
			}
		case *kmsg.HeartbeatResponse:
			if !time.Now().Before(ends) {
				return
			}
			resp.ErrorCode = int16(req.(*kmsg.HeartbeatRequest).Generation)
			time.Sleep(time.Duration(resp.ErrorCode) * time.Millisecond)
		}
		peer{socket}.reply(header.CorrelationID, resp)
	}
}

func (b *strictBroker) dial(t *testing.T, mechanism sasl.Mechanism) (*conn.Conn, error) {
	network := new(memnet.Network)
	listener, err := network.Listen("127.0.0.1:9092")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		socket, _ := listener.Accept()
		b.serve(socket)
	}()
	return conn.Dial(t.Context(), "127.0.0.1:9092", conn.Config{Dial: network.Dial, SASL: mechanism, Timeout: 30 * time.Second})
}

func withSession(t *testing.T, test func(*testing.T, *strictBroker, *conn.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		b := new(strictBroker)
		c, err := b.dial(t, sasl.Plain("al", "pw"))
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		test(t, b, c)
	})
}

func TestAFullPipelineOutlivesItsSessions(t *testing.T) {
	withSession(t, func(t *testing.T, b *strictBroker, c *conn.Conn) {
		var callers sync.WaitGroup
		until := time.Now().Add(3 * lifetime)
		for i := range 200 { // more than the connection has slots
			callers.Go(func() {
				for time.Now().Before(until) {
					if err := ask(t.Context(), c, int32(5+i%5), conn.Options{}); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		callers.Wait()
		if n := b.logins.Load(); n < 4 || n > 5 {
			t.Errorf("%d logins in three lifetimes", n)
		}
	})
}

func TestAnIdleConnectionRenewsOnlyWhenItIsUsed(t *testing.T) {
	withSession(t, func(t *testing.T, b *strictBroker, c *conn.Conn) {
		time.Sleep(10 * lifetime)
		if err := ask(t.Context(), c, 1, conn.Options{}); err != nil || b.logins.Load() != 2 {
			t.Errorf("got %v after %d logins", err, b.logins.Load())
		}
	})
}

func TestARequestDoesNotWaitBehindAParkedOneUntilTheSessionEnds(t *testing.T) {
	withSession(t, func(t *testing.T, _ *strictBroker, c *conn.Conn) {
		parked := make(chan error)
		go func() { parked <- ask(t.Context(), c, 15_000, conn.Options{Wait: 20 * time.Second}) }()
		synctest.Wait()
		if err := errors.Join(ask(t.Context(), c, 1, conn.Options{}), <-parked); err != nil {
			t.Error(err)
		}
	})
}

func TestARefusedRenewalLosesNoRequestAndIsNotFatal(t *testing.T) {
	withSession(t, func(t *testing.T, b *strictBroker, c *conn.Conn) {
		b.refuse.Store(true)
		slow := make(chan error)
		go func() { slow <- ask(t.Context(), c, 9500, conn.Options{}) }()
		time.Sleep(9 * time.Second)
		if err := ask(t.Context(), c, 1, conn.Options{}); !errors.Is(err, conn.ErrNotSent) || conn.IsFatal(err) || c.Err() == nil {
			t.Errorf("got %v, and the connection has %v", err, c.Err())
		}
		if err := <-slow; err != nil {
			t.Errorf("the request under way: %v", err)
		}
	})
}

func TestSlowCredentialsAreNotBlamedOnTheBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := new(strictBroker).dial(t, sasl.OAuthBearer(func(ctx context.Context) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		}, nil))
		if err == nil || !strings.Contains(err.Error(), "get a token") || conn.IsFatal(err) || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
