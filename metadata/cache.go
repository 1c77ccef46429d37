package metadata

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Brokers before Kafka 2.4 could report a stale epoch during a reassignment.
const firstTrustedEpochVersion = 9

var errNoBrokers = errors.New("the broker lists no brokers, as it does while it starts")

// Cache merges replies into snapshots. Brokers learn of changes at different
// times, so it holds to one rule: while a topic keeps its id, no partition's
// leader epoch falls and no partition vanishes. Metadata adds a way out of
// that rule, for when the cluster keeps saying otherwise.
//
// The zero Cache is ready to use. It is not safe for concurrent use; Metadata is.
type Cache struct {
	cluster *Cluster
	// described outlives a reply that denies a topic, which may itself be stale.
	described map[string]topic
}

// Cluster returns the current snapshot. It is the same pointer until something changes.
func (c *Cache) Cluster() *Cluster {
	if c.cluster == nil {
		c.cluster, c.described = &Cluster{controller: -1}, map[string]topic{}
	}
	return c.cluster
}

// Merge takes in a reply, and keeps the topics that it does not mention if keep
// says so, or is nil. A reply that it refuses changes nothing.
func (c *Cache) Merge(reply *kmsg.MetadataResponse, keep func(topic string) bool) error {
	if keep == nil {
		keep = func(string) bool { return true }
	}
	return c.merge(reply, keep, func(Partition) bool { return false })
}

// merge asks yield about each known partition that the reply would move backwards, and lets it if so.
func (c *Cache) merge(reply *kmsg.MetadataResponse, keep func(topic string) bool, yield func(known Partition) bool) error {
	next := c.draft()
	switch {
	case reply.ErrorCode != 0:
		return protocol.Error(reply.ErrorCode)
	case len(reply.Brokers) == 0:
		return errNoBrokers
	case wire.Text(reply.ClusterID) != "":
		if next.id != "" && next.id != *reply.ClusterID {
			return fmt.Errorf("cluster id was %q and is now %q: %w", next.id, *reply.ClusterID, ErrClusterChanged)
		}
		next.id = *reply.ClusterID
	}
	next.controller = reply.ControllerID
	clear(next.nodes)
	for _, b := range reply.Brokers {
		node := Node{ID: b.NodeID, Host: b.Host, Port: b.Port, Rack: wire.Text(b.Rack)}
		if node.ID >= 0 {
			next.nodes[node.ID] = node
		}
	}
	mentioned := make(map[string]bool, len(reply.Topics))
	for i := range reply.Topics {
		if t := &reply.Topics[i]; t.Topic != nil {
			mentioned[*t.Topic] = true
			c.mergeTopic(next, t, reply.Version >= firstTrustedEpochVersion, yield)
		}
	}
	for name, t := range next.topics {
		if mentioned[name] || keep(name) {
			next.topics[name] = t.withLeadersIn(next.nodes)
		} else {
			delete(next.topics, name)
		}
	}
	maps.DeleteFunc(c.described, func(name string, _ topic) bool { return !mentioned[name] && !keep(name) })
	c.publish(next)
	return nil
}

func (c *Cache) mergeTopic(next *Cluster, reply *kmsg.MetadataResponseTopic, trustEpochs bool, yield func(Partition) bool) {
	name := *reply.Topic
	last := c.described[name]
	merged := decodeTopic(reply, trustEpochs)
	if merged.code != 0 {
		if last.id == (TopicID{}) {
			delete(c.described, name) // Without ids, this is the only sign that a topic was made anew.
		}
		next.topics[name] = merged
		return
	}
	if merged.id == (TopicID{}) {
		merged.id = last.id
	}
	if merged.id == last.id && trustEpochs {
		listed := len(merged.partitions)
		for i, known := range last.partitions[:min(listed, len(last.partitions))] {
			if epoch := merged.partitions[i].LeaderEpoch; 0 <= epoch && epoch < known.LeaderEpoch && !yield(known) {
				merged.partitions[i] = known
				c.keepNode(next, known.Leader)
			}
		}
		if listed < len(last.partitions) && merged.id != (TopicID{}) && !yield(last.partitions[listed]) {
			merged.partitions = append(merged.partitions, last.partitions[listed:]...)
		}
	}
	next.topics[name], c.described[name] = merged, merged
}

// keepNode carries over a leader that a stale broker has not heard of.
func (c *Cache) keepNode(next *Cluster, id int32) {
	node, known := c.cluster.nodes[id]
	if _, listed := next.nodes[id]; known && !listed {
		next.nodes[id] = node
	}
}

func decodeTopic(reply *kmsg.MetadataResponseTopic, trustEpochs bool) topic {
	if reply.ErrorCode != 0 {
		return topic{code: protocol.Error(reply.ErrorCode)}
	}
	partitions := make([]Partition, len(reply.Partitions))
	for _, p := range reply.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(partitions) || partitions[p.Partition].Topic != "" {
			// A broker can list part of a topic that is being made. Hashing keys over that would misplace them.
			return topic{code: protocol.ErrLeaderNotAvailable}
		}
		if !trustEpochs {
			p.LeaderEpoch = -1
		}
		partitions[p.Partition] = Partition{
			TopicPartition: TopicPartition{*reply.Topic, p.Partition},
			Leader:         p.Leader, LeaderEpoch: p.LeaderEpoch,
			Replicas: slices.Clone(p.Replicas), InSync: slices.Clone(p.ISR), Offline: slices.Clone(p.OfflineReplicas),
		}
	}
	if len(partitions) == 0 {
		return topic{code: protocol.ErrLeaderNotAvailable}
	}
	return topic{id: reply.TopicID, internal: reply.IsInternal, partitions: partitions}
}

// withLeadersIn shows a leader that is not a live node as no leader.
func (t topic) withLeadersIn(nodes map[int32]Node) topic {
	shared := true
	for i, p := range t.partitions {
		if _, live := nodes[p.Leader]; !live && p.Leader != -1 {
			if shared {
				t.partitions, shared = slices.Clone(t.partitions), false
			}
			t.partitions[i].Leader = -1
		}
	}
	return t
}

// LeaderHint is a partition's new leader, as told by a broker that no longer leads it.
type LeaderHint struct {
	TopicPartition
	Leader, LeaderEpoch int32
}

// Hint takes in the hints that are newer than what is known, and reports whether
// there were any. Nodes gives the addresses that came with them.
func (c *Cache) Hint(hints []LeaderHint, nodes []Node) bool {
	next := c.draft()
	copied := map[string]bool{}
	for _, hint := range hints {
		t := next.topics[hint.Topic]
		known, ok := t.partition(hint.Partition)
		if !ok || hint.Leader < 0 || hint.LeaderEpoch <= known.LeaderEpoch {
			continue
		}
		if i := slices.IndexFunc(nodes, func(n Node) bool { return n.ID == hint.Leader }); i >= 0 {
			next.nodes[hint.Leader] = nodes[i]
		} else if _, reachable := next.nodes[hint.Leader]; !reachable {
			continue
		}
		if !copied[hint.Topic] {
			t.partitions, copied[hint.Topic] = slices.Clone(t.partitions), true
			next.topics[hint.Topic], c.described[hint.Topic] = t, t
		}
		t.partitions[hint.Partition].Leader, t.partitions[hint.Partition].LeaderEpoch = hint.Leader, hint.LeaderEpoch
	}
	if len(copied) > 0 {
		c.publish(next)
	}
	return len(copied) > 0
}

func (c *Cache) markInvalid(name string) {
	next := c.draft()
	next.topics[name] = topic{code: protocol.ErrInvalidTopic}
	c.publish(next)
}

func (c *Cache) forgetRefusal(name string) {
	next := c.draft()
	delete(next.topics, name)
	c.publish(next)
}

func (c *Cache) draft() *Cluster {
	current := c.Cluster()
	next := &Cluster{id: current.id, controller: current.controller, nodes: map[int32]Node{}, topics: make(map[string]topic, len(current.topics))}
	maps.Copy(next.nodes, current.nodes)
	maps.Copy(next.topics, current.topics)
	return next
}

func (c *Cache) publish(next *Cluster) {
	if next.equal(c.cluster) {
		return
	}
	next.topicNames = make(map[TopicID]string, len(next.topics))
	for name, t := range next.topics {
		if t.id != (TopicID{}) {
			next.topicNames[t.id] = name
		}
	}
	c.cluster = next
}
