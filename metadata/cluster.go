package metadata

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/ottla/ottla/protocol"
)

// Node is one broker, at the address that it advertises.
type Node struct {
	ID   int32
	Host string
	Port int32
	Rack string
}

// Addr returns the node's host:port.
func (n Node) Addr() string { return net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port))) }

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns the name as Kafka writes it, such as "orders-3".
func (tp TopicPartition) String() string { return tp.Topic + "-" + strconv.Itoa(int(tp.Partition)) }

// TopicID tells a topic from an earlier one of the same name. Brokers before Kafka 2.8 give the zero id.
type TopicID [16]byte

// String returns the id as Kafka's tools print it.
func (id TopicID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// Partition says which nodes hold a partition.
type Partition struct {
	TopicPartition
	Leader      int32 // Leader is -1 while there is none.
	LeaderEpoch int32 // LeaderEpoch is -1 if the broker does not say.
	Replicas    []int32
	InSync      []int32
	Offline     []int32
}

func (p Partition) clone() Partition {
	p.Replicas = slices.Clone(p.Replicas)
	p.InSync = slices.Clone(p.InSync)
	p.Offline = slices.Clone(p.Offline)
	return p
}

func (p Partition) equal(q Partition) bool {
	return p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch &&
		slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.InSync, q.InSync) && slices.Equal(p.Offline, q.Offline)
}

// topic is immutable, so that snapshots share the topics that did not change.
type topic struct {
	id         TopicID
	internal   bool
	code       protocol.Error // Unless it is 0, there are no partitions.
	partitions []Partition    // Each partition is at the index of its number.
}

func (t topic) equal(u topic) bool {
	return t.id == u.id && t.internal == u.internal && t.code == u.code && slices.EqualFunc(t.partitions, u.partitions, Partition.equal)
}

// Cluster is what was known at one moment: every node, and the topics in use.
// It never changes, its methods do no I/O, and the slices they return are the caller's.
type Cluster struct {
	id         string
	controller int32
	nodes      map[int32]Node
	topics     map[string]topic
	topicNames map[TopicID]string
}

// ID returns the cluster's id, or "" before the first reply.
func (c *Cluster) ID() string { return c.id }

// Controller returns the node that takes administrative requests.
func (c *Cluster) Controller() (Node, bool) { return c.Node(c.controller) }

// Nodes returns the live nodes in order of id.
func (c *Cluster) Nodes() []Node {
	return slices.SortedFunc(maps.Values(c.nodes), func(a, b Node) int { return cmp.Compare(a.ID, b.ID) })
}

// Node returns the node with an id.
func (c *Cluster) Node(id int32) (Node, bool) {
	node, ok := c.nodes[id]
	return node, ok
}

// Topics returns the sorted names of the topics whose partitions are known.
func (c *Cluster) Topics() []string {
	return c.topicsWhere(func(t topic) bool { return t.code == 0 })
}

// InternalTopics returns those of Topics that belong to the brokers.
func (c *Cluster) InternalTopics() []string {
	return c.topicsWhere(func(t topic) bool { return t.internal })
}

// InvalidTopics returns the names in use that no topic can have.
func (c *Cluster) InvalidTopics() []string {
	return c.topicsWhere(func(t topic) bool { return t.code == protocol.ErrInvalidTopic })
}

// UnauthorizedTopics returns the topics in use that this client may not see.
func (c *Cluster) UnauthorizedTopics() []string {
	return c.topicsWhere(func(t topic) bool { return t.code == protocol.ErrTopicAuthorizationFailed })
}

func (c *Cluster) topicsWhere(match func(topic) bool) []string {
	var names []string
	for name, t := range c.topics {
		if match(t) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// IsInternal reports whether a topic belongs to the brokers.
func (c *Cluster) IsInternal(topic string) bool { return c.topics[topic].internal }

// TopicErr returns the protocol.Error with which the cluster refused to describe a
// topic. It is nil for a topic that was described, and for one not yet asked about.
func (c *Cluster) TopicErr(topic string) error { return protocol.ErrorFor(int16(c.topics[topic].code)) }

// TopicID returns a topic's id, if the brokers gave one.
func (c *Cluster) TopicID(topic string) (TopicID, bool) {
	id := c.topics[topic].id
	return id, id != TopicID{}
}

// TopicName returns the name of the topic with an id.
func (c *Cluster) TopicName(id TopicID) (string, bool) {
	name, ok := c.topicNames[id]
	return name, ok
}

// PartitionCount returns how many partitions a topic has, or 0 if it is not known.
func (c *Cluster) PartitionCount(topic string) int32 { return int32(len(c.topics[topic].partitions)) }

// Partitions returns a topic's partitions in order, with or without a leader.
func (c *Cluster) Partitions(topic string) []Partition {
	return c.appendPartitions(nil, topic, func(Partition) bool { return true })
}

// AvailablePartitions returns those of a topic's partitions that have a leader.
func (c *Cluster) AvailablePartitions(topic string) []Partition {
	return c.appendPartitions(nil, topic, func(p Partition) bool { return p.Leader >= 0 })
}

// PartitionsLedBy returns the partitions that a node leads, by topic and number.
func (c *Cluster) PartitionsLedBy(node int32) []Partition {
	var led []Partition
	for _, topic := range c.Topics() {
		led = c.appendPartitions(led, topic, func(p Partition) bool { return p.Leader == node })
	}
	return led
}

func (c *Cluster) appendPartitions(dst []Partition, topic string, match func(Partition) bool) []Partition {
	for _, p := range c.topics[topic].partitions {
		if match(p) {
			dst = append(dst, p.clone())
		}
	}
	return dst
}

// Partition returns one partition of a topic.
func (c *Cluster) Partition(topic string, number int32) (Partition, bool) {
	p, ok := c.topics[topic].partition(number)
	return p.clone(), ok
}

// Leader returns a partition's leader and its epoch. It does not allocate.
func (c *Cluster) Leader(tp TopicPartition) (leader Node, epoch int32, ok bool) {
	p, _ := c.topics[tp.Topic].partition(tp.Partition)
	leader, ok = c.nodes[p.Leader]
	return leader, p.LeaderEpoch, ok
}

func (t topic) partition(number int32) (Partition, bool) {
	if number < 0 || int(number) >= len(t.partitions) {
		return Partition{Leader: -1, LeaderEpoch: -1}, false
	}
	return t.partitions[number], true
}

func (c *Cluster) equal(d *Cluster) bool {
	return c.id == d.id && c.controller == d.controller && maps.Equal(c.nodes, d.nodes) && maps.EqualFunc(c.topics, d.topics, topic.equal)
}

// ErrClusterChanged reports that the brokers now belong to another cluster, in
// which this client's offsets, producer ids and group memberships mean nothing.
var ErrClusterChanged = errors.New("the brokers belong to another cluster; make a new client if that is intended")
