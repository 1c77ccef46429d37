package share

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// usualLockTime stands in until a broker has said how long its locks last.
const usualLockTime = 30 * time.Second

// session is the share session with one leader. It lasts as long as its connection: when that
// closes, the broker releases every record that the member holds there. So a request is never cancelled.
type session struct {
	node   metadata.Node
	wanted []*partition // These are assigned, and led by the node.
	held   []*acquisition

	conn     *conn.Conn   // It is nil unless the session is open.
	epoch    int32        // It is that of the next request.
	listed   []*partition // The broker has these in the session.
	lockTime time.Duration
	request  *request // It is the one under way, or nil.
	scratch  records.Scratch

	fetchedAt time.Time
	flowing   bool // The last fetch brought records.
	failures  int  // So many requests in a row have failed.
	notBefore time.Time
}

// takeAcknowledgements returns what the next request is to say, by partition.
func (s *session) takeAcknowledgements(renewing bool, now time.Time) map[partitionID][]acknowledgement {
	var acks map[partitionID][]acknowledgement
	// A broker does not store renewals, so alone they succeed even while it can store nothing.
	onlyRenewals := renewing && s.failures > 0
	for _, a := range s.held {
		others := acks[a.partition.id]
		renews := renewing && now.Sub(a.lockedAt) >= s.renewalInterval()/2 // Those that are nearly due go along.
		if !a.unsent && !renews || len(others) > 0 && (a.doubted || others[0].doubted) {
			continue
		}
		batches := a.batches(renews)
		if onlyRenewals {
			batches = slices.DeleteFunc(batches, func(b batch) bool { return b.as != renew })
		} else {
			a.unsent = false
		}
		if len(batches) > 0 {
			if acks == nil {
				acks = map[partitionID][]acknowledgement{}
			}
			acks[a.partition.id] = append(others, acknowledgement{a, batches})
		}
	}
	return acks
}

func (s *session) renewalInterval() time.Duration { return min(s.lockTime/3, maxRenewalInterval) }

// send starts a session's next request.
func (r *runner) send(s *session, req *request) {
	req.group, req.member = r.cfg.Group, r.member.id
	req.conn, req.epoch = s.conn, s.epoch
	if req.kind == fetchRecords {
		req.listed = s.listed
		s.fetchedAt = r.now
	}
	s.request = req
	node := s.node
	r.helpers.Go(func() {
		reply := req.do(r.ended, r.pool, node, &s.scratch)
		r.post(func() { r.receive(s, req, &reply) })
	})
}

// receive acts on the reply to a session's request.
func (r *runner) receive(s *session, req *request, reply *reply) {
	s.request, s.flowing = nil, s.flowing && req.kind != fetchRecords
	switch {
	case req.kind == closeSession:
		r.endSession(s, nil)
		return
	case reply.err != nil:
		r.endSession(s, reply.err)
		return
	case s.conn == nil:
		s.conn = req.conn
		r.helpers.Go(func() { r.watch(s, req.conn) })
	}
	s.epoch = max(s.epoch+1, 1) // After the highest epoch comes 1.
	if reply.lockTime > 0 {
		s.lockTime = reply.lockTime
	}
	var failed bool
	for id, acks := range req.acks {
		failed = !r.settle(acks, reply.acknowledged(id), reply.sentAt) || failed
	}
	if req.kind == fetchRecords {
		ok := r.take(s, req, reply)
		failed = failed || !ok && !s.flowing // One partition's error does not slow down the records of the others.
	}
	if err := s.conn.Err(); err != nil { // The watcher may have left that to this request.
		r.endSession(s, err)
	} else if failed {
		s.backOff(r.now)
	} else {
		s.failures = 0
	}
}

func (s *session) backOff(now time.Time) {
	s.notBefore = now.Add(core.RetryDelay(s.failures))
	s.failures++
}

// watch notices the end of a connection on which no request is under way, as while all workers are busy.
func (r *runner) watch(s *session, c *conn.Conn) {
	select {
	case <-c.Done():
	case <-r.ended.Done():
		return
	}
	r.post(func() {
		if s.conn == c && s.request == nil {
			r.endSession(s, c.Err())
		}
	})
}

// endSession is for one whose connection has closed. The error is nil if that was meant.
func (r *runner) endSession(s *session, err error) {
	s.conn, s.epoch = nil, 0
	s.listed, s.flowing = nil, false
	if err == nil {
		return
	}
	r.loseAll(s, err)
	for _, p := range s.wanted {
		p.setTrouble(err, r.now)
	}
	s.backOff(r.now)
	r.client.RequestRefresh()
	if !core.Retriable(err) && r.life.Err() == nil {
		r.stop(fmt.Errorf("share: group %q: %w", r.cfg.Group, err))
	}
}

// settle acts on the answer to one partition's acknowledgements, and reports whether the session can go on at once.
func (r *runner) settle(acks []acknowledgement, err error, sentAt time.Time) bool {
	invalid := errors.Is(err, protocol.ErrInvalidRecordState) || errors.Is(err, protocol.ErrInvalidRequest)
	switch {
	case invalid && strings.Contains(err.Error(), "enable"): // Only the text tells that renewal has been turned off since the settings were read.
		r.stop(fmt.Errorf("share: group %q: %w", r.cfg.Group, errNoRenewal))
	case isFatal(err):
		r.stop(&consumer.Error{TopicPartition: acks[0].Name(), Offset: acks[0].offsets.From, Err: err})
	}
	for _, ack := range acks {
		switch {
		case err == nil:
			ack.confirm(ack.sent, sentAt)
		case invalid && len(acks) > 1:
			ack.unsent, ack.doubted = true, true
		case invalid || isFatal(err) || leaderIsGone(err):
			r.lose(ack.acquisition, err)
		default: // The broker could not store them, and has kept the locks.
			ack.unsent = true
		}
	}
	if leaderIsGone(err) {
		r.client.RequestRefresh()
	}
	return err == nil || invalid
}

// take acts on the records and errors of a fetch, and reports whether there was no error.
func (r *runner) take(s *session, req *request, reply *reply) (ok bool) {
	ok, s.listed = true, req.partitions
	for _, p := range req.partitions {
		part := reply.partitions[p.id]
		p.fetched = p.fetched || part.err == nil && req.maxRecords > 0
		p.setTrouble(part.err, r.now)
		for _, run := range part.acquired {
			s.flowing = true
			r.acquire(s, p, run, reply.sentAt)
		}
		if part.unreadable != nil {
			part.unreadable.TopicPartition = p.TopicPartition
			r.stop(part.unreadable)
		}
		if part.err == nil {
			continue
		}
		ok = false
		if isFatal(part.err) {
			r.stop(&consumer.Error{TopicPartition: p.TopicPartition, Offset: -1, Err: part.err})
		}
		r.client.RequestRefresh()
		for _, a := range s.held {
			if a.partition.id == p.id && leaderIsGone(part.err) {
				r.lose(a, part.err)
			}
		}
	}
	return ok
}

// leaderIsGone reports whether a partition's error says that the broker no longer has its locks.
func leaderIsGone(err error) bool {
	code, _ := errors.AsType[protocol.Error](err)
	switch code {
	case protocol.ErrNotLeaderOrFollower, protocol.ErrFencedLeaderEpoch, protocol.ErrFencedStateEpoch,
		protocol.ErrUnknownTopicOrPartition, protocol.ErrUnknownTopicID, protocol.ErrGroupIDNotFound:
		return true
	}
	return false
}

// isFatal reports whether a partition's error will not pass.
func isFatal(err error) bool {
	code, _ := errors.AsType[protocol.Error](err)
	return code == protocol.ErrTopicAuthorizationFailed || code == protocol.ErrGroupAuthorizationFailed || code == protocol.ErrCorruptMessage
}
