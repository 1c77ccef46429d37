package broker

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
	id, epoch int32 // epoch is that of the next request
	byID      bool
	reader    fetchReader
	targets   map[fetchKey]*fetchTarget // nil without an id
	turns     uint64
	// active are the targets that a read visits. The others have nothing to tell until they wake.
	active []*fetchTarget

	changed chan struct{} // receives after woken has grown
	mu      sync.Mutex
	woken   []*fetchTarget
}

type fetchKey struct {
	ref   topicRef // as the client names it
	index int32
}

// fetchReader is who reads.
type fetchReader struct {
	consumer replica.Consumer
	follower replica.Follower // its Node is negative for a consumer
}

func (r fetchReader) isFollower() bool { return r.follower.Node >= 0 }

// sessionRoom counts what a node's sessions hold.
type sessionRoom struct {
	mu                    sync.Mutex
	consumers, partitions int
}

// resizeSession accounts for a change, unless it is growth beyond the limits. Followers need no slot.
func (n *node) resizeSession(s *fetchSession, sessions, partitions int) bool {
	if s.reader.isFollower() {
		sessions = 0
	}
	room := &n.sessionRoom
	room.mu.Lock()
	defer room.mu.Unlock()
	if room.consumers+sessions > n.settings.fetchSessionSlots || room.partitions+partitions > maxSessionPartitions {
		return false
	}
	room.consumers, room.partitions = room.consumers+sessions, room.partitions+partitions
	return true
}

// endSession may be called on a connection that has none.
func (n *node) endSession(from *caller) {
	if s := from.fetchSession; s != nil {
		for _, t := range s.targets {
			t.unwatch()
		}
		n.resizeSession(s, -1, -len(s.targets))
		from.fetchSession = nil
	}
}

// sessionFor returns the session that serves a request, brought in line with it.
func (n *node) sessionFor(from *caller, req *kmsg.FetchRequest) (*fetchSession, error) {
	reader := fetchReader{
		replica.Consumer{AnyReplica: req.Version >= firstFetchFromFollower, Rack: req.Rack, Committed: req.IsolationLevel == readCommitted},
		replica.Follower{Node: max(req.ReplicaID, req.ReplicaState.ID), BrokerEpoch: req.ReplicaState.Epoch},
	}
	s, byID := from.fetchSession, req.Version >= firstFetchWithIDs
	switch {
	case !isIncremental(req):
		if s != nil && (req.SessionEpoch == 0 || req.SessionID == s.id) {
			n.endSession(from)
		}
		return n.beginSession(from, req, &fetchSession{byID: byID, reader: reader, changed: make(chan struct{}, 1)}), nil
	case s == nil || s.id != req.SessionID:
		return nil, protocol.ErrFetchSessionIDNotFound
	case s.epoch != req.SessionEpoch:
		return nil, protocol.ErrInvalidFetchSessionEpoch
	case s.byID != byID:
		return nil, protocol.ErrFetchSessionTopicIDError
	case s.reader != reader || !n.amendSession(s, req): // as when a follower has registered again
		n.endSession(from)
		return nil, protocol.ErrFetchSessionIDNotFound
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	if len(s.targets) == 0 {
		n.endSession(from)
		s.id = 0
	}
	return s, nil
}

func isIncremental(req *kmsg.FetchRequest) bool {
	return req.SessionEpoch != 0 && req.SessionEpoch != noSessionEpoch
}

// beginSession gives s an id if the client asks for one and there is room.
func (n *node) beginSession(from *caller, req *kmsg.FetchRequest, s *fetchSession) *fetchSession {
	listed, fits := countListed(req)
	if req.SessionEpoch == 0 && from.mayKeepSession && fits && listed > 0 && n.resizeSession(s, 1, listed) {
		s.id, s.epoch, s.targets = 1+rand.Int32N(math.MaxInt32), 1, make(map[fetchKey]*fetchTarget, listed)
		s.list(req)
		n.resizeSession(s, 0, len(s.targets)-listed)
		from.fetchSession = s
		return s
	}
	s.active = make([]*fetchTarget, 0, listed)
	s.list(req)
	return s
}

// amendSession reports whether there was room for what the request lists.
func (n *node) amendSession(s *fetchSession, req *kmsg.FetchRequest) bool {
	listed, fits := countListed(req)
	if !fits || !n.resizeSession(s, 0, listed) {
		return false
	}
	reserved := len(s.targets) + listed
	s.list(req)
	for _, topic := range req.ForgottenTopics {
		for _, index := range topic.Partitions {
			key := fetchKey{topicRef{topic.Topic, topic.TopicID, s.byID}, index}
			if t := s.targets[key]; t != nil {
				t.unwatch()
				t.forgotten = true
				delete(s.targets, key)
			}
		}
	}
	s.active = slices.DeleteFunc(s.active, func(t *fetchTarget) bool { return t.forgotten })
	return n.resizeSession(s, 0, len(s.targets)-reserved)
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
	var spare []fetchTarget // one allocation serves them all, where none outlives another
	if s.targets == nil {
		spare = make([]fetchTarget, cap(s.active))
	}
	for _, topic := range req.Topics {
		for _, want := range topic.Partitions {
			key := fetchKey{topicRef{topic.Topic, topic.TopicID, s.byID}, want.Partition}
			t := s.targets[key]
			if s.targets == nil {
				t, spare = &spare[0], spare[1:]
			} else if t == nil {
				t = new(fetchTarget)
				s.targets[key] = t
			}
			if t.session == nil {
				t.session, t.ref, t.turn = s, key.ref, s.nextTurn()
			}
			want.UnknownTags = kmsg.Tags{} // they alias the frame
			t.want, t.led = want, false
			s.activate(t)
		}
	}
}

func (s *fetchSession) nextTurn() uint64 {
	s.turns++
	return s.turns
}

func (s *fetchSession) activate(t *fetchTarget) {
	if !t.active && !t.forgotten {
		t.active, s.active = true, append(s.active, t)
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
	slices.SortFunc(s.active, func(a, b *fetchTarget) int { return cmp.Compare(a.turn, b.turn) })
	return s.active
}

// conclude returns the targets that the reply tells of, and leaves active those that the next fetch has to read.
func (s *fetchSession) conclude() []*fetchTarget {
	if s.targets == nil {
		return s.active
	}
	told := make([]*fetchTarget, 0, len(s.active))
	s.active = slices.DeleteFunc(s.active, func(t *fetchTarget) bool {
		now := fetchMarks{t.result.LogStartOffset, t.result.LastStableOffset, t.result.HighWatermark, !t.isRedirected()}
		if t.records.Len() > 0 {
			t.turn = s.nextTurn()
		}
		if t.records.Len() > 0 || t.news || !now.valid || now != t.told {
			t.told, told = now, append(told, t)
		}
		// A follower's next request is its next acknowledgement.
		t.found, t.led, t.active = false, t.led && now.valid && !s.reader.isFollower(), !t.settled
		return t.settled
	})
	return told
}
