package producer

import (
	"context"
	"fmt"
	"time"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
)

const (
	cleanupInterval = time.Minute
	topicIdleTime   = 5 * time.Minute
	// Deadlines are checked at most this often, since each check visits every partition.
	deadlineGrain = 5 * time.Millisecond
	// Trouble is logged once it has lasted warnAfter, and then once every warnEvery.
	warnAfter = 3 * time.Second
	warnEvery = time.Minute

	maxUnloggedLosses = 1000
)

// backgroundLoop does what no call and no response triggers. It follows metadata, fails
// records at their deadline, logs, forgets what is idle, and at the end shuts down.
// The producer's lock guards it.
type backgroundLoop struct {
	p           *Producer
	alarm       alarm
	nextCleanup time.Duration
	quietUntil  time.Duration // No warning of lasting trouble is logged before this.

	suspectedLosses int
	unloggedLosses  []*Error
}

func (l *backgroundLoop) run() {
	p := l.p
	for p.ctx.Err() == nil {
		changed := p.client.Changed()
		p.mu.Lock()
		now := p.clock.now()
		l.followMetadata()
		nextDeadline := l.expire(now)
		nextCleanup := l.cleanUp(now)
		trouble, nextWarning := l.lastingTrouble(now)
		wakeAt := min(nextDeadline, nextCleanup, nextWarning)
		l.alarm.at = wakeAt
		p.mu.Unlock()

		if trouble != nil {
			p.client.Faults().Warn("records cannot be delivered to Kafka; still trying", telemetry.Subject{}, "topic", trouble.Topic, "error", trouble.Err)
		}
		l.logLosses()
		l.alarm.sleep(p.ctx, max(wakeAt-now, deadlineGrain), changed)
	}
	l.shutDown()
	l.logLosses()
}

// reportLoss counts a suspected loss, and leaves it for the loop to log, as a logger must not be called under the lock.
func (l *backgroundLoop) reportLoss(loss *Error) {
	l.suspectedLosses++
	if len(l.unloggedLosses) < maxUnloggedLosses {
		l.unloggedLosses = append(l.unloggedLosses, loss)
	}
	l.alarm.ringBy(0)
}

func (l *backgroundLoop) logLosses() {
	l.p.mu.Lock()
	losses := l.unloggedLosses
	l.unloggedLosses = nil
	l.p.mu.Unlock()
	for _, loss := range losses {
		l.p.client.Logger().Error("Kafka may have lost acknowledged records", "topic", loss.Topic, "partition", loss.Partition, "error", loss.Err)
	}
}

// watch has the loop wake in time for a record of b that was taken at created, or never.
func (l *backgroundLoop) watch(b backlog, created time.Duration) {
	if created != never {
		l.alarm.ringBy(min(created+l.p.cfg.DeliveryTimeout, l.warningTime(b)))
	}
}

func (l *backgroundLoop) followMetadata() {
	p := l.p
	p.follow(p.client.Cluster())
	p.fatal = p.client.Err()
	if p.fatal != nil {
		p.budget.waiting.wakeAll()
	}
	for b := range p.backlogs() {
		switch t, part := b.location(); {
		case p.fatal != nil:
			b.failOlder(never, p.fatal)
		case t.refused: // The topic's update has had to leave a batch whose buffer was in use.
			b.failOlder(never, t.err)
		case part == nil || part.sender == nil:
			if !t.awaitsFirstMetadata() {
				p.lastErr = b.whyWaiting()
				p.budget.waiting.wakeAll() // A guess at the pace may no longer hold them.
			}
			t.askForLeaders()
		}
	}
}

// expire fails the records whose time is up, and returns the next deadline.
func (l *backgroundLoop) expire(now time.Duration) (next time.Duration) {
	next = never
	timeout := l.p.cfg.DeliveryTimeout
	for b := range l.p.backlogs() {
		if b.oldest() <= now-timeout {
			b.failOlder(now-timeout, core.WithCause(fmt.Errorf("%w after %v", ErrDeliveryTimeout, timeout), b.whyWaiting()))
		}
		if oldest := b.oldest(); oldest != never {
			next = min(next, oldest+timeout)
		}
	}
	return next
}

// lastingTrouble returns the warning to log now, if there is one, and when to look again.
func (l *backgroundLoop) lastingTrouble(now time.Duration) (warning *Error, next time.Duration) {
	next = never
	for b := range l.p.backlogs() {
		next = min(next, l.warningTime(b))
		if next <= now {
			l.quietUntil = now + warnEvery
			return errorIn(b, b.whyWaiting(), false), l.quietUntil
		}
	}
	return nil, next
}

// warningTime is for a backlog that has records.
func (l *backgroundLoop) warningTime(b backlog) time.Duration {
	if !b.isFailing() {
		return never
	}
	return max(b.oldest()+warnAfter, l.quietUntil)
}

// cleanUp forgets idle topics, departed nodes and spare buffers, if it is time to, and returns when to do so again.
func (l *backgroundLoop) cleanUp(now time.Duration) (next time.Duration) {
	if now >= l.nextCleanup {
		l.forgetIdle(now)
		l.nextCleanup = now + cleanupInterval
	}
	if len(l.p.topics) == 0 {
		return never
	}
	return l.nextCleanup
}

func (l *backgroundLoop) forgetIdle(now time.Duration) {
	p := l.p
	busy := false
	for _, t := range p.topics {
		busy = busy || now-t.lastUsed < cleanupInterval
		if now-t.lastUsed < topicIdleTime || !t.isEmpty() {
			continue
		}
		if forgotten := p.sequencer.forget(t); forgotten {
			p.dropTopic(t, now)
		}
	}
	if !busy {
		p.buffers.shrink(0)
		p.partitioner.freeMemory()
	}
	for id, s := range p.senders {
		if _, live := p.cluster.Node(id); !live && s.inFlight == 0 {
			p.dropSender(s)
		}
	}
}

// shutDown closes the connections, and then fails whatever has no answer.
func (l *backgroundLoop) shutDown() {
	p := l.p
	p.mu.Lock()
	p.closing = true
	p.budget.waiting.wakeAll()
	p.mu.Unlock()
	p.pool.Close()
	p.workers.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	for b := range p.backlogs() {
		b.failOlder(never, core.WithCause(context.Cause(p.ctx), b.whyWaiting()))
	}
	for _, t := range p.topics {
		p.dropTopic(t, p.clock.now())
	}
	p.buffers.shrink(0)
	p.notifier.stop()
}
