package interop_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/interop/ottlaproc"
)

// processCluster is three `ottla broker` processes on ZooKeeper.
type processCluster struct {
	*ottlaproc.Cluster
	api     *testcluster.Cluster
	binary  string
	connect string
}

func startProcessCluster(t *testing.T, zookeeper string, session time.Duration, settings ...string) *processCluster {
	t.Helper()
	c := &processCluster{connect: zookeeper + "/clusters/one"}
	var args []string
	for _, setting := range append(settings, fmt.Sprint("zookeeper.session.timeout.ms=", session.Milliseconds()), "zookeeper.connection.timeout.ms=60000") {
		args = append(args, "--set", setting)
	}
	c.binary = ottlaCommand.path(t)
	var err error
	c.Cluster, err = ottlaproc.StartCluster(testContext(t), c.binary, c.connect, 3, args...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, m := range c.Members {
			if t.Failed() {
				t.Logf("%s logged:\n%s", m.Addr, m.History())
			}
		}
		c.Close()
	})
	c.api = testcluster.At(c.Addrs())
	c.awaitHealth(t)
	return c
}

// eventually calls check until it has no complaint.
func eventually(t *testing.T, check func(context.Context) error) {
	t.Helper()
	ctx := testContext(t)
	for {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := check(attempt)
		cancel()
		if err == nil {
			return
		}
		select {
		case <-ctx.Done():
			t.Fatalf("waited in vain: %v", err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// metadataAt asks one node, and no other.
func metadataAt(ctx context.Context, m *ottlaproc.Member) (kadm.Metadata, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(m.Addr), kgo.RequestRetries(0))
	if err != nil {
		return kadm.Metadata{}, err
	}
	defer client.Close()
	return kadm.NewClient(client).Metadata(ctx)
}

// awaitHealth waits until every node sees all nodes, a controller, and every replica in sync.
func (c *processCluster) awaitHealth(t *testing.T) (view kadm.Metadata) {
	t.Helper()
	eventually(t, func(ctx context.Context) (err error) {
		for _, m := range c.Members {
			if view, err = metadataAt(ctx, m); err != nil {
				return fmt.Errorf("%s: %w", m.Addr, err)
			}
			if ids := view.Brokers.NodeIDs(); len(ids) != len(c.Members) || !slices.Contains(ids, view.Controller) {
				return fmt.Errorf("%s sees the nodes %v and the controller %d", m.Addr, ids, view.Controller)
			}
			view.Topics.EachPartition(func(p kadm.PartitionDetail) {
				if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
					err = fmt.Errorf("%s sees %+v", m.Addr, p)
				}
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	return view
}

func (c *processCluster) controller(view kadm.Metadata) *ottlaproc.Member {
	return c.At(view.Brokers[slices.IndexFunc(view.Brokers, func(b kadm.BrokerDetail) bool { return b.NodeID == view.Controller })].Port)
}

func restart(t *testing.T, m *ottlaproc.Member) {
	t.Helper()
	if err := m.Restart(testContext(t)); err != nil {
		t.Fatal(err)
	}
}

func restartZooKeeper(t *testing.T, server *kafkatest.ZooKeeper, whileDown func()) {
	t.Helper()
	server.Kill()
	whileDown()
	if err := server.Start(testContext(t)); err != nil {
		t.Fatal(err)
	}
}

func identities(view kadm.Metadata) string {
	text := view.Cluster
	for _, b := range view.Brokers {
		text += fmt.Sprintf(" %d@%d", b.NodeID, b.Port)
	}
	return text
}

// The session is long, so that only what the test does can end one.
func TestProcessesFormOneClusterOnZooKeeper(t *testing.T) {
	zookeeper := startZooKeeper(t)
	c := startProcessCluster(t, zookeeper.Addr(), time.Minute)
	first := c.awaitHealth(t)
	if ids := first.Brokers.NodeIDs(); !slices.Equal(ids, []int32{1001, 1002, 1003}) {
		t.Errorf("the generated ids are %v", ids)
	}

	t.Run("every node takes admin requests and sees their results", func(t *testing.T) {
		for _, m := range c.Members {
			topic := testcluster.At([]string{m.Addr}).Topic(t, 2, "retention.ms=12345678")
			if p := c.awaitHealth(t).Topics[topic].Partitions[0]; len(p.Replicas) != 3 {
				t.Errorf("by default a topic has the replicas %v", p.Replicas)
			}
		}
	})
	t.Run("transactions commit, abort and are fenced", func(t *testing.T) { commitAbortAndFence(t, c.api) })
	t.Run("sessions outlast a restart of ZooKeeper", func(t *testing.T) {
		restartZooKeeper(t, zookeeper, func() {})
		c.api.Topic(t, 3)
		for _, m := range c.Members {
			eventually(t, func(context.Context) error {
				if log := string(m.History()); !strings.Contains(log, "in the same session") || strings.Contains(log, "lost the ZooKeeper session") {
					return fmt.Errorf("%s logged:\n%s", m.Addr, log)
				}
				return nil
			})
		}
	})
	t.Run("a clean stop of the controller frees its id and its role at once", func(t *testing.T) {
		m := c.controller(c.awaitHealth(t))
		if err := m.Stop(testContext(t)); err != nil {
			t.Fatal(err)
		}
		restart(t, m)
		if was, is := identities(first), identities(c.awaitHealth(t)); is != was {
			t.Errorf("the cluster was %s and is %s", was, is)
		}
	})
	refused := func(t *testing.T, want string, args ...string) {
		b, err := ottlaproc.Start(testContext(t), c.binary, args...)
		if err == nil {
			b.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	t.Run("a second node with the same id is refused", func(t *testing.T) {
		refused(t, "another live node has the id 1001", "--zookeeper", c.connect, "--set", "node.id=1001", "--set", "zookeeper.session.timeout.ms=1000")
	})
	t.Run("the data of another cluster is refused, and kept", func(t *testing.T) {
		c.api.Topic(t, 1)
		m := c.Members[0]
		if err := m.Stop(testContext(t)); err != nil {
			t.Fatal(err)
		}
		before, _ := filepath.Glob(filepath.Join(m.DataDir, "node-0", "*", "*.log"))
		refused(t, first.Cluster, "--zookeeper", c.connect+"-mistyped", "--data", m.DataDir)
		refused(t, "ZooKeeper", "--data", m.DataDir)
		for _, segment := range before {
			if _, err := os.Stat(segment); err != nil {
				t.Error(err)
			}
		}
		if len(before) == 0 {
			t.Error("the node had no segments to keep")
		}
		restart(t, m)
		c.awaitHealth(t)
	})
}

func TestSessionsOutliveTheLossOfEachServerOfAnEnsemble(t *testing.T) {
	servers, err := kafkatest.StartEnsemble(testContext(t), 3)
	if err != nil {
		t.Fatal(err)
	}
	var addrs []string
	for _, server := range servers {
		t.Cleanup(func() { server.Close() })
		addrs = append(addrs, server.Addr())
	}
	c := startProcessCluster(t, strings.Join(addrs, ","), time.Minute)
	for _, server := range servers {
		restartZooKeeper(t, server, func() { c.api.Topic(t, 3) })
	}
	if topics := c.awaitHealth(t).Topics.Names(); len(topics) != len(servers) {
		t.Errorf("the topics are %v", topics)
	}
	for _, m := range c.Members {
		if strings.Contains(string(m.History()), "lost the ZooKeeper session") {
			t.Errorf("%s lost its session", m.Addr)
		}
	}
}
