package membership

import (
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// watch lets the leader of a classic group notice that a topic of any member
// has appeared, grown, gone or moved to other racks. The coordinator does not check that.
//
// The counts come from the coordinator's node, not from the client's snapshot,
// which may be minutes old and need not have the other members' topics yet. A
// snapshot that disagrees is only a reason to count again.
type watch struct {
	topics []string
	// assigned has the partition counts from which the present assignment was made.
	assigned map[string]int32
	// racks has the racks from which it was made, or is nil if those play no part.
	racks group.Racks
	// snapshot has the partition counts in the client's latest metadata.
	snapshot map[string]int32
	// armed is true while another count is planned.
	armed bool
	pacer pacer
}

// expectsMore reports whether a topic is missing, or larger in the snapshot.
func (w *watch) expectsMore() bool {
	for _, topic := range w.topics {
		if w.assigned[topic] < max(w.snapshot[topic], 1) {
			return true
		}
	}
	return false
}

func (c *classic) watched() []string { return c.watch.topics }

func (c *classic) observe(cluster *metadata.Cluster) {
	w := &c.watch
	if w.assigned == nil {
		return
	}
	w.snapshot = map[string]int32{}
	for _, topic := range w.topics {
		count := cluster.PartitionCount(topic)
		w.snapshot[topic] = count
		if count != w.assigned[topic] && (count > 0 || cluster.TopicErr(topic) != nil) {
			w.armed = true
			w.pacer.makeDue()
		}
	}
	if w.racks != nil && racksMoved(w.racks, c.racks.inSnapshot(cluster, w.topics)) {
		w.armed = true
		w.pacer.makeDue()
	}
}

func (c *classic) takeLead(response *kmsg.JoinGroupResponse) {
	c.members, c.skipAssignment = make([]group.Subscription, len(response.Members)), response.SkipAssignment
	c.unreadable = 0
	topics := map[string]bool{}
	for i, member := range response.Members {
		var err error
		c.members[i], err = DecodeSubscription(member)
		if err != nil {
			c.unreadable++
			c.logger.Error("a member of the group will stay idle, because this leader cannot read its subscription", "error", err)
		}
		for _, topic := range c.members[i].Topics {
			topics[topic] = true
		}
	}
	for topic := range topics {
		if wire.CheckTopicName(topic) == nil {
			c.watch.topics = append(c.watch.topics, topic)
		}
	}
	c.watch.topics = core.SortedDistinct(c.watch.topics)
}

func (c *classic) countForAssignment() *call {
	count := describeTopics(c.watch.topics, func(now time.Time, described *kmsg.MetadataResponse) {
		c.watch.assigned = partitionCounts(described.Topics, nil)
		if usesRacks(c.chosenAssignor(), c.members) {
			c.watch.racks = c.racks.inResponse(described)
		}
		c.planRecount(now)
		c.phase = syncing
	})
	count.unanswered = c.startOver
	return count
}

func (c *classic) recount() *call {
	return describeTopics(c.watch.topics, func(now time.Time, described *kmsg.MetadataResponse) {
		moved := c.watch.racks != nil && racksMoved(c.watch.racks, c.racks.inResponse(described))
		if !moved && maps.Equal(partitionCounts(described.Topics, c.watch.assigned), c.watch.assigned) {
			c.planRecount(now)
		} else {
			c.requestRejoin(ownReason)
			c.watch.armed = false
		}
	})
}

func (c *classic) planRecount(now time.Time) {
	c.watch.armed = c.watch.expectsMore()
	c.watch.pacer.schedule(now, c.longestGap())
}

func (c *classic) chosenAssignor() group.Assignor {
	for _, candidate := range c.cfg.Assignors {
		if candidate.Name() == c.assignor {
			return candidate
		}
	}
	return nil
}

// assignInto returns a function that puts every member's assignment into request.
func (c *classic) assignInto(request *kmsg.SyncGroupRequest) func() error {
	assignor, racks := c.chosenAssignor(), maps.Clone(c.watch.racks)
	members, partitions := c.members, maps.Clone(c.watch.assigned)
	return func() error {
		plan, err := Lead(assignor, members, partitions, racks)
		// A member that gets nothing is told so: Java fails on empty bytes.
		for i, assignment := range plan {
			request.GroupAssignment = append(request.GroupAssignment,
				kmsg.SyncGroupRequestGroupAssignment{MemberID: members[i].MemberID, MemberAssignment: EncodeAssignment(assignment)})
		}
		return err
	}
}

// describeTopics asks for the metadata of topics, without creating them.
func describeTopics(topics []string, handle func(time.Time, *kmsg.MetadataResponse)) *call {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	request.Topics = make([]kmsg.MetadataRequestTopic, len(topics)) // Nil would mean all.
	for i := range topics {
		request.Topics[i].Topic = &topics[i]
	}
	return &call{request: request, handle: func(now time.Time, r kmsg.Response) error {
		response := r.(*kmsg.MetadataResponse)
		if response.ErrorCode != 0 || len(response.Brokers) == 0 {
			return protocol.ErrCoordinatorNotAvailable // The node is starting, or is not the one it was.
		}
		handle(now, response)
		return nil
	}}
}

// partitionCounts leaves out the topics that are missing or forbidden. One that
// is only in passing trouble keeps its previous count.
func partitionCounts(topics []kmsg.MetadataResponseTopic, previous map[string]int32) map[string]int32 {
	counts := make(map[string]int32, len(topics))
	for _, topic := range topics {
		name, code := wire.Text(topic.Topic), protocol.Error(topic.ErrorCode)
		if len(topic.Partitions) > 0 {
			counts[name] = int32(len(topic.Partitions))
		} else if previous[name] > 0 && code.Retriable() && code != protocol.ErrUnknownTopicOrPartition {
			counts[name] = previous[name]
		}
	}
	return counts
}
