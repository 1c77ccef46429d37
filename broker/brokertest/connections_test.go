package brokertest_test

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/wire"
)

// rawConn is a client without retries, so that a test sees exactly what a fault does.
type rawConn struct {
	*testing.T
	net.Conn
}

func dialRaw(t *testing.T, cluster *brokertest.Cluster) rawConn {
	socket, err := cluster.Dial(t.Context(), "tcp", cluster.Addrs()[0])
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	return rawConn{t, socket}
}

// ask waits a minute for the reply.
func (c rawConn) ask(req kmsg.Request, clientID string) error {
	frame, err := wire.AppendRequest(nil, req, 1, clientID)
	check(c, err)
	_, err = c.Write(frame)
	check(c, err)
	return c.await()
}

func (c rawConn) await() error {
	check(c, c.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err := wire.ReadFrame(c, nil, 1<<20)
	return err
}

func TestASlowLinkCarriesItsRateUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true})
		earlier := dialRaw(t, cluster)
		fault := cluster.SlowClients(0, 10_000)
		timeRequest := func(c rawConn) time.Duration {
			began := time.Now()
			check(t, c.ask(&kmsg.ApiVersionsRequest{}, strings.Repeat("x", 30_000)))
			return time.Since(began).Round(time.Second)
		}
		for _, c := range []rawConn{earlier, dialRaw(t, cluster)} {
			if took := timeRequest(c); took != 3*time.Second {
				t.Errorf("30,000 bytes took %v", took)
			}
		}
		fault.End()
		if took := timeRequest(earlier); took != 0 {
			t.Errorf("after the fault they took %v", took)
		}
	})
}

func TestASilentConnectionStaysOpenAndNewOnesWork(t *testing.T) {
	for name, test := range map[string]struct {
		start  func(*brokertest.Cluster) *brokertest.Fault
		served bool
		goesOn bool
	}{
		"silent":      {func(c *brokertest.Cluster) *brokertest.Fault { return c.SilenceConnections(0) }, false, true},
		"half-closed": {func(c *brokertest.Cluster) *brokertest.Fault { return c.HalfCloseConnections(0) }, true, true},
		"request":     {func(c *brokertest.Cluster) *brokertest.Fault { return c.SilenceRequests("CreateTopics", 1) }, false, false},
		"response":    {func(c *brokertest.Cluster) *brokertest.Fault { return c.SilenceResponses("CreateTopics", 1) }, true, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			cluster := brokertest.Start(t, brokertest.Config{InMemory: true})
			c := dialRaw(t, cluster)
			fault := test.start(cluster)
			create := &kmsg.CreateTopicsRequest{Version: 4, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "orders", NumPartitions: 1, ReplicationFactor: 1}}}
			if err := c.ask(create, "raw"); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: got %v, want silence", name, err)
			}
			_, err := startService(t, cluster).client.Refresh(t.Context(), "orders")
			if served := err == nil; served != test.served {
				t.Errorf("%s: looking the topic up gave %v", name, err)
			}
			fault.End()
			if err := c.await(); (err == nil) != test.goesOn || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: after the fault, got %v", name, err)
			}
		})
	}
}
