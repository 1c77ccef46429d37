package kafkatest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
)

// Config describes a cluster. The zero value is one node tuned for tests.
type Config struct {
	// Nodes is the number of brokers, with ids from 0. One broker is its own
	// controller. Several share a separate one, so any of them may be killed.
	Nodes int
	// Settings are added to every node's server.properties, over ours.
	Settings map[string]string
	// NodeSettings, if set, gives further settings for one broker, such as its rack.
	NodeSettings func(id int) map[string]string
	// Listeners, by name, are added to the plain one of a single node.
	Listeners map[string]*Listener
	// ScramUsers gives the password of each SCRAM user.
	ScramUsers map[string]string
	// JavaFlags go to each node's JVM.
	JavaFlags []string
	// Production runs the JVM as Kafka's start script does. See [JVM].
	Production bool
	// Version is the release to run: the package's [Version] unless set.
	Version string
}

// Cluster is a running Apache Kafka in KRaft mode.
type Cluster struct {
	dir     string
	brokers []*Node
	all     []*Node // the brokers, then the separate controller if there is one
}

const separateControllerID = 100

// Start starts a cluster and returns once every broker serves. The context
// bounds only the start; call Close to end the cluster.
func Start(ctx context.Context, cfg Config) (*Cluster, error) {
	cfg.Nodes = max(cfg.Nodes, 1)
	if _, err := JarsOf(ctx, cmp.Or(cfg.Version, Version)); err != nil { // once, rather than by every node at once
		return nil, err
	}
	addrs, err := FreeAddrs(cfg.Nodes + 1 + 2*len(cfg.Listeners))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "ottla-kafka-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir}
	c.plan(cfg, addrs[0], addrs[1:cfg.Nodes+1])
	c.brokers[0].addListeners(cfg.Listeners, addrs[cfg.Nodes+1:])
	id := newClusterID()
	err = each(c.all, func(n *Node) error {
		if err := n.format(ctx, id, scramFlags(cfg.ScramUsers)); err != nil {
			return err
		}
		return n.Start(ctx)
	})
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Addrs returns the brokers' addresses, in order of id.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, n := range c.brokers {
		addrs = append(addrs, n.addr)
	}
	return addrs
}

// Node returns the broker with this id.
func (c *Cluster) Node(id int) *Node { return c.brokers[id] }

// StartAll starts every broker that is not running.
func (c *Cluster) StartAll(ctx context.Context) error {
	return each(c.brokers, func(n *Node) error { return n.Start(ctx) })
}

// Close kills every node and deletes the data.
func (c *Cluster) Close() error {
	for _, n := range c.all {
		n.Kill()
	}
	return os.RemoveAll(c.dir)
}

// plan lays out the nodes and their settings.
func (c *Cluster) plan(cfg Config, controllerAddr string, brokerAddrs []string) {
	controllerID := 0
	if cfg.Nodes > 1 {
		controllerID = separateControllerID
	}
	add := func(id int, addr, roles, listeners string) *Node {
		n := &Node{
			id: id, addr: addr, settings: commonSettings(cfg),
			dir: filepath.Join(c.dir, fmt.Sprint("node-", id)),
			jvm: JVM{Production: cfg.Production, LogLevel: "info", Version: cfg.Version, Flags: cfg.JavaFlags},
		}
		maps.Copy(n.settings, map[string]string{
			"node.id":                   strconv.Itoa(id),
			"process.roles":             roles,
			"listeners":                 listeners,
			"controller.listener.names": "CONTROLLER",
			"controller.quorum.voters":  fmt.Sprintf("%d@%s", controllerID, controllerAddr),
			"log.dirs":                  filepath.ToSlash(n.LogDir()),
		})
		maps.Copy(n.settings, cfg.Settings)
		if cfg.NodeSettings != nil && id != separateControllerID {
			maps.Copy(n.settings, cfg.NodeSettings(id))
		}
		c.all = append(c.all, n)
		return n
	}
	controller := "CONTROLLER://" + controllerAddr
	if cfg.Nodes == 1 {
		c.brokers = []*Node{add(0, brokerAddrs[0], "broker,controller", "PLAINTEXT://"+brokerAddrs[0]+","+controller)}
		return
	}
	for id, addr := range brokerAddrs {
		c.brokers = append(c.brokers, add(id, addr, "broker", "PLAINTEXT://"+addr))
	}
	add(controllerID, controllerAddr, "controller", controller)
}

// commonSettings keeps Kafka's defaults, except where they make tests wait.
func commonSettings(cfg Config) map[string]string {
	replicas, inSync := strconv.Itoa(min(cfg.Nodes, 3)), strconv.Itoa(min(cfg.Nodes, 2))
	settings := map[string]string{
		"default.replication.factor":                       replicas,
		"min.insync.replicas":                              inSync,
		"offsets.topic.replication.factor":                 replicas,
		"offsets.topic.num.partitions":                     "4",
		"transaction.state.log.replication.factor":         replicas,
		"transaction.state.log.min.isr":                    inSync,
		"transaction.state.log.num.partitions":             "4",
		"share.coordinator.state.topic.replication.factor": replicas,
		"share.coordinator.state.topic.min.isr":            inSync,
		"share.coordinator.state.topic.num.partitions":     "4",

		"group.initial.rebalance.delay.ms":         "0",
		"group.min.session.timeout.ms":             "100",
		"group.consumer.min.session.timeout.ms":    "1000",
		"group.consumer.session.timeout.ms":        "10000",
		"group.consumer.min.heartbeat.interval.ms": "50",
		"group.consumer.heartbeat.interval.ms":     "200",
		"group.consumer.assignment.interval.ms":    "0",
		"group.share.min.record.lock.duration.ms":  "1000",
	}
	if cfg.Nodes > 1 {
		settings["broker.heartbeat.interval.ms"] = "500"
		settings["broker.session.timeout.ms"] = "5000"
	}
	if !cfg.Production {
		settings["log.index.size.max.bytes"] = "65536"
		settings["log.cleaner.dedupe.buffer.size"] = "8388608"
	}
	return settings
}

// FreeAddrs picks ports below the range that the kernel hands out, so that no
// outgoing connection takes one while its node is starting or stopped.
func FreeAddrs(n int) ([]string, error) {
	const first, count = 20000, 12000
	var addrs []string
	var lastErr error
	for range 100 * n {
		addr := fmt.Sprint("127.0.0.1:", first+mathrand.IntN(count))
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			lastErr = err
			continue
		}
		listener.Close()
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
		if len(addrs) == n {
			return addrs, nil
		}
	}
	return nil, fmt.Errorf("no free port on loopback: %w", lastErr)
}

func newClusterID() string {
	var id [16]byte
	rand.Read(id[1:]) // the zero byte keeps it from starting with "-", like a flag
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// each calls do for all nodes at once.
func each(nodes []*Node, do func(*Node) error) error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { errs[i] = do(n) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
