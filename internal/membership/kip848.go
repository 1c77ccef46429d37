package membership

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// kip848 speaks the protocol in which everything is a ConsumerGroupHeartbeat.
// The coordinator sends the partitions that the member may have, and the member
// reports those it has; one that drops out of the report is free to move.
type kip848 struct {
	*memberState
	interval time.Duration // The broker asks for heartbeats this often.

	target     map[metadata.TopicID][]int32 // It is nil before the first assignment.
	ids        map[string]metadata.TopicID  // These are the topics' ids at the last look-up.
	ownedIDs   map[string]metadata.TopicID  // These are the ids of the topics in the ledger.
	matched    []string                     // These are the topics in the ledger, sorted, if a pattern may have brought them.
	unresolved bool                         // It is set while target has an id that ids lacks.
	lookup     pacer
	reconciled int // The ledger had this version when target was last applied to it.

	// What the coordinator is known to have heard.
	reportedSubscription int
	reportedLedger       int
	lastHeartbeat        heartbeatFate
	// askedAt is when the first heartbeat since the last success was sent. The
	// coordinator may have been timing a revocation since then.
	askedAt time.Time
}

// heartbeatFate is what is known of the latest heartbeat.
type heartbeatFate int

const (
	confirmed heartbeatFate = iota
	// unconfirmed holds from a heartbeat until its success. After a failure the
	// next one says everything again, and so is told the assignment again.
	unconfirmed
	// staticJoinUnanswered means that the join may have arrived. If it did, a
	// second one would be refused as a rival for the instance id.
	staticJoinUnanswered
)

// Member epochs with a meaning of their own.
const (
	epochJoin  = 0
	epochLeave = -1
	epochPause = -2
)

func (k *kip848) reset() {
	*k = kip848{memberState: k.memberState, ownedIDs: map[string]metadata.TopicID{}}
	k.memberID = ""
	k.enterGeneration(noGeneration)
}

func (k *kip848) state() group.State {
	switch {
	case k.generation == noGeneration:
		return group.Joining
	case k.unresolved || k.hasNews():
		return group.Rebalancing
	}
	return group.Stable
}

func (k *kip848) hasNews() bool {
	return k.reportedLedger != k.ledger.version || k.reportedSubscription != k.subscriptionVersion
}

func (k *kip848) next(now time.Time) (*call, time.Time) {
	// After a failed heartbeat, target may list what the coordinator has given away.
	if k.target != nil && k.lastHeartbeat == confirmed && k.reconciled != k.ledger.version {
		k.reconcile(now)
	}
	switch {
	case k.lastHeartbeat == staticJoinUnanswered:
		return k.releaseInstanceID(), time.Time{}
	case k.generation == noGeneration || k.hasNews() || k.pacer.isDue(now):
		return k.heartbeat(now), time.Time{}
	case k.unresolved && k.lookup.isDue(now):
		return k.resolve(), time.Time{}
	case k.unresolved:
		return nil, earliest(k.pacer.due, k.lookup.due)
	}
	return nil, k.pacer.due
}

func (k *kip848) request(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group = k.group
	request.MemberID = k.memberID
	request.MemberEpoch = epoch
	request.InstanceID = wire.Nullable(k.cfg.InstanceID)
	request.RebalanceTimeoutMillis = -1 // This value means no change.
	return request
}

func (k *kip848) heartbeat(sent time.Time) *call {
	if k.memberID == "" {
		k.memberID = NewMemberID()
	}
	joining := k.generation == noGeneration
	request := k.request(max(k.generation, epochJoin))
	subscriptionVersion, version := k.subscriptionVersion, k.ledger.version
	if joining || k.lastHeartbeat != confirmed || k.hasNews() {
		request.RebalanceTimeoutMillis = millis(k.cfg.RebalanceTimeout)
		request.RackID, request.ServerAssignor = wire.Nullable(k.cfg.Rack), wire.Nullable(k.cfg.ServerAssignor)
		request.SubscribedTopicNames = append([]string{}, k.topics...) // A nil list would mean no change.
		request.SubscribedTopicRegex = new(k.pattern.String())         // An empty one ends the pattern that the member, or its predecessor, had.
		request.Topics = k.ownedByID()
	}
	if k.lastHeartbeat == confirmed {
		k.lastHeartbeat, k.askedAt = unconfirmed, sent
	}
	return &call{
		request:       request,
		createsMember: joining,
		unanswered: func() {
			if joining && k.static() {
				k.lastHeartbeat = staticJoinUnanswered
			}
		},
		handle: func(now time.Time, r kmsg.Response) error {
			response := r.(*kmsg.ConsumerGroupHeartbeatResponse)
			if err := k.refusal(response); err != nil {
				return err
			}
			k.reportedSubscription, k.reportedLedger = subscriptionVersion, version
			k.lastHeartbeat, k.lastContact = confirmed, sent
			k.accept(now, response)
			return nil
		},
	}
}

// NewMemberID returns an id for a member that chooses its own, in the form that Kafka gives a UUID.
func NewMemberID() string {
	var uuid [16]byte
	rand.Read(uuid[:])
	return base64.RawURLEncoding.EncodeToString(uuid[:])
}

func (k *kip848) ownedByID() []kmsg.ConsumerGroupHeartbeatRequestTopic {
	owned := core.ByTopic(maps.Keys(k.ledger.owned()))
	topics := make([]kmsg.ConsumerGroupHeartbeatRequestTopic, 0, len(owned)) // A nil list would mean no change.
	for _, topic := range slices.Sorted(maps.Keys(owned)) {
		topics = append(topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: k.ownedIDs[topic], Partitions: owned[topic]})
	}
	return topics
}

func (k *kip848) refusal(response *kmsg.ConsumerGroupHeartbeatResponse) error {
	err := codeError(response.ErrorCode, response.ErrorMessage)
	switch {
	case k.pattern.IsSet() && response.Version == 0:
		return fmt.Errorf("a pattern under group.Consumer needs Kafka 4.0; use group.Classic: %w", protocol.ErrUnsupportedVersion)
	case errors.Is(err, protocol.ErrGroupIDNotFound) && k.generation != noGeneration:
		return fmt.Errorf("%w: %w", protocol.ErrUnknownMemberID, err)
	case errors.Is(err, protocol.ErrUnreleasedInstanceID):
		return fmt.Errorf("%w: another process has this InstanceID, or died with it less than a session timeout ago", err)
	}
	return err
}

func (k *kip848) accept(now time.Time, response *kmsg.ConsumerGroupHeartbeatResponse) {
	k.memberID = cmp.Or(wire.Text(response.MemberID), k.memberID)
	k.interval = time.Duration(response.HeartbeatIntervalMillis) * time.Millisecond
	if response.MemberEpoch != k.generation {
		k.enterGeneration(response.MemberEpoch)
		k.pacer.rebalanced(now) // Partitions that others must first give up come later.
	}
	k.pacer.schedule(now, k.longestGap())
	if response.Assignment == nil {
		return
	}
	k.target = make(map[metadata.TopicID][]int32, len(response.Assignment.Topics))
	for _, topic := range response.Assignment.Topics {
		k.target[topic.TopicID] = append(k.target[topic.TopicID], topic.Partitions...)
	}
	k.reconcile(k.askedAt)
}

func (k *kip848) longestGap() time.Duration {
	gap := cmp.Or(k.cfg.HeartbeatInterval, k.cfg.SessionTimeout/3)
	if k.interval > 0 {
		return min(gap, k.interval)
	}
	return gap
}

// reconcile brings the ledger in line with as much of target as has a name.
func (k *kip848) reconcile(now time.Time) {
	holds := map[string]bool{}
	for tp := range k.ledger.held {
		holds[tp.Topic] = true
	}
	wanted, named := partitionSet{}, 0
	for topic, id := range k.ids {
		numbers, targeted := k.target[id]
		if !targeted {
			continue
		}
		named++
		// A topic that was deleted and made again waits until the caller has
		// let go of its namesake.
		if !holds[topic] || k.ownedIDs[topic] == id {
			k.ownedIDs[topic] = id
			wanted.addTopic(topic, numbers)
		}
	}
	k.unresolved = named < len(k.target)
	if !k.unresolved {
		k.lookup = pacer{}
	}
	wanted = k.subscribedAmong(wanted)
	if !maps.Equal(wanted, k.ledger.wanted) {
		k.ledger.want(now, wanted)
		k.logger.Debug("received an assignment", "epoch", k.generation, "partitions", len(wanted))
	}
	k.reconciled = k.ledger.version
	if k.pattern.IsSet() || k.matched != nil {
		k.matched = slices.Sorted(maps.Keys(core.ByTopic(maps.Keys(k.ledger.owned()))))
	}
}

// resolve finds the names of the topics in the target.
func (k *kip848) resolve() *call {
	if k.pattern.IsSet() {
		return k.resolveByID()
	}
	return describeTopics(k.topics, func(now time.Time, described *kmsg.MetadataResponse) {
		ids := make(map[string]metadata.TopicID, len(described.Topics))
		for _, topic := range described.Topics {
			if name := wire.Text(topic.Topic); topic.TopicID != (metadata.TopicID{}) {
				ids[name] = topic.TopicID
			} else if previous, known := k.ids[name]; known {
				ids[name] = previous
			}
		}
		k.resolved(now, ids)
	})
}

// resolveByID is for a member that cannot know which names its pattern has matched.
func (k *kip848) resolveByID() *call {
	lookup := describeTopics(nil, func(now time.Time, described *kmsg.MetadataResponse) {
		ids := map[string]metadata.TopicID{}
		for name, id := range k.ids {
			if _, targeted := k.target[id]; targeted { // A node that is behind must not take away a topic that is being read.
				ids[name] = id
			}
		}
		for _, topic := range described.Topics {
			if name := wire.Text(topic.Topic); name != "" {
				ids[name] = topic.TopicID
			}
		}
		k.resolved(now, ids)
	})
	request := lookup.request.(*kmsg.MetadataRequest)
	for id := range k.target {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{TopicID: id})
	}
	return lookup
}

func (k *kip848) resolved(now time.Time, ids map[string]metadata.TopicID) {
	k.ids = ids
	k.lookup.schedule(now, k.longestGap())
	k.reconcile(now)
}

func (k *kip848) releaseInstanceID() *call {
	return &call{request: k.request(epochPause), handle: func(_ time.Time, r kmsg.Response) error {
		if code := protocol.Error(r.(*kmsg.ConsumerGroupHeartbeatResponse).ErrorCode); code.Retriable() {
			return code
		}
		k.reset()
		return nil
	}}
}

func (k *kip848) leave(keepInstance bool) kmsg.Request {
	switch {
	case k.memberID == "":
		return nil
	case keepInstance && k.static():
		return k.request(epochPause)
	}
	return k.request(epochLeave)
}

func (k *kip848) watched() []string { return k.matched }

// The coordinator watches the topics, and parks no request.

func (*kip848) probe(time.Time) (*call, time.Time) { return nil, time.Time{} }
func (*kip848) roundStart() time.Time              { return time.Time{} }
func (*kip848) observe(*metadata.Cluster)          {}
