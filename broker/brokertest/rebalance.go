package brokertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

const consumerProtocolType = "consumer"

// visitor is a member for a moment. Each of its steps is a look for Cluster.until.
type visitor struct {
	cluster *Cluster
	group   string
	found   groupState // before it joined

	id    string
	epoch int32 // or generation; 0 until it has joined
	owned []kmsg.ConsumerGroupHeartbeatRequestTopic
}

const visitorTimeoutMillis = 45_000

func (v *visitor) choose(ctx context.Context) (err error) {
	v.found, err = describeGroup(ctx, v.cluster, v.group)
	if err == nil && (len(v.found.topics) == 0 || !v.found.settled()) {
		err = fmt.Errorf("it needs a settled group of consumers, and this is %v", v.found)
	}
	return err
}

// stay takes part in the group until that has settled with the visitor in it.
func (v *visitor) stay(ctx context.Context) error {
	step := v.heartbeat
	switch v.found.kind {
	case classicGroup:
		step = v.attend
	case shareGroup:
		step = v.share
	}
	err := step(ctx)
	if err == protocol.ErrUnknownMemberID || err == protocol.ErrFencedMemberEpoch {
		v.epoch = 0
	}
	if err != nil {
		return fmt.Errorf("the new member was told: %w", err)
	}
	g, err := describeGroup(ctx, v.cluster, v.group)
	if err == nil && (!g.settled() || !slices.ContainsFunc(g.members, func(m Member) bool { return m.ID == v.id })) {
		err = fmt.Errorf("the group has not settled with a new member; it is %v", g)
	}
	return err
}

func (v *visitor) leave(ctx context.Context) error {
	if err := removeMember(ctx, v.cluster, v.group, v.found.kind, v.id); err != protocol.ErrUnknownMemberID {
		return err
	}
	return nil
}

// attend is a heartbeat under the classic protocol, or a join if one is due.
func (v *visitor) attend(ctx context.Context) error {
	if v.epoch > 0 {
		resp, err := askCoordinator[*kmsg.HeartbeatResponse](ctx, v.cluster, v.group, &kmsg.HeartbeatRequest{Group: v.group, MemberID: v.id, Generation: v.epoch})
		if err != nil || resp.ErrorCode == 0 {
			return err
		}
	}
	v.epoch = 0
	subscription := kmsg.ConsumerMemberMetadata{Version: v.found.subscription.Version, Topics: v.found.topics, Generation: -1}
	joined, err := askCoordinator[*kmsg.JoinGroupResponse](ctx, v.cluster, v.group, &kmsg.JoinGroupRequest{
		Version: 5, Group: v.group, MemberID: v.id, SessionTimeoutMillis: visitorTimeoutMillis, RebalanceTimeoutMillis: visitorTimeoutMillis,
		ProtocolType: consumerProtocolType, Protocols: []kmsg.JoinGroupRequestProtocol{{Name: v.found.assignor, Metadata: subscription.AppendTo(nil)}},
	})
	if err != nil {
		return err
	}
	switch code := protocol.ErrorFor(joined.ErrorCode); {
	case code == protocol.ErrMemberIDRequired:
		v.id = joined.MemberID
		return code
	case code == protocol.ErrUnknownMemberID:
		v.id = ""
		return code
	case code != nil:
		return code
	case joined.LeaderID == v.id: // it has no assignor, so another must lead
		return cmp.Or(v.leave(ctx), errors.New("that it leads the group, whose leader has gone"))
	}
	synced, err := askCoordinator[*kmsg.SyncGroupResponse](ctx, v.cluster, v.group, &kmsg.SyncGroupRequest{
		Group: v.group, MemberID: v.id, Generation: joined.Generation, ProtocolType: joined.ProtocolType, Protocol: joined.Protocol,
	})
	if err != nil {
		return err
	}
	if synced.ErrorCode == 0 {
		v.epoch = joined.Generation
	}
	return protocol.ErrorFor(synced.ErrorCode)
}

// heartbeat is the one step of KIP-848.
func (v *visitor) heartbeat(ctx context.Context) error {
	v.id = cmp.Or(v.id, ownClientID+"-"+rand.Text())
	if v.epoch == 0 {
		v.owned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
	resp, err := askCoordinator[*kmsg.ConsumerGroupHeartbeatResponse](ctx, v.cluster, v.group, &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: v.group, MemberID: v.id, MemberEpoch: v.epoch, RebalanceTimeoutMillis: visitorTimeoutMillis,
		SubscribedTopicNames: v.found.topics, Topics: v.owned,
	})
	if err != nil {
		return err
	} else if resp.ErrorCode != 0 {
		return protocol.Error(resp.ErrorCode)
	}
	v.epoch = resp.MemberEpoch
	if resp.Assignment != nil {
		v.owned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, topic := range resp.Assignment.Topics {
			v.owned = append(v.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
		}
	}
	return nil
}
