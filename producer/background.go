package producer

import (
	"context"
	"fmt"
	"time"

	"github.com/ottla/ottla/internal/telemetry"
)

const (
	tidyInterval  = time.Minute
	topicIdleTime = 5 * time.Minute
	// Deadlines are checked at most this often, since each check visits every partition.
	deadlineGrain = 5 * time.Millisecond
	// Trouble is logged once it has lasted warnAfter, and then once every warnEvery.
	warnAfter = 3 * time.Second
	warnEvery = time.Minute
)

// runSteward does what no call and no reply triggers: it follows metadata, fails
// records at their deadline, forgets what is idle, and at the end winds up.
func (p *Producer) runSteward() {
	var nextTidy time.Duration
	for p.ctx.Err() == nil {
		changed := p.client.Changed()
		p.mu.Lock()
		now := p.clock.now()
		p.followMetadata()
		wakeAt := p.expire(now)
		if now >= nextTidy {
			p.tidy(now)
			nextTidy = now + tidyInterval
		}
		if len(p.topics) > 0 {
			wakeAt = min(wakeAt, nextTidy)
		}
		warning, nextWarning := p.lastingTrouble(now)
		wakeAt = min(wakeAt, nextWarning)
		p.steward.at = wakeAt
		p.mu.Unlock()

		if warning != nil {
			p.client.Faults().Warn("records cannot be delivered to Kafka; still trying", telemetry.Subject{}, "topic", warning.Topic, "error", warning.Err)
		}
		p.steward.sleep(p.ctx, max(wakeAt-now, deadlineGrain), changed)
	}
	p.windUp()
}

func (p *Producer) followMetadata() {
	p.follow(p.client.Cluster())
	if p.fatal = p.client.Err(); p.fatal != nil {
		p.announceRoom()
	}
	for part := range p.queuedPartitions() {
		switch {
		case p.fatal != nil:
			p.failQueued(part, never, p.fatal)
		case part.topic.refused: // followTopic has had to leave a batch that was being written
			p.failQueued(part, never, part.topic.err)
		case part.sender == nil:
			// A topic's first wait for metadata is no failure.
			if t := part.topic; t.err != nil || len(t.partitions) > 0 || p.client.LastRefreshErr() != nil {
				p.lastErr = p.whyWaiting(part)
			}
			p.askForLeader(part)
		}
	}
}

// expire fails the batches whose time is up, and returns the next deadline.
func (p *Producer) expire(now time.Duration) (next time.Duration) {
	next = never
	timeout := p.cfg.DeliveryTimeout
	for part := range p.queuedPartitions() {
		if part.head.created+timeout <= now {
			p.abandonQueued(part, now-timeout, fmt.Errorf("%w after %v", ErrDeliveryTimeout, timeout))
		}
		if part.head != nil {
			next = min(next, part.head.created+timeout)
		}
	}
	return next
}

// lastingTrouble returns the warning to log now, if there is one, and when to look again.
func (p *Producer) lastingTrouble(now time.Duration) (warning *Error, next time.Duration) {
	next = never
	for part := range p.queuedPartitions() {
		if next = min(next, p.warningTime(part)); next <= now {
			p.quietTill = now + warnEvery
			return part.failure(p.whyWaiting(part), false), p.quietTill
		}
	}
	return nil, next
}

func (p *Producer) warningTime(part *partition) time.Duration {
	if part.head == nil || !part.inTrouble() {
		return never
	}
	return max(part.head.created+warnAfter, p.quietTill)
}

// tidy forgets idle topics, departed nodes and spare buffers.
func (p *Producer) tidy(now time.Duration) {
	busy := false
	for _, t := range p.topics {
		busy = busy || now-t.lastUsed < tidyInterval
		if now-t.lastUsed >= topicIdleTime && t.isEmpty() && !p.txn.needs(t) {
			p.dropTopic(t, now)
		}
	}
	if !busy {
		p.memory.shed(0)
		p.scratch = scratch{}
	}
	for id, s := range p.senders {
		if _, live := p.cluster.Node(id); !live && len(s.idle) == maxInFlight {
			s.stop()
			delete(p.senders, id)
		}
	}
}

func (t *topic) isEmpty() bool {
	for _, part := range t.created {
		if part.head != nil || part.inFlight > 0 {
			return false
		}
	}
	return t.waiting.head == nil
}

func (p *Producer) dropTopic(t *topic, now time.Duration) {
	// Its sequences start from 0 if it comes back, which takes an epoch that it has not used.
	for _, part := range t.created {
		if used := part.upcoming.identity; used.id == p.identity.id && used.epoch >= p.identity.epoch {
			p.identity = used.bumped()
		}
	}
	delete(p.topics, t.name)
	p.lastTopic = nil
	p.client.Metadata().Release(time.Now().Add(t.lastUsed-now), t.name)
}

func (p *Producer) windUp() {
	p.mu.Lock()
	p.closing = true // from here on no sender starts
	p.announceRoom()
	p.mu.Unlock()
	p.pool.Close()
	p.sending.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	for part := range p.queuedPartitions() {
		p.abandonQueued(part, never, context.Cause(p.ctx))
	}
	for _, t := range p.topics {
		p.dropTopic(t, p.clock.now())
	}
	p.memory.shed(0)
	close(p.answers.dueAdded)
}
