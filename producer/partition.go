package producer

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/ottla/ottla/protocol"
)

// partition is a queue, and where its batches go.
type partition struct {
	queue
	topic       *topic
	number      int32   // -1 for the topic's waiting room
	sender      *sender // nil while there is no leader
	leaderEpoch int32

	bytes    int  // the memory of its batches
	stuck    bool // whether bytes counts towards memory.stuck
	lastSize int  // of its last batch, as a guess for the next

	lastErr  error // of the last attempt, while batches are queued
	failures int
	retryAt  time.Duration
	lastAck  time.Duration
}

func (part *partition) isWaitingRoom() bool { return part.number < 0 }

func (part *partition) inTrouble() bool {
	return part.sender == nil || part.lastErr != nil || part.sender.lastErr != nil
}

func (part *partition) failure(err error, maybeWritten bool) *Error {
	return &Error{Topic: part.topic.name, Partition: part.number, Err: err, maybeWritten: maybeWritten}
}

// charge changes the memory that a batch holds, in every account that includes it.
func (p *Producer) charge(b *batch, bytes int) {
	part := b.part
	b.charged += bytes
	part.bytes += bytes
	p.memory.used += bytes
	if part.stuck {
		p.memory.stuck += bytes
	}
	if part.sender != nil {
		part.sender.bytes += bytes
	}
}

// reassess must follow any change to what inTrouble reads.
func (p *Producer) reassess(part *partition) {
	if part.stuck == part.inTrouble() {
		return
	}
	if part.stuck = !part.stuck; part.stuck {
		p.memory.stuck += part.bytes
		part.topic.unstick(part)
		p.steward.ringBy(p.warningTime(part))
	} else {
		p.memory.stuck -= part.bytes
		p.announceRoom()
	}
}

// setLeader moves a partition to the sender of its leader, or to none.
func (p *Producer) setLeader(part *partition, to *sender, epoch int32) {
	if to == part.sender && epoch == part.leaderEpoch {
		return
	}
	if from := part.sender; from != nil {
		from.bytes -= part.bytes
		delete(from.queued, part)
	}
	part.sender, part.leaderEpoch, part.confirmed, part.retryAt = to, epoch, false, 0
	if to != nil {
		to.bytes += part.bytes
		if part.head != nil {
			to.queued[part] = struct{}{}
			to.alarm.ringBy(0)
		}
	}
	p.reassess(part)
}

// whyWaiting returns the last real reason that a partition's records have no answer.
func (p *Producer) whyWaiting(part *partition) error {
	s := part.sender
	switch {
	case s != nil && s.lastErr != nil:
		return s.lastErr
	case s != nil && part.lastErr != nil:
		return part.lastErr
	case s != nil:
		return fmt.Errorf("no answer yet from node %d at %s", s.node.ID, s.node.Addr())
	case part.topic.err != nil:
		return cmp.Or(p.client.LastRefreshErr(), part.topic.err)
	case len(part.topic.partitions) == 0:
		return p.client.RefreshTrouble()
	}
	return cmp.Or(p.client.LastRefreshErr(), error(protocol.ErrLeaderNotAvailable))
}

// queuedPartitions yields every partition and waiting room that has batches.
func (p *Producer) queuedPartitions() iter.Seq[*partition] {
	return func(yield func(*partition) bool) {
		for _, t := range p.topics {
			for _, part := range t.created {
				if part.head != nil && !yield(part) {
					return
				}
			}
			if t.waiting.head != nil && !yield(t.waiting) {
				return
			}
		}
	}
}

func (p *Producer) oldest() (oldest *partition) {
	for part := range p.queuedPartitions() {
		if oldest == nil || part.head.created < oldest.head.created {
			oldest = part
		}
	}
	return oldest
}
