package group

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// What classic members say to each other through the coordinator, to which it is
// opaque. The layouts and the version are those of Java's ConsumerProtocol.
const (
	protocolType    = "consumer"
	protocolVersion = 3
)

func encodeSubscription(s Subscription) []byte {
	wire := kmsg.NewConsumerMemberMetadata()
	wire.Version = protocolVersion
	wire.Topics, wire.UserData, wire.Generation, wire.Rack = s.Topics, s.UserData, s.Generation, optional(s.Rack)
	for _, topic := range slices.Sorted(maps.Keys(s.Owned)) {
		wire.OwnedPartitions = append(wire.OwnedPartitions,
			kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic, Partitions: s.Owned[topic]})
	}
	return wire.AppendTo(nil)
}

// decodeSubscription names the member even when it returns an error.
func decodeSubscription(member kmsg.JoinGroupResponseMember) (Subscription, error) {
	s := Subscription{MemberID: member.MemberID, InstanceID: text(member.InstanceID), Generation: -1}
	wire := kmsg.NewConsumerMemberMetadata()
	if err := wire.ReadFrom(member.ProtocolMetadata); err != nil {
		return s, fmt.Errorf("member %q sent a malformed subscription: %w", member.MemberID, err)
	}
	s.Topics, s.UserData, s.Generation, s.Rack = wire.Topics, wire.UserData, wire.Generation, text(wire.Rack)
	s.Owned = make(Assignment, len(wire.OwnedPartitions))
	for _, owned := range wire.OwnedPartitions {
		s.Owned[owned.Topic] = append(s.Owned[owned.Topic], owned.Partitions...)
	}
	return s, nil
}

func encodeAssignment(a Assignment) []byte {
	wire := kmsg.NewConsumerMemberAssignment()
	wire.Version = protocolVersion
	for _, topic := range slices.Sorted(maps.Keys(a)) {
		wire.Topics = append(wire.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: a[topic]})
	}
	return wire.AppendTo(nil)
}

func decodeAssignment(encoded []byte) (partitionSet, error) {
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

func encodeStickyData(last Assignment, generation int32) []byte {
	if last == nil {
		return nil
	}
	wire := kmsg.StickyMemberMetadata{Generation: generation}
	for _, topic := range slices.Sorted(maps.Keys(last)) {
		wire.CurrentAssignment = append(wire.CurrentAssignment,
			kmsg.StickyMemberMetadataCurrentAssignment{Topic: topic, Partitions: last[topic]})
	}
	return wire.AppendTo(nil)
}

// decodeStickyData takes what it cannot read for no history: clients disagree on
// the layout, and all that is at stake is stickiness.
func decodeStickyData(encoded []byte) (last Assignment, generation int32) {
	var wire kmsg.StickyMemberMetadata
	if wire.ReadFrom(encoded) != nil {
		return nil, -1
	}
	last = Assignment{}
	for _, topic := range wire.CurrentAssignment {
		last[topic.Topic] = append(last[topic.Topic], topic.Partitions...)
	}
	return last, wire.Generation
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
