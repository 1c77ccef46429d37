// Package testcluster lets one test run against Ottla's broker and against
// Apache Kafka. Tests that use it are named TestBehaviour…, which is how the
// interop module finds them and runs them a second time on Kafka.
package testcluster

import (
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/protocol"
)

// BrokersEnv names the environment variable that sends tests to a running
// cluster. It holds addresses separated by commas.
const BrokersEnv = "OTTLA_TEST_BROKERS"

// patience is generous because it only matters when something is broken.
const patience = time.Minute

// Cluster is a running cluster that other tests may be using too, so a test
// keeps to its own topics and groups.
type Cluster struct {
	addrs  []string
	shared bool
}

// Start returns the cluster named by OTTLA_TEST_BROKERS or, without it, a new
// Ottla broker that stops with the test.
func Start(t testing.TB) *Cluster {
	t.Helper()
	if addrs := os.Getenv(BrokersEnv); addrs != "" {
		return At(strings.Split(addrs, ","))
	}
	return StartOttla(t)
}

// StartOttla is Start for a test that is about Ottla's broker.
func StartOttla(t testing.TB) *Cluster {
	t.Helper()
	return StartNodes(t, 1)
}

// StartNodes is StartOttla with so many nodes.
func StartNodes(t testing.TB, nodes int) *Cluster {
	t.Helper()
	// The same short group timeouts as the interop module gives Kafka.
	settings := map[string]string{
		"group.min.session.timeout.ms":         "100",
		"group.consumer.session.timeout.ms":    "10000",
		"group.consumer.heartbeat.interval.ms": "200",
	}
	return &Cluster{addrs: brokertest.Start(t, brokertest.Config{DataDir: t.TempDir(), Nodes: nodes, Settings: settings}).Addrs()}
}

// At returns the cluster that runs at these addresses.
func At(addrs []string) *Cluster { return &Cluster{addrs: addrs, shared: true} }

// Addrs returns the addresses to connect to.
func (c *Cluster) Addrs() []string { return slices.Clone(c.addrs) }

// Config returns a client's settings for this cluster.
func (c *Cluster) Config() ottla.Config { return ottla.Config{Brokers: c.Addrs()} }

// Group returns a group id that nobody has used.
func (c *Cluster) Group(t testing.TB) string { return c.Name(t) }

// Coordinator returns the node that serves a group which has been used.
func (c *Cluster) Coordinator(t testing.TB, group string) *Cluster {
	t.Helper()
	found := c.Do(t, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group}).(*kmsg.FindCoordinatorResponse)
	if err := protocol.ErrorFor(found.ErrorCode); err != nil {
		t.Fatalf("finding the coordinator of %s: %v", group, err)
	}
	return At([]string{hostPort(found.Host, found.Port)})
}

var illegalInTopic = regexp.MustCompile(`[^a-zA-Z0-9]+`)

// Name returns a legal topic name that nobody has used, and creates nothing.
func (c *Cluster) Name(t testing.TB) string {
	name := illegalInTopic.ReplaceAllString(strings.TrimPrefix(t.Name(), "TestBehaviour"), "-")
	return fmt.Sprintf("%.40s-%s", name, strings.ToLower(rand.Text()[:10]))
}

// Topic creates a topic with a new name, the cluster's default replication
// factor and settings given as "key=value". It returns once every partition serves.
func (c *Cluster) Topic(t testing.TB, partitions int, settings ...string) string {
	t.Helper()
	name := c.Name(t)
	c.CreateTopic(t, name, partitions, settings...)
	return name
}

// CreateTopic is Topic for a name that the test has chosen.
func (c *Cluster) CreateTopic(t testing.TB, name string, partitions int, settings ...string) {
	t.Helper()
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic = name
	topic.NumPartitions = int32(partitions)
	topic.ReplicationFactor = -1
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, topic)
	created := c.Do(t, req).(*kmsg.CreateTopicsResponse).Topics[0]
	if err := protocol.ErrorFor(created.ErrorCode); err != nil {
		if created.ErrorMessage != nil {
			err = fmt.Errorf("%w: %s", err, *created.ErrorMessage)
		}
		t.Fatalf("creating topic %s: %v", name, err)
	}
	if c.shared {
		t.Cleanup(func() { c.deleteTopic(name) })
	}
	c.AwaitTopic(t, name, partitions)
}

// deleteTopic keeps a long-lived cluster small. The test may have deleted the
// topic or stopped the cluster, so a failure means nothing.
func (c *Cluster) deleteTopic(name string) {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames = []string{name}
	req.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	_, _ = roundTrip(c.addrs, req)
}

// AwaitTopic waits until every node knows the topic to have this many
// partitions, and each one's leader serves it. Kafka answers a request that
// creates or grows a topic before either is so.
func (c *Cluster) AwaitTopic(t testing.TB, name string, partitions int) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for {
		err := c.checkTopic(name, partitions)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("topic %s is not ready after %v: %v", name, patience, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *Cluster) checkTopic(name string, partitions int) error {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	first, err := roundTrip(c.addrs, req)
	if err != nil {
		return err
	}
	for _, node := range first.(*kmsg.MetadataResponse).Brokers {
		addr := []string{hostPort(node.Host, node.Port)}
		resp, err := roundTrip(addr, req)
		if err != nil {
			return err
		}
		topic := resp.(*kmsg.MetadataResponse).Topics[0]
		if len(topic.Partitions) != partitions {
			return fmt.Errorf("node %d lists %d partitions (error code %d)", node.NodeID, len(topic.Partitions), topic.ErrorCode)
		}
		if err := checkLeader(addr, node.NodeID, topic); err != nil {
			return err
		}
	}
	return nil
}

// checkLeader asks a node for the end of each partition that it leads.
func checkLeader(addr []string, node int32, topic kmsg.MetadataResponseTopic) error {
	led := kmsg.NewListOffsetsRequestTopic()
	led.Topic = *topic.Topic
	for _, p := range topic.Partitions {
		if p.Leader < 0 {
			return fmt.Errorf("partition %d has no leader", p.Partition)
		}
		if p.Leader == node {
			latest := kmsg.NewListOffsetsRequestTopicPartition()
			latest.Partition, latest.Timestamp = p.Partition, -1
			led.Partitions = append(led.Partitions, latest)
		}
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = append(req.Topics, led)
	resp, err := roundTrip(addr, req)
	if err != nil {
		return err
	}
	for _, topic := range resp.(*kmsg.ListOffsetsResponse).Topics {
		for _, p := range topic.Partitions {
			if err := protocol.ErrorFor(p.ErrorCode); err != nil {
				return fmt.Errorf("partition %d on node %d: %w", p.Partition, node, err)
			}
		}
	}
	return nil
}
