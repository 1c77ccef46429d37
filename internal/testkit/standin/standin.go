// Package standin has one in-memory broker play several nodes, for tests of how
// the SDK routes. Every node's address leads to the same broker, and Metadata
// replies are rewritten to spread the leaders.
package standin

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
)

// State is how an address behaves.
type State int

// The states of an address.
const (
	Up     State = iota
	Down         // refuses connections, and cuts those it has
	Silent       // accepts connections and bytes, and never answers
)

// Cluster is the broker and its disguises.
type Cluster struct {
	*brokertest.Cluster

	mu      sync.Mutex
	addrs   []string // by node id
	states  map[string]State
	sockets map[string][]net.Conn
	dials   map[string]int
	leader  func(partition int32) int32
	epoch   int32
}

// Start starts nodes that lead the partitions in turn. Nil topics are created on first use.
func Start(t testing.TB, nodes int, topics map[string]int) *Cluster {
	t.Helper()
	c := &Cluster{
		Cluster: brokertest.Start(t, brokertest.Config{InMemory: true, Topics: topics}),
		states:  map[string]State{}, sockets: map[string][]net.Conn{}, dials: map[string]int{},
		leader: func(partition int32) int32 { return partition % int32(nodes) },
	}
	for node := range nodes {
		c.addrs = append(c.addrs, Addr(node))
	}
	c.Intercept(func(call *brokertest.Call) {
		if _, ok := call.Request.(*kmsg.MetadataRequest); ok {
			c.disguise(call.Serve().(*kmsg.MetadataResponse))
		}
	})
	return c
}

// Addr returns the address with which a node starts.
func Addr(node int) string { return fmt.Sprintf("node-%d.test:9092", node) }

// Config returns a quiet client's settings, with node 0 as its seed.
func (c *Cluster) Config() ottla.Config {
	return ottla.Config{Brokers: []string{Addr(0)}, Dial: c.dial, Logger: slog.New(slog.DiscardHandler)}
}

// Set changes the state of an address. Any address that has not been set is up.
func (c *Cluster) Set(addr string, state State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state == Down || c.states[addr] == Silent {
		for _, socket := range c.sockets[addr] {
			_ = socket.Close()
		}
		delete(c.sockets, addr)
	}
	c.states[addr] = state
}

// Advertise changes the host under which a node is listed.
func (c *Cluster) Advertise(node int, host string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addrs[node] = host + ":9092"
}

// Elect gives every partition the leader that choose returns, or none for -1, under a new epoch.
func (c *Cluster) Elect(choose func(partition int32) int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leader = choose
	c.epoch++
}

// Dials returns how often an address has been dialled.
func (c *Cluster) Dials(addr string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dials[addr]
}

func (c *Cluster) disguise(resp *kmsg.MetadataResponse) {
	c.mu.Lock()
	defer c.mu.Unlock()
	resp.Brokers = nil
	for node, addr := range c.addrs {
		host, _, _ := net.SplitHostPort(addr)
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(node), Host: host, Port: 9092})
	}
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			p.Leader, p.LeaderEpoch = c.leader(p.Partition), p.LeaderEpoch+c.epoch
		}
	}
}

func (c *Cluster) state(addr string) State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.states[addr]
}

func (c *Cluster) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	socket, err := c.Dial(ctx, network, c.Addrs()[0])
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dials[addr]++
	if c.states[addr] == Down {
		_ = socket.Close()
		return nil, syscall.ECONNREFUSED
	}
	c.sockets[addr] = append(c.sockets[addr], socket)
	return &disguised{socket, c, addr}, nil
}

type disguised struct {
	net.Conn
	cluster *Cluster
	addr    string
}

func (d *disguised) Write(p []byte) (int, error) {
	if d.cluster.state(d.addr) == Silent {
		return len(p), nil
	}
	return d.Conn.Write(p)
}
