package interop_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// patience bounds every wait. It only matters when something is broken.
const patience = 3 * time.Minute

// The clusters that tests share. Each starts when a test first asks for it.
var (
	oneNode    = sharedKafka{config: kafkatest.Config{Nodes: 1}}
	threeNodes = sharedKafka{config: kafkatest.Config{Nodes: 3}}
)

func TestMain(m *testing.M) {
	// Fetching the jars may take minutes, which no test's clock should count.
	if _, err := kafkatest.Jars(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "fetching Apache Kafka:", err)
		os.Exit(1)
	}
	if _, err := kafkatest.ZooKeeperJars(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "fetching Apache ZooKeeper:", err)
		os.Exit(1)
	}
	defer oneNode.close()
	defer threeNodes.close()
	defer keytoolStores.close()
	defer ottlaCommand.close()
	m.Run()
}

type sharedKafka struct {
	config  kafkatest.Config
	once    sync.Once
	cluster *kafkatest.Cluster
	err     error
}

func (s *sharedKafka) get(t *testing.T) *kafkatest.Cluster {
	t.Helper()
	s.once.Do(func() { s.cluster, s.err = kafkatest.Start(testContext(t), s.config) })
	if s.err != nil {
		t.Fatalf("starting Apache Kafka: %v", s.err)
	}
	return s.cluster
}

func (s *sharedKafka) close() {
	if s.cluster != nil {
		s.cluster.Close()
	}
}

// realKafka returns the shared one-node Kafka, or the cluster that
// OTTLA_TEST_BROKERS names. Tests must not stop it.
func realKafka(t *testing.T) *testcluster.Cluster {
	t.Helper()
	if os.Getenv(testcluster.BrokersEnv) != "" {
		return testcluster.Start(t)
	}
	return testcluster.At(oneNode.get(t).Addrs())
}

// threeNodeKafka returns the shared three-node Kafka, whose topics have three
// replicas. The test may stop or kill nodes, so it must not be parallel; they
// are started again when it ends.
func threeNodeKafka(t *testing.T) (*testcluster.Cluster, *kafkatest.Cluster) {
	t.Helper()
	nodes := threeNodes.get(t)
	cluster := testcluster.At(nodes.Addrs())
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := nodes.StartAll(ctx); err != nil {
			t.Fatalf("restoring the shared cluster: %v", err)
		}
		// The next test must not find a partition one failure away from refusing writes.
		for !allReplicasInSync(t, cluster) {
			if ctx.Err() != nil {
				t.Fatal("the shared cluster's replicas did not catch up")
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
	return cluster, nodes
}

func allReplicasInSync(t *testing.T, cluster *testcluster.Cluster) bool {
	for _, topic := range cluster.Do(t, kmsg.NewPtrMetadataRequest()).(*kmsg.MetadataResponse).Topics {
		for _, p := range topic.Partitions {
			if len(p.ISR) < len(p.Replicas) {
				return false
			}
		}
	}
	return true
}

// privateKafka starts a Kafka that ends with the test.
func privateKafka(t *testing.T, cfg kafkatest.Config) (*testcluster.Cluster, *kafkatest.Cluster) {
	t.Helper()
	nodes, err := kafkatest.Start(testContext(t), cfg)
	if err != nil {
		t.Fatalf("starting Apache Kafka: %v", err)
	}
	t.Cleanup(func() { nodes.Close() })
	return testcluster.At(nodes.Addrs()), nodes
}

// ottlaBroker starts Ottla's broker for the test.
func ottlaBroker(t *testing.T) *testcluster.Cluster {
	t.Helper()
	return testcluster.StartOttla(t)
}

// onBothBrokers runs a test on Apache Kafka, which shows that the test is
// right, and on Ottla's broker.
func onBothBrokers(t *testing.T, test func(t *testing.T, cluster *testcluster.Cluster)) {
	t.Run("kafka", func(t *testing.T) { test(t, realKafka(t)) })
	t.Run("ottla", func(t *testing.T) { test(t, ottlaBroker(t)) })
}

// bootstrap returns the cluster's addresses as tools take them.
func bootstrap(cluster *testcluster.Cluster) string { return strings.Join(cluster.Addrs(), ",") }

// testContext ends with the test, or when it has waited too long.
func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// runJava runs one of Kafka's classes, or a program such as
// "testdata/Name.java", to its end and returns its standard output.
func runJava(t *testing.T, stdin, main string, args ...string) string {
	t.Helper()
	out, err := kafkatest.JVM{}.Run(testContext(t), stdin, main, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\noutput:\n%s", main, strings.Join(args, " "), err, child.Tail([]byte(out)))
	}
	return out
}

// runKcat runs kcat against the cluster and returns its standard output.
func runKcat(t *testing.T, cluster *testcluster.Cluster, stdin string, args ...string) string {
	t.Helper()
	cmd := exec.Command("kcat", append([]string{"-b", bootstrap(cluster)}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := child.Output(testContext(t), cmd)
	if err != nil {
		t.Fatalf("kcat %s: %v", strings.Join(args, " "), err)
	}
	return out
}
