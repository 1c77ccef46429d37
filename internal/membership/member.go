package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

// leaveTimeout bounds the wait for a coordinator that does not answer a leave.
// Leaving only saves the group some time, so it must not hold up a shutdown.
const leaveTimeout = 5 * time.Second

// Member is one process's place in a group. Its methods are safe for concurrent
// use, and only those that take a context wait for anything.
type Member struct {
	client   *core.Client
	name     string
	cfg      group.Config
	clientID string

	// A broker answers a connection's requests in order, so commits have their
	// own: they must get past a parked join, and must not delay a heartbeat.
	coordinator *core.Coordinator
	membership  *core.Pool
	offsets     *core.Pool
	commitTurn  core.Lock // It is held while a commit is under way.

	unansweredCommits atomic.Int64

	changed  chan struct{} // to the caller
	wake     chan struct{} // to the loop
	answered chan struct{} // to dialOffsetsAhead, once the coordinator is known to be there
	ctx      context.Context
	abort    context.CancelFunc // ends the loop, and every request, at once
	ended    chan struct{}      // closed when the loop has ended
	detach   func()

	mu       sync.Mutex // guards what follows; never held across a wait
	machine  *machine
	state    group.State
	since    time.Time
	turn     int
	nextTurn chan struct{} // closed when machine.turn rises above turn
}

// NewMember returns a member of the named group. It does no I/O: the member
// joins when it first subscribes to a topic. Close it when done.
func NewMember(client *ottla.Client, name string, cfg group.Config) (*Member, error) {
	if client == nil || name == "" {
		return nil, errors.New("a member of a group needs a client and the group's name")
	}
	if err := checkLength("the group's name", name); err != nil {
		return nil, err
	}
	cfg, err := WithDefaults(cfg)
	if err != nil {
		return nil, fmt.Errorf("group %q: %w", name, err)
	}
	c := (*core.Client)(client)
	m := &Member{
		client:     c,
		name:       name,
		cfg:        cfg,
		clientID:   cmp.Or(c.ClientID(), core.NewClientID(name)),
		commitTurn: core.NewLock(),
		changed:    make(chan struct{}, 1),
		wake:       make(chan struct{}, 1),
		answered:   make(chan struct{}, 1),
		ended:      make(chan struct{}),
		machine:    newMachine(name, cfg, c.Logger().With("group", name)),
		since:      time.Now(),
		nextTurn:   make(chan struct{}),
	}
	m.machine.rebalanced = func() { c.Reporter().Rebalanced(name) }
	m.coordinator = c.Coordinator(core.OfGroup, name)
	m.membership, m.offsets = c.NewPool(m.clientID), c.NewPool(m.clientID)
	m.ctx, m.abort = context.WithCancel(context.Background())

	m.detach, err = c.Attach(func() {
		m.update(func(time.Time) { m.machine.fail(ottla.ErrClosed) })
		m.abort()
		<-m.ended
	})
	if err != nil {
		m.abort()
		return nil, fmt.Errorf("group %q: %w", name, err)
	}
	go m.run()
	return m, nil
}

// ClientID returns the id that the member's connections carry: the client's if
// it has one, or else one made of the group, the host, the time and eight random characters.
func (m *Member) ClientID() string { return m.clientID }

// RebalanceTimeout returns the time that the caller has to release a partition.
func (m *Member) RebalanceTimeout() time.Duration { return m.cfg.RebalanceTimeout }

// HeartbeatInterval returns how long it can take the member to hear of a rebalance.
func (m *Member) HeartbeatInterval() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machine.proto.longestGap()
}

// Subscribe sets the topics that the member wants a share of. They need not
// exist yet. With none, the member's partitions are revoked and it leaves the
// group until the next Subscribe.
func (m *Member) Subscribe(topics []string) { m.SubscribePattern(topics, Pattern{}) }

// SubscribePattern is Subscribe for a member under KIP-848 that also wants
// a share of every topic that the coordinator finds to match a pattern.
func (m *Member) SubscribePattern(topics []string, pattern Pattern) {
	s := subscription{core.SortedDistinct(topics), pattern}
	m.update(func(now time.Time) { m.machine.subscribe(now, s) })
}

// Changed returns the channel that signals when [Member.Take] may have
// something, or [Member.Err] is no longer nil. It is meant for one reader.
func (m *Member) Changed() <-chan struct{} { return m.changed }

// Take returns what has changed since the last Take, and whether anything has.
// After a loss, the member stays out of the group until Take has reported it.
func (m *Member) Take() (change Change, ok bool) {
	m.mu.Lock()
	change, ok = m.machine.ledger.take()
	m.mu.Unlock()
	if len(change.Lost) > 0 {
		core.Signal(m.wake)
	}
	return change, ok
}

// Release gives up partitions that a [Change] has revoked, and ignores any
// others. If a revoked partition is still unreleased after the rebalance
// timeout, the member loses all its partitions.
func (m *Member) Release(partitions []metadata.TopicPartition) {
	if len(partitions) > 0 {
		m.update(func(time.Time) { m.machine.ledger.release(partitions) })
	}
}

// Err returns nil while the member works or may yet recover. Otherwise it
// returns why it has stopped, which matches [ottla.ErrClosed] after Close.
func (m *Member) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machine.err
}

// Status describes the member, without I/O.
func (m *Member) Status() group.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := group.Status{
		State:      m.state,
		Since:      m.since,
		MemberID:   m.machine.memberID,
		Generation: m.machine.generation,
		Leader:     m.machine.leader,
		Assignor:   m.machine.assignor,
		Partitions: len(m.machine.ledger.wanted),
		LastErr:    cmp.Or(m.machine.err, m.machine.ledger.cause),
	}
	if status.Leader {
		status.Unreadable = m.machine.unreadable
	}
	if status.LastErr == nil && m.machine.lastErr != nil {
		status.LastErr = m.machine.named(m.machine.lastErr)
	}
	return status
}

// Close gives up all partitions without committing, and leaves the group so that
// the others can take them at once. A static member keeps its place.
//
// It waits for the coordinator until ctx ends, and five seconds at most. An error
// means only that the group will need a session timeout to notice; the member
// is closed all the same. Close is safe to call more than once.
func (m *Member) Close(ctx context.Context) error {
	var first, inGroup bool
	m.update(func(time.Time) {
		first, inGroup = !m.machine.stopping, m.machine.memberID != ""
		m.machine.close(ottla.ErrClosed)
	})
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	select {
	case <-m.ended:
	case <-ctx.Done():
		m.abort()
		<-m.ended
	}
	m.detach()

	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.machine.leaveErr
	if m.machine.leaveRequest != nil {
		err = core.WithCause(cmp.Or(ctx.Err(), ottla.ErrClosed), m.machine.lastErr)
	}
	if !first || !inGroup || err == nil {
		return nil
	}
	return fmt.Errorf("group %q: could not leave, so the partitions will move only after the session timeout: %w", m.name, err)
}

// update applies an event to the machine, and has the loop act on the result.
func (m *Member) update(event func(now time.Time)) {
	m.apply(event)
	core.Signal(m.wake)
}

// apply runs event under the lock, and tells those who wait what came of it.
func (m *Member) apply(event func(now time.Time)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	event(now)

	if state := m.machine.state(); state != m.state {
		m.state, m.since = state, now
	}
	if m.turn != m.machine.turn {
		close(m.nextTurn)
		m.turn, m.nextTurn = m.machine.turn, make(chan struct{})
	}
	if m.machine.ledger.news || m.machine.stopping {
		core.Signal(m.changed)
	}
}
