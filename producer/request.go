package producer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// flight is one Produce request. It lands when both its write and its reply
// have ended, in either order, because until then its buffers cannot be reused.
type flight struct {
	sender  *sender
	conn    *conn.Conn
	seats   []seat // sorted by topic and partition
	resp    kmsg.ProduceResponse
	err     error
	legs    int
	replied func(error)
}

type seat struct {
	batch  *batch
	part   *partition
	number numbering
	reply  *kmsg.ProduceResponseTopicPartition
}

func newFlight(s *sender) *flight {
	f := &flight{sender: s}
	f.replied = func(err error) {
		s.p.mu.Lock()
		defer s.p.mu.Unlock()
		f.err = err
		f.endLeg()
	}
	return f
}

func (f *flight) written() {
	f.sender.p.mu.Lock()
	defer f.sender.p.mu.Unlock()
	for _, seat := range f.seats {
		f.sender.p.endWriting(seat.batch)
	}
	f.endLeg()
}

func (f *flight) endLeg() {
	if f.legs--; f.legs > 0 {
		return
	}
	s, p := f.sender, f.sender.p
	var hints []metadata.LeaderHint
	if f.err == nil {
		hints = f.readReplies()
	}
	now, stale := p.clock.now(), false
	for _, seat := range f.seats {
		a := f.outcome(seat)
		stale = stale || a.err != nil && (a.code == 0 || a.code.StaleMetadata())
		p.land(seat, a, now)
	}
	if len(hints) > 0 && p.client.Metadata().Hint(hints, f.hintedNodes()) && !p.closing {
		p.follow(p.client.Cluster())
	} else if stale && p.ctx.Err() == nil {
		p.client.RequestRefresh()
	}
	clear(f.seats)
	f.seats, f.resp = f.seats[:0], kmsg.ProduceResponse{}
	if s.idle = append(s.idle, f); len(s.queued) > 0 {
		s.alarm.ringBy(0)
	}
}

// readReplies gives each seat its part of the response, and returns the new leaders named there.
func (f *flight) readReplies() (hints []metadata.LeaderHint) {
	for _, t := range f.resp.Topics {
		for i := range t.Partitions {
			reply := &t.Partitions[i]
			at, found := slices.BinarySearchFunc(f.seats, reply.Partition, func(s seat, partition int32) int { return s.compare(t.Topic, partition) })
			if !found {
				continue
			}
			f.seats[at].reply = reply
			if leader := reply.CurrentLeader; reply.ErrorCode != 0 && leader.LeaderID >= 0 {
				hints = append(hints, metadata.LeaderHint{
					TopicPartition: metadata.TopicPartition{Topic: t.Topic, Partition: reply.Partition},
					Leader:         leader.LeaderID, LeaderEpoch: leader.LeaderEpoch,
				})
			}
		}
	}
	return hints
}

func (f *flight) hintedNodes() []metadata.Node {
	nodes := make([]metadata.Node, len(f.resp.Brokers))
	for i, b := range f.resp.Brokers {
		nodes[i] = metadata.Node{ID: b.NodeID, Host: b.Host, Port: b.Port}
		if b.Rack != nil {
			nodes[i].Rack = *b.Rack
		}
	}
	return nodes
}

func (f *flight) outcome(s seat) attempt {
	switch {
	case f.err != nil:
		return attempt{err: f.err, notSent: errors.Is(f.err, conn.ErrNotSent)}
	case f.sender.p.cfg.Acks == AcksNone:
		return attempt{offset: -1}
	case s.reply == nil:
		return attempt{err: fmt.Errorf("%s: %w: the reply leaves out a partition", f.conn.Addr(), protocol.ErrMalformed)}
	case s.reply.ErrorCode == 0:
		return attempt{offset: s.reply.BaseOffset}
	}
	code := protocol.Error(s.reply.ErrorCode)
	err := fmt.Errorf("%s: %w", f.conn.Addr(), code)
	explanation := s.reply.ErrorMessage
	if blamed := s.reply.ErrorRecords; len(blamed) > 0 && blamed[0].ErrorMessage != nil {
		explanation = blamed[0].ErrorMessage
	}
	if explanation != nil && *explanation != "" {
		err = fmt.Errorf("%w: %.500q", err, *explanation)
	}
	return attempt{code: code, err: err}
}

func (p *Producer) land(s seat, a attempt, now time.Duration) {
	part := s.part
	switch reaction := part.land(s.batch, a); {
	case a.err == nil:
		part.lastErr, part.failures, part.lastAck = nil, 0, max(now, 1)
	case reaction == splitUp:
		p.split(s, a)
	case reaction == backOff && p.ctx.Err() == nil: // a connection closed on purpose is not the cause of anything
		part.lastErr, p.lastErr = a.err, a.err
		p.report.Retried(part.topic.name, a.err)
		if part.retryAt <= now { // the flights behind fail with the first, and count as one
			part.retryAt = now + retryDelay(part.failures)
			part.failures++
		}
	}
	if p.answerSettled(part); p.txn != nil {
		p.txn.landed(s, a, now)
	}
	if part.sender != nil && part.head != nil {
		part.sender.alarm.ringBy(part.retryAt) // the leader may have moved, and its sender be waiting for this
	}
}

// split cuts the records that the broker blamed out of a batch. If it blamed
// none in particular, the batch is halved until the one at fault stands alone.
func (p *Producer) split(s seat, a attempt) {
	b, part := s.batch, s.part
	blamed := map[int32]bool{}
	for _, record := range s.reply.ErrorRecords {
		if 0 <= record.RelativeOffset && record.RelativeOffset < b.count {
			blamed[record.RelativeOffset] = true
		}
	}
	pieces := b.split(func(i int32) bool {
		if len(blamed) == 0 {
			return i == b.count/2
		}
		return blamed[i] != blamed[i-1]
	})
	part.replace(b, pieces)
	first, size := int32(0), 0
	for _, piece := range pieces {
		piece.cohort.pending++
		p.charge(piece, cap(piece.buf)+piece.callbackCost())
		if blamed[first] {
			part.fail(piece, a.err)
		}
		first, size = first+piece.count, size+len(piece.buf)
	}
	if a.tooLarge() {
		part.topic.batchSize = min(part.topic.batchSize, size/2)
	}
	p.release(b)
	p.retire(b)
}
