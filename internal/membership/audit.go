package membership

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// audit is a static member's one check, after it starts, that every partition of
// its topics has an owner.
//
// The coordinator gives a returning member its old assignment and starts no
// rebalance. That would leave partitions unread for good if the new process
// subscribes to more, if a topic grew while the leader was away, or if the old
// process stopped between the two rounds of a cooperative rebalance.
type audit struct {
	pending    bool
	partitions map[string]int32 // It is nil until the partitions have been counted.
}

func (c *classic) nextAuditStep() *call {
	if c.audit.partitions == nil {
		return describeTopics(c.topics, func(_ time.Time, described *kmsg.MetadataResponse) {
			c.audit.partitions = partitionCounts(described.Topics, nil)
		})
	}
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{c.group}
	return &call{request: request, handle: func(_ time.Time, r kmsg.Response) error {
		for _, described := range r.(*kmsg.DescribeGroupsResponse).Groups {
			if code := protocol.Error(described.ErrorCode); code.Retriable() {
				return code
			}
			// In any other state a rebalance is under way, and will see to it.
			if described.State == "Stable" && hasOrphans(described.Members, c.audit.partitions) {
				c.requestRejoin(ownReason)
			}
		}
		c.audit = audit{}
		return nil
	}}
}

func hasOrphans(members []kmsg.DescribeGroupsResponseGroupMember, partitions map[string]int32) bool {
	owned := partitionSet{}
	for _, member := range members {
		assigned, _ := DecodeAssignment(member.MemberAssignment) // An assignment that cannot be decoded counts as empty.
		for tp := range assigned {
			owned.add(tp)
		}
	}
	for topic, count := range partitions {
		for number := range count {
			if !owned.has(metadata.TopicPartition{Topic: topic, Partition: number}) {
				return true
			}
		}
	}
	return false
}
