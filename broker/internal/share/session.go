package share

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

// These share session epochs have a meaning of their own.
const (
	openEpoch  = 0
	closeEpoch = -1
)

// session is one member's share session. Its requests may come on any connection, and so at the same time.
type session struct {
	manager *Manager
	group   *group
	member  string
	ended   atomic.Bool
	parked  atomic.Pointer[replica.Waiter] // It belongs to the latest fetch.
	// mayRepeat says that the member has been told of a failure to store acknowledgements.
	// They were applied even so, and it must not be refused for sending them again.
	mayRepeat atomic.Bool

	mu      sync.Mutex
	epoch   int32 // The next request must have this one.
	targets []*target
	byKey   map[Key]*target
	turn    int // The next fetch begins at this target, so that a busy partition starves no other.
}

// target is one partition of a session. All but stale is guarded by the session's mu.
type target struct {
	session *session
	key     Key
	stale   atomic.Bool // The partition may have something since the last turn.

	partition *partition // It is nil until it has been found.
	awaits    int64      // The target gets nothing until this version of the partition is stored.
	// mustReport says that the next response lists the target even with no records, since it is new or had an error.
	mustReport bool
}

// Wake never blocks.
func (t *target) Wake() {
	t.stale.Store(true)
	t.session.wake()
}

func (s *session) wake() {
	if waiter := s.parked.Load(); waiter != nil {
		waiter.Wake()
	}
}

func (t *target) attach(p *partition) {
	t.partition = p
	p.attach(t)
	p.log.Watch(t)
}

func (t *target) detach() {
	if p := t.partition; p != nil {
		p.log.Unwatch(t)
		p.detach(t)
		t.partition = nil
	}
}

// Connection remembers the sessions that were opened on a connection, since they end with it. Its zero value is ready to use.
type Connection struct{ opened []*session }

// Close ends the sessions, and releases their members' records.
func (c *Connection) Close() {
	for _, s := range c.opened {
		s.end()
	}
}

// open starts a session. If the member has one, the new one takes its place and the member keeps its locks.
func (m *Manager) open(req *Request) (*session, error) {
	m.mu.Lock()
	g := m.groups[req.Group]
	if g == nil {
		g = &group{id: req.Group, sessions: map[string]*session{}, partitions: map[Key]*partition{}}
	}
	old := g.sessions[req.Member]
	if m.groups == nil || old == nil && m.sessions >= m.MaxSessions {
		m.mu.Unlock()
		return nil, fmt.Errorf("this node is at group.share.max.share.sessions, %d: %w", m.MaxSessions, protocol.ErrShareSessionLimitReached)
	}
	s := &session{manager: m, group: g, member: req.Member, byKey: map[Key]*target{}}
	m.groups[g.id], g.sessions[s.member] = g, s
	if old == nil {
		m.sessions++
	}
	m.mu.Unlock()
	if old != nil {
		old.abandon()
	}
	opened := slices.DeleteFunc(req.Connection.opened, func(s *session) bool { return s.ended.Load() })
	req.Connection.opened = append(opened, s)
	return s, nil
}

// find returns the session that a request continues or closes.
func (m *Manager) find(req *Request) (*session, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if g := m.groups[req.Group]; g != nil && g.sessions[req.Member] != nil {
		return g.sessions[req.Member], nil
	}
	return nil, protocol.ErrShareSessionNotFound
}

// advance checks a request's epoch, and returns the one that the next request must have.
func (s *session) advance(epoch int32) (next int32, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if epoch != closeEpoch && epoch != s.epoch {
		return 0, fmt.Errorf("the share session's epoch is %d, not %d: %w", s.epoch, epoch, protocol.ErrInvalidShareSessionEpoch)
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	s.wake() // An earlier fetch that still waits has been overtaken.
	return s.epoch, nil
}

// update adds the partitions that a fetch lists, and takes out those that it forgets.
func (s *session) update(req *Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, listed := range req.Partitions {
		if s.byKey[listed.Key] == nil {
			t := &target{session: s, key: listed.Key, mustReport: true}
			s.byKey[t.key], s.targets = t, append(s.targets, t)
		}
	}
	for _, key := range req.Forgotten {
		if t := s.byKey[key]; t != nil {
			t.detach()
			delete(s.byKey, key)
		}
	}
	if len(s.targets) > len(s.byKey) {
		s.targets = slices.DeleteFunc(s.targets, func(t *target) bool { return s.byKey[t.key] != t })
	}
	if len(s.targets) > maxSessionPartitions {
		return fmt.Errorf("a share session may have at most %d partitions: %w", maxSessionPartitions, protocol.ErrInvalidRequest)
	}
	return nil
}

// maxSessionPartitions bounds the memory of a session, whose partitions need not exist.
const maxSessionPartitions = 20_000

// abandon stops the session from acquiring. It reports whether this call did that.
func (s *session) abandon() bool {
	if s.ended.Swap(true) {
		return false
	}
	s.wake()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.targets {
		t.detach()
	}
	s.targets = nil
	clear(s.byKey)
	return true
}

// end closes the session, unless another has taken its place, and releases its member's records. It returns the writes that this causes.
func (s *session) end() (writes []write) {
	if !s.abandon() {
		return nil
	}
	m, g := s.manager, s.group
	limit := m.Settings(g.id).DeliveryLimit
	// The lock keeps the member from opening its next session, and acquiring in it, until this one's records are released.
	m.mu.Lock()
	defer m.mu.Unlock()
	if g.sessions[s.member] != s {
		return nil
	}
	delete(g.sessions, s.member)
	m.sessions--
	for _, p := range g.partitions {
		if m.Deposed() { // A node that stops closes every connection, which must not use up a record's last delivery.
			m.drop(p, errTermEnded)
		} else if version := p.releaseAll(s.member, limit); version > 0 {
			writes = append(writes, write{partition: p, version: version})
		}
		if len(g.sessions) == 0 {
			p.pending.Wake() // Its goroutine drops it.
		}
	}
	m.forgetIfEmpty(g)
	return writes
}
