package api

// A fetch session (KIP-227) remembers what a client reads, so that a request
// lists, and its reply tells, only what has changed. It also watches its
// partitions between requests, so that a fetch does not even look at the rest.
//
// A session belongs to its connection and ends with it, which needs no lock, no
// eviction and no check of who uses it. Clients begin anew on a new connection anyway.

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

const (
	noSessionEpoch = -1

	// maxSessionPartitions bounds the memory of all of a node's sessions, at about 500 bytes each.
	maxSessionPartitions = 250_000
	maxSessionTopicName  = 249
)

// fetchSession is the partitions of one fetch or, if it has an id, of a series of them.
type fetchSession struct {
	id, epoch int32 // The epoch is that of the next request.
	byID      bool
	reader    fetchReader
	targets   map[fetchKey]*fetchTarget // It is nil without an id.
	lastOrder uint64
	limits    *fetchSessionLimits
	// active are the targets that a read visits. The others have nothing to tell until they wake.
	active []*fetchTarget

	changed chan struct{} // It receives after woken has grown.
	mu      sync.Mutex
	woken   []*fetchTarget
}

type fetchKey struct {
	ref   cluster.TopicRef // It is as the client names it.
	index int32
}

// fetchReader is who reads.
type fetchReader struct {
	consumer replica.Consumer
	follower replica.Follower // Its Node is negative for a consumer.
}

func (r fetchReader) isFollower() bool { return r.follower.Node >= 0 }

// fetchSessionLimits counts what a node's fetch sessions hold.
type fetchSessionLimits struct {
	slots int // This many consumers may have a session. Followers need no slot.

	mu                    sync.Mutex
	consumers, partitions int
}

// resize accounts for a change to the session, unless it is growth beyond the limits.
func (s *fetchSession) resize(sessions, partitions int) bool {
	if s.reader.isFollower() {
		sessions = 0
	}
	l := s.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.consumers+sessions > l.slots || l.partitions+partitions > maxSessionPartitions {
		return false
	}
	l.consumers += sessions
	l.partitions += partitions
	return true
}

// fetchState is what Fetch remembers of a connection.
type fetchState struct {
	session        *fetchSession // It is nil if the connection has none.
	mayKeepSession bool
	// refuse, if not nil, returns the error code for a topic that the client may not read.
	refuse func(cluster.TopicRef) int16
}

// Close is called when the connection ends.
func (state *fetchState) Close() { state.endSession() }

// endSession may be called on a connection that has none.
func (state *fetchState) endSession() {
	if s := state.session; s != nil {
		for _, t := range s.targets {
			t.unwatch()
		}
		s.resize(-1, -len(s.targets))
		state.session = nil
	}
}

// sessionFor returns the session that serves a request, brought in line with it.
func (state *fetchState) sessionFor(req *kmsg.FetchRequest, limits *fetchSessionLimits) (*fetchSession, error) {
	reader := fetchReader{
		replica.Consumer{AnyReplica: req.Version >= firstFetchFromFollower, Rack: req.Rack, Committed: req.IsolationLevel == readCommitted},
		replica.Follower{Node: max(req.ReplicaID, req.ReplicaState.ID), BrokerEpoch: req.ReplicaState.Epoch},
	}
	s, byID := state.session, req.Version >= firstFetchWithIDs
	switch {
	case !isIncremental(req):
		if s != nil && (req.SessionEpoch == 0 || req.SessionID == s.id) {
			state.endSession()
		}
		return state.beginSession(req, &fetchSession{limits: limits, byID: byID, reader: reader, changed: make(chan struct{}, 1)}), nil
	case s == nil || s.id != req.SessionID:
		return nil, protocol.ErrFetchSessionIDNotFound
	case s.epoch != req.SessionEpoch:
		return nil, protocol.ErrInvalidFetchSessionEpoch
	case s.byID != byID:
		return nil, protocol.ErrFetchSessionTopicIDError
	case s.reader != reader || !s.amend(req): // A follower may have registered again.
		state.endSession()
		return nil, protocol.ErrFetchSessionIDNotFound
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	if len(s.targets) == 0 {
		state.endSession()
		s.id = 0
	}
	return s, nil
}

func isIncremental(req *kmsg.FetchRequest) bool {
	return req.SessionEpoch != 0 && req.SessionEpoch != noSessionEpoch
}

// beginSession gives s an id if the client asks for one and there is room.
func (state *fetchState) beginSession(req *kmsg.FetchRequest, s *fetchSession) *fetchSession {
	listed, fits := countListed(req)
	if req.SessionEpoch == 0 && state.mayKeepSession && fits && listed > 0 && s.resize(1, listed) {
		s.id, s.epoch = 1+rand.Int32N(math.MaxInt32), 1
		s.targets = make(map[fetchKey]*fetchTarget, listed)
		s.list(req)
		s.resize(0, len(s.targets)-listed)
		state.session = s
		return s
	}
	s.active = make([]*fetchTarget, 0, listed)
	s.list(req)
	return s
}

// amend reports whether there was room for what the request lists.
func (s *fetchSession) amend(req *kmsg.FetchRequest) bool {
	listed, fits := countListed(req)
	if !fits || !s.resize(0, listed) {
		return false
	}
	reserved := len(s.targets) + listed
	s.list(req)
	for _, topic := range req.ForgottenTopics {
		for _, index := range topic.Partitions {
			key := fetchKey{cluster.TopicRef{Name: topic.Topic, ID: topic.TopicID, ByID: s.byID}, index}
			if t := s.targets[key]; t != nil {
				t.unwatch()
				t.state = forgotten
				delete(s.targets, key)
			}
		}
	}
	s.active = slices.DeleteFunc(s.active, func(t *fetchTarget) bool { return t.state == forgotten })
	return s.resize(0, len(s.targets)-reserved)
}

func countListed(req *kmsg.FetchRequest) (partitions int, fits bool) {
	fits = true
	for _, topic := range req.Topics {
		partitions, fits = partitions+len(topic.Partitions), fits && len(topic.Topic) <= maxSessionTopicName
	}
	return partitions, fits
}

// list takes what a request asks of its partitions.
func (s *fetchSession) list(req *kmsg.FetchRequest) {
	var spare []fetchTarget // One allocation serves them all, where none outlives another.
	if s.targets == nil {
		spare = make([]fetchTarget, cap(s.active))
	}
	for _, topic := range req.Topics {
		for _, want := range topic.Partitions {
			key := fetchKey{cluster.TopicRef{Name: topic.Topic, ID: topic.TopicID, ByID: s.byID}, want.Partition}
			t := s.targets[key]
			if s.targets == nil {
				t, spare = &spare[0], spare[1:]
			} else if t == nil {
				t = new(fetchTarget)
				s.targets[key] = t
			}
			if t.session == nil {
				t.session, t.ref = s, key.ref
				t.order = s.nextOrder()
			}
			want.UnknownTags = kmsg.Tags{} // They alias the frame.
			t.want, t.led = want, false
			s.activate(t)
		}
	}
}

func (s *fetchSession) nextOrder() uint64 {
	s.lastOrder++
	return s.lastOrder
}

func (s *fetchSession) activate(t *fetchTarget) {
	if t.state == idle {
		t.state, s.active = active, append(s.active, t)
	}
}

// Wake is called by the target's partition, on any goroutine.
func (t *fetchTarget) Wake() {
	s := t.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if !t.woken {
		t.woken, s.woken = true, append(s.woken, t)
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}

// due returns the targets to read, beginning with those that have gone longest without records.
func (s *fetchSession) due() []*fetchTarget {
	s.mu.Lock()
	for _, t := range s.woken {
		t.woken = false
		s.activate(t)
	}
	s.woken = slices.Delete(s.woken, 0, len(s.woken))
	select {
	case <-s.changed:
	default:
	}
	s.mu.Unlock()
	slices.SortFunc(s.active, func(a, b *fetchTarget) int { return cmp.Compare(a.order, b.order) })
	return s.active
}

// conclude returns the targets that the reply tells of, and leaves active those that the next fetch has to read.
func (s *fetchSession) conclude() []*fetchTarget {
	if s.targets == nil {
		return s.active
	}
	listed := make([]*fetchTarget, 0, len(s.active))
	s.active = slices.DeleteFunc(s.active, func(t *fetchTarget) bool {
		now := fetchOffsets{t.result.LogStartOffset, t.result.LastStableOffset, t.result.HighWatermark, !t.isRedirected()}
		if t.records.Len() > 0 {
			t.order = s.nextOrder()
		}
		if t.records.Len() > 0 || t.news || !now.valid || now != t.sent {
			t.sent, listed = now, append(listed, t)
		}
		// A follower's next request is its next acknowledgement.
		t.found, t.led = false, t.led && now.valid && !s.reader.isFollower()
		if t.settled {
			t.state = idle
		}
		return t.settled
	})
	return listed
}
