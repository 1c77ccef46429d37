package share

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/protocol"
)

const (
	// These member epochs have a meaning of their own.
	epochJoin  = 0
	epochLeave = -1

	// settingsAge is how old the group's settings get before they are read again.
	settingsAge = time.Minute
	leaveTime   = 2 * time.Second
	// describeTime bounds how long the question of start offsets holds up an assignment.
	describeTime = 2 * time.Second
)

// member sends the heartbeats of one Run. They only say which partitions to fetch from:
// a lock belongs to the session with a partition's leader, and outlives the assignment.
type member struct {
	*Consumer
	id          string
	pool        *core.Pool
	coordinator *core.Coordinator
	changed     chan struct{} // It is signalled when the state has changed.

	// These belong to the goroutine of run.
	epoch       int32
	interval    time.Duration
	quickBeats  int       // So many heartbeats in a row have brought no partition.
	reported    []string  // The coordinator is known to have this subscription, unless it is nil.
	settingsAt  time.Time // It is zero until the settings have been read.
	startsAtEnd bool      // The group's share.auto.offset.reset is latest, or cannot be read.
	mayBeMember bool      // A heartbeat has been sent.

	mu    sync.Mutex
	state memberState
}

// memberState is what the member and the runner tell each other.
type memberState struct {
	group.Status
	assignment []kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition // It is replaced, and never changed.
	// unstarted has those of its partitions in which the group may yet start at the end. It is replaced with the assignment.
	unstarted     map[partitionID]bool
	deliveryLimit int
	// draining drops the subscription, so that the partitions go to others while the last handlers run.
	draining bool
}

func (c *Consumer) newMember(clientID string) *member {
	return &member{
		Consumer: c, id: membership.NewMemberID(), pool: c.client.NewPool(clientID),
		coordinator: c.client.Coordinator(core.OfGroup, c.cfg.Group), changed: make(chan struct{}, 1),
		state: memberState{Status: group.Status{State: group.Joining, Since: time.Now(), Generation: -1}},
	}
}

func (m *member) current() memberState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

func (m *member) update(change func(*memberState)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.state.State
	change(&m.state)
	if m.state.State != before {
		m.state.Since = time.Now()
	}
	core.Signal(m.changed)
}

// run keeps the member in its group until ctx ends, or it fails for good.
func (m *member) run(ctx context.Context) {
	retry := core.Retry{Coordinator: m.coordinator, Rule: func(err error) bool { return core.Retriable(err) || isFenced(err) }}
	for {
		err := retry.Do(ctx, m.attempt)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			m.update(func(s *memberState) { s.State = group.Stopped })
			return
		}
		if core.Sleep(ctx, m.pause()) != nil {
			return
		}
	}
}

func isFenced(err error) bool {
	return errors.Is(err, protocol.ErrUnknownMemberID) || errors.Is(err, protocol.ErrFencedMemberEpoch)
}

// pause is short while the member has no partition, since the first usually come moments after it has joined.
func (m *member) pause() time.Duration {
	if state := m.current(); state.Partitions > 0 || state.draining {
		m.quickBeats = 0
		return m.interval
	}
	m.quickBeats = min(m.quickBeats+1, 100)
	return min(time.Duration(m.quickBeats)*50*time.Millisecond, m.interval)
}

func (m *member) attempt(ctx context.Context) error {
	var err error
	if first := m.settingsAt.IsZero(); first || time.Since(m.settingsAt) >= settingsAge {
		err = m.readSettings(ctx, first)
		if err == nil {
			m.settingsAt = time.Now()
		}
	}
	if err == nil {
		err = m.heartbeat(ctx)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	if !errors.Is(err, errNotApplied) && !errors.Is(err, protocol.ErrCoordinatorNotAvailable) {
		m.client.Faults().Warn("share consumer's heartbeat has failed", m.subject(""), "error", err)
	}
	m.update(func(s *memberState) { s.LastErr = fmt.Errorf("share: group %q: %w", m.cfg.Group, err) })
	return err
}

func (m *member) heartbeat(ctx context.Context) error {
	topics := m.cfg.Topics
	if m.current().draining && m.epoch != epochJoin {
		topics = []string{}
	}
	request := &kmsg.ShareGroupHeartbeatRequest{GroupID: m.cfg.Group, MemberID: m.id, MemberEpoch: m.epoch}
	if m.reported == nil || len(m.reported) != len(topics) {
		request.SubscribedTopicNames = topics
	}
	m.reported, m.mayBeMember = nil, true // After a failure the next heartbeat says everything, and so is told the assignment again.
	response, err := m.send(ctx, request)
	if isFenced(err) {
		m.epoch = epochJoin
		m.update(func(s *memberState) { s.Status, s.assignment = group.Status{State: group.Joining, Generation: -1}, nil })
	}
	if err != nil {
		return err
	}
	if response.MemberEpoch != m.epoch {
		m.client.Reporter().Rebalanced(m.cfg.Group)
	}
	m.epoch, m.reported = response.MemberEpoch, topics
	m.interval = max(time.Duration(response.HeartbeatIntervalMillis)*time.Millisecond, 10*time.Millisecond)
	var unstarted map[partitionID]bool
	if response.Assignment != nil && m.startsAtEnd {
		unstarted = m.findUnstarted(ctx, response.Assignment)
	}
	m.update(func(s *memberState) {
		s.State, s.LastErr = group.Stable, nil
		s.MemberID, s.Generation = m.id, m.epoch
		if response.Assignment != nil {
			s.assignment, s.Partitions = response.Assignment.TopicPartitions, 0
			s.unstarted = unstarted
			for _, topic := range s.assignment {
				s.Partitions += len(topic.Partitions)
			}
		}
	})
	return nil
}

// findUnstarted returns the partitions of an assignment that the coordinator does not show to have a start offset.
func (m *member) findUnstarted(ctx context.Context, assignment *kmsg.ShareGroupHeartbeatResponseAssignment) map[partitionID]bool {
	unstarted := map[partitionID]bool{}
	for _, topic := range assignment.TopicPartitions {
		for _, number := range topic.Partitions {
			unstarted[partitionID{topic.TopicID, number}] = true
		}
	}
	if len(unstarted) == 0 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, describeTime)
	defer cancel()
	request := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: m.cfg.Group}}}
	reply, err := m.coordinator.Do(limited, m.pool, request, conn.Options{CloseOnCancel: true})
	if err != nil {
		return unstarted // At worst a job is taken too soon and given back, which is better than one that is passed over.
	}
	for _, g := range reply.(*kmsg.DescribeShareGroupOffsetsResponse).Groups {
		for _, topic := range g.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 && p.StartOffset >= 0 {
					delete(unstarted, partitionID{topic.TopicID, p.Partition})
				}
			}
		}
	}
	return unstarted
}

func (m *member) send(ctx context.Context, request *kmsg.ShareGroupHeartbeatRequest) (*kmsg.ShareGroupHeartbeatResponse, error) {
	reply, err := m.coordinator.Do(ctx, m.pool, request, conn.Options{})
	if err != nil {
		return nil, err
	}
	response := reply.(*kmsg.ShareGroupHeartbeatResponse)
	err = brokerError(response.ErrorCode, response.ErrorMessage)
	switch code := protocol.Error(response.ErrorCode); {
	case code == protocol.ErrUnsupportedVersion:
		err = fmt.Errorf("the cluster lacks share groups, as its feature share.version is off: %w", err)
	case code == protocol.ErrGroupIDNotFound && request.MemberEpoch == epochJoin:
		err = fmt.Errorf("a group of another kind has this name, so choose another: %w", err)
	case code == protocol.ErrGroupIDNotFound:
		err = protocol.ErrUnknownMemberID // The group has been deleted since the member's session ended.
	}
	return response, err
}

// leave is to follow run.
func (m *member) leave(ctx context.Context) {
	defer m.pool.Close()
	if !m.mayBeMember || m.epoch == epochJoin && m.current().State == group.Stopped {
		return
	}
	limited, cancel := context.WithTimeout(ctx, leaveTime)
	defer cancel()
	err := core.Retry{Coordinator: m.coordinator}.Do(limited, func(ctx context.Context) error {
		_, err := m.send(ctx, &kmsg.ShareGroupHeartbeatRequest{GroupID: m.cfg.Group, MemberID: m.id, MemberEpoch: epochLeave})
		return err
	})
	if err != nil && !isFenced(err) && ctx.Err() == nil {
		// The work is safe, and the group will only be slower to notice that the member has gone.
		m.logger.Warn("share consumer could not tell its group that it has left", "error", err)
	}
}
