package membership

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/metadata"
)

// What classic members say to each other through the coordinator, to which it is
// opaque. The layouts and the version are those of Java's ConsumerProtocol.
const (
	protocolType    = "consumer"
	protocolVersion = 3
)

// EncodeSubscription returns a member's metadata for JoinGroup.
func EncodeSubscription(s group.Subscription) []byte {
	wire := kmsg.NewConsumerMemberMetadata()
	wire.Version = protocolVersion
	wire.Topics, wire.UserData, wire.Generation, wire.Rack = s.Topics, s.UserData, s.Generation, optional(s.Rack)
	for _, topic := range slices.Sorted(maps.Keys(s.Owned)) {
		wire.OwnedPartitions = append(wire.OwnedPartitions,
			kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic, Partitions: s.Owned[topic]})
	}
	return wire.AppendTo(nil)
}

// DecodeSubscription names the member even when it returns an error.
func DecodeSubscription(member kmsg.JoinGroupResponseMember) (group.Subscription, error) {
	s := group.Subscription{MemberID: member.MemberID, InstanceID: text(member.InstanceID), Generation: -1}
	wire := kmsg.NewConsumerMemberMetadata()
	if err := wire.ReadFrom(member.ProtocolMetadata); err != nil {
		return s, fmt.Errorf("member %q sent a malformed subscription: %w", member.MemberID, err)
	}
	s.Topics, s.UserData, s.Generation, s.Rack = wire.Topics, wire.UserData, wire.Generation, text(wire.Rack)
	s.Owned = make(group.Assignment, len(wire.OwnedPartitions))
	for _, owned := range wire.OwnedPartitions {
		s.Owned[owned.Topic] = append(s.Owned[owned.Topic], owned.Partitions...)
	}
	return s, nil
}

// EncodeAssignment returns a member's share for SyncGroup.
func EncodeAssignment(a group.Assignment) []byte {
	wire := kmsg.NewConsumerMemberAssignment()
	wire.Version = protocolVersion
	for _, topic := range slices.Sorted(maps.Keys(a)) {
		wire.Topics = append(wire.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: a[topic]})
	}
	return wire.AppendTo(nil)
}

// DecodeAssignment returns the set of partitions in a member's share.
func DecodeAssignment(encoded []byte) (map[metadata.TopicPartition]struct{}, error) {
	set := partitionSet{}
	if len(encoded) == 0 { // the leader left this member out
		return set, nil
	}
	wire := kmsg.NewConsumerMemberAssignment()
	if err := wire.ReadFrom(encoded); err != nil {
		return nil, fmt.Errorf("the group's leader sent a malformed assignment: %w", err)
	}
	for _, topic := range wire.Topics {
		set.addTopic(topic.Topic, topic.Partitions)
	}
	return set, nil
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
