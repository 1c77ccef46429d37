// Package brokertest runs a real broker for one test, with faults on demand.
//
//	cluster := brokertest.Start(t, brokertest.Config{Topics: map[string]int{"orders": 6}})
//	client, err := ottla.Connect(ctx, cluster.ClientConfig())
package brokertest

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/memnet"
)

// Config describes a test cluster. The zero value is one node on a free
// loopback port, with its disk in memory, that creates topics on first use.
type Config struct {
	// Nodes is the size of the cluster. Zero means 1. Topics have up to three replicas.
	Nodes int
	// Topics maps the topics to create to their numbers of partitions. If it is
	// not nil, no topic is created on first use, so a mistyped name fails the test.
	Topics map[string]int
	// TopicSettings gives some of Topics their settings, such as cleanup.policy, under Kafka's names.
	TopicSettings map[string]map[string]string
	// InMemory puts the network in memory, like the disk, so that the cluster can
	// run inside testing/synctest. Clients must connect through Cluster.Dial.
	InMemory bool
	// DataDir puts the nodes' files on a real disk, as for a test that writes more
	// than memory holds. Pass t.TempDir(). Node N has DataDir/node-N.
	DataDir string
	// Settings are broker settings under Kafka's names.
	Settings map[string]string
	// NodeSettings are further settings for single nodes, such as broker.rack.
	NodeSettings map[int32]map[string]string
	// TLS serves TLS only, with certificates that are made for this cluster.
	TLS bool
	// MutualTLS is TLS that also demands a certificate of each client. Without SASL, its common name is the user.
	MutualTLS bool
	// SASL makes clients log in, with "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512" or "OAUTHBEARER".
	SASL string
	// Users maps the names of users, besides Admin, to their passwords.
	Users map[string]string
	// ACLs denies everyone but Admin whatever no ACL allows. It needs SASL or MutualTLS.
	ACLs bool
	// Patience is how long a method of Cluster waits before it fails the test.
	// Zero means 30 seconds, or with InMemory two minutes, which outlasts a session timeout.
	Patience time.Duration
}

func (c Config) sets(name string) bool {
	_, found := c.Settings[name]
	for _, own := range c.NodeSettings {
		_, has := own[name]
		found = found || has
	}
	return found
}

// Cluster is a running test cluster. It is safe for concurrent use.
//
// Its methods return no errors: they fail the test. Seed, Read, Members, Committed
// and the WaitFor methods also end it, as t.Fatal does, so call those from the test's own goroutine.
type Cluster struct {
	t        testing.TB
	network  *memnet.Network // nil unless in memory
	broker   *broker.Broker
	seams    seam.Seams
	ports    []*port
	disks    []*vfs.Faulty
	dataDir  string
	security *security
	clients  clientConns

	patience    time.Duration
	autoCreates bool

	changing chan struct{} // held while nodes stop or start

	mu           sync.Mutex
	requests     map[kmsg.Key]int
	faults       []*Fault
	obstacles    []*obstacle // replaced, never modified
	hooks        []*hook     // replaced, never modified
	nodes        seam.Nodes
	reach        []reach
	nextSeeded   map[string]int32 // Seed gives each topic's next record without a key to this partition.
	serviceEnded error            // This is set once a service has ended by itself.
}

// Start starts a cluster that stops, and leaves nothing behind, when the test
// ends. The broker's log is shown only if the test fails.
func Start(t testing.TB, config Config) *Cluster {
	t.Helper()
	if config.sets("listeners") {
		t.Fatalf("brokertest: the cluster chooses its own listeners; remove that setting, and use Config.TLS or Config.SASL")
	}
	c := &Cluster{t: t, dataDir: "/data", changing: make(chan struct{}, 1), patience: config.patience(), requests: map[kmsg.Key]int{}}
	c.nextSeeded = map[string]int32{}
	c.setSeams(config)
	settings := c.secure(config)
	if config.Topics != nil {
		settings["auto.create.topics.enable"] = "false"
	}
	maps.Copy(settings, config.Settings)
	c.autoCreates = !strings.EqualFold(settings["auto.create.topics.enable"], "false")
	logged := &logTail{}
	var err error
	c.broker, err = broker.New(broker.Config{
		Listen: "127.0.0.1:0", DataDir: c.dataDir, Nodes: config.Nodes, Settings: settings,
		Logger: slog.New(slog.NewTextHandler(logged, nil)),
	})
	if err != nil {
		t.Fatalf("brokertest: %v", err)
	}
	if err := c.holdPorts(config); err != nil {
		t.Fatalf("brokertest: %v", err)
	}
	t.Cleanup(func() {
		c.Stop()
		c.auditFaults()
		if t.Failed() {
			t.Logf("the broker's log:\n%s", logged)
		}
	})
	if err := c.start(); err != nil {
		t.Fatalf("brokertest: %v", err)
	}
	if err := c.createTopics(config.Topics, config.TopicSettings); err != nil {
		t.Fatalf("brokertest: %v", err)
	}
	return c
}

func (c *Cluster) setSeams(config Config) {
	c.seams = seam.Seams{Disk: vfs.NewMem(), Dial: c.dial, Connect: c.connect, Interceptor: c.interceptor, Cross: c.cross}
	if config.InMemory {
		c.network = &memnet.Network{}
	}
	if config.DataDir != "" {
		c.dataDir, c.seams.Disk = config.DataDir, vfs.NoSync(vfs.OS())
	}
	c.seams.NodeDisk = func(slot int) vfs.FS { return c.disks[slot] }
	c.seams.Settings = func(slot int) map[string]string {
		own := map[string]string{}
		maps.Copy(own, config.NodeSettings[int32(slot)])
		own["listeners"] = c.security.listener + "://" + c.Addrs()[slot]
		return own
	}
	c.seams.Listen = func(address string) (net.Listener, error) { return c.ports[slices.Index(c.Addrs(), address)].lend() }
	c.seams.Started = func(nodes seam.Nodes) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.nodes = nodes
	}
}

func (c *Cluster) holdPorts(config Config) error {
	listen := func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	if c.network != nil {
		listen = c.network.Listen
	}
	for range max(1, config.Nodes) {
		held, err := holdPort(listen)
		if err != nil {
			return err
		}
		c.disks = append(c.disks, vfs.NewFaulty(c.seams.Disk))
		c.t.Cleanup(held.close)
		c.ports, c.reach = append(c.ports, held), append(c.reach, reach{})
	}
	for node := range config.NodeSettings {
		if node < 0 || int(node) >= len(c.ports) {
			return fmt.Errorf("NodeSettings names node %d, and the nodes are 0 to %d", node, len(c.ports)-1)
		}
	}
	return nil
}

func (c *Cluster) start() error { return c.broker.Start(seam.With(context.Background(), c.seams)) }

// Addrs returns the address of each node.
func (c *Cluster) Addrs() (addrs []string) {
	for _, held := range c.ports {
		addrs = append(addrs, held.addr.String())
	}
	return addrs
}

// ClientConfig returns what a client needs to connect to the cluster, as Admin if it asks who they are.
func (c *Cluster) ClientConfig() ottla.Config { return c.ClientConfigAs(Admin) }

// Dial connects to a node, in memory or not. It has the shape of net.Dialer.DialContext.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := c.dial(ctx, network, address)
	if err != nil || c.network == nil {
		return socket, err
	}
	return c.clients.add(socket, int32(slices.Index(c.Addrs(), address))), nil
}

// dial is for the nodes and for Cluster's own methods, which the faults of clients' connections spare.
func (c *Cluster) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if c.network != nil {
		return c.network.Dial(ctx, network, address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// Stop stops the cluster cleanly, and keeps its data and addresses for Restart.
// Until then, connections are refused. A hook must not call it.
func (c *Cluster) Stop() {
	c.t.Helper()
	c.changing <- struct{}{}
	defer func() { <-c.changing }()
	c.stop()
}

// stop needs changing.
func (c *Cluster) stop() {
	c.t.Helper()
	for node := range c.disks {
		c.freeDisk(int32(node))
	}
	background := context.Background()
	_ = c.broker.Shutdown(background) // Wait has its error, and that of a broker which stopped by itself
	if err := c.broker.Wait(background); err != nil {
		c.t.Errorf("brokertest: %v", err)
	}
}

// Restart stops the cluster if it runs, and starts it on the same addresses
// with the same data and hooks, and with every node. A hook must not call it.
func (c *Cluster) Restart() {
	c.t.Helper()
	c.changing <- struct{}{}
	defer func() { <-c.changing }()
	c.stop()
	for node := range c.ports {
		c.Heal(int32(node))
	}
	if err := c.start(); err != nil {
		c.t.Errorf("brokertest: restart: %v", err)
	}
}

func (c *Cluster) createTopics(topics map[string]int, settings map[string]map[string]string) error {
	for name := range settings {
		if _, listed := topics[name]; !listed {
			return fmt.Errorf("TopicSettings names the topic %q; add it to Config.Topics", name)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version = 7
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		partitions := int32(max(0, min(topics[name], math.MaxInt32)))
		topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
		for key, value := range settings[name] {
			topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
		}
		req.Topics = append(req.Topics, topic)
	}
	resp, err := ask[*kmsg.CreateTopicsResponse](context.Background(), c, 0, req)
	if err != nil {
		return fmt.Errorf("create topics: %w", err)
	}
	for _, topic := range resp.Topics {
		if topic.ErrorMessage != nil {
			return fmt.Errorf("create topic %q: %s", topic.Topic, *topic.ErrorMessage)
		}
	}
	return nil
}

// logTail keeps the end of the broker's log.
type logTail struct {
	mu   sync.Mutex
	text []byte
}

func (l *logTail) Write(line []byte) (int, error) {
	const kept = 32 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, line...)
	if len(l.text) > 2*kept {
		l.text = append([]byte("..."), l.text[len(l.text)-kept:]...)
	}
	return len(line), nil
}

func (l *logTail) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}
