package membership

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

// Classic members send each other subscriptions and assignments through the
// coordinator, which does not read them. The layouts and the newest version are
// those of Java's ConsumerProtocol.
const (
	protocolType    = "consumer"
	protocolVersion = 3
)

// EncodeSubscription returns the metadata that a member sends in JoinGroup for one assignor.
func EncodeSubscription(assignor string, s group.Subscription) []byte {
	message := kmsg.NewConsumerMemberMetadata()
	message.Version = protocolVersion
	if len(s.Owned) == 0 && (assignor == "range" && s.Rack == "" || assignor == "roundrobin") {
		// kafka-go offers these two, and as the leader it fails on any byte after
		// the fields of version 0. Only a rack, under range, needs more than those.
		message.Version = 0
	}
	message.Topics = s.Topics
	message.UserData = s.UserData
	message.Generation = s.Generation
	message.Rack = wire.Nullable(s.Rack)
	for _, topic := range slices.Sorted(maps.Keys(s.Owned)) {
		message.OwnedPartitions = append(message.OwnedPartitions,
			kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic, Partitions: s.Owned[topic]})
	}
	return message.AppendTo(nil)
}

// ReadSubscription reads the newest version, up to the one stated, whose fields
// are all there. Each version only adds fields at the end, and some clients state
// a later one than they write: kafka-go says 1 and writes 0.
func ReadSubscription(encoded []byte) (kmsg.ConsumerMemberMetadata, error) {
	if len(encoded) < 2 {
		return kmsg.ConsumerMemberMetadata{}, io.ErrUnexpectedEOF
	}
	encoded = slices.Clone(encoded)
	for version := min(binary.BigEndian.Uint16(encoded), protocolVersion); ; version-- {
		binary.BigEndian.PutUint16(encoded, version)
		message := kmsg.NewConsumerMemberMetadata()
		if err := message.ReadFrom(encoded); err == nil || version == 0 {
			return message, err
		}
	}
}

// DecodeSubscription names the member even when it returns an error.
func DecodeSubscription(member kmsg.JoinGroupResponseMember) (group.Subscription, error) {
	s := group.Subscription{MemberID: member.MemberID, InstanceID: wire.Text(member.InstanceID), Generation: -1}
	message, err := ReadSubscription(member.ProtocolMetadata)
	if err != nil {
		return s, fmt.Errorf("member %q sent a malformed subscription: %w", member.MemberID, err)
	}
	s.Topics = message.Topics
	s.UserData = message.UserData
	s.Generation = message.Generation
	s.Rack = wire.Text(message.Rack)
	s.Owned = make(group.Assignment, len(message.OwnedPartitions))
	for _, owned := range message.OwnedPartitions {
		s.Owned[owned.Topic] = append(s.Owned[owned.Topic], owned.Partitions...)
	}
	return s, nil
}

// EncodeAssignment returns a member's share for SyncGroup.
func EncodeAssignment(a group.Assignment) []byte {
	message := kmsg.NewConsumerMemberAssignment()
	message.Version = protocolVersion
	for _, topic := range slices.Sorted(maps.Keys(a)) {
		message.Topics = append(message.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: a[topic]})
	}
	return message.AppendTo(nil)
}

// DecodeAssignment returns the set of partitions in a member's share.
func DecodeAssignment(encoded []byte) (map[metadata.TopicPartition]struct{}, error) {
	set := partitionSet{}
	if len(encoded) == 0 { // The leader left this member out.
		return set, nil
	}
	message := kmsg.NewConsumerMemberAssignment()
	if err := message.ReadFrom(encoded); err != nil {
		return nil, fmt.Errorf("the group's leader sent a malformed assignment: %w", err)
	}
	for _, topic := range message.Topics {
		set.addTopic(topic.Topic, topic.Partitions)
	}
	return set, nil
}
