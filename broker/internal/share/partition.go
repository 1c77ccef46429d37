package share

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

// phase is where a partition is in its life, which goes only forwards.
type phase uint8

const (
	loading phase = iota
	serving
	closed
)

// partition is a share-partition: one group's progress in one partition, for one term of leadership.
// A goroutine of its own, in store.go, loads it and then stores it after each change.
type partition struct {
	manager *Manager
	group   *group
	key     Key
	topic   string
	log     *replica.Partition
	epoch   int32 // This is the leader epoch.
	// firstEnd is where the log ended at the first fetch, or -1 if a new leader did not know. That
	// fetch may be answered before the partition has loaded, and what is written next must not be passed over.
	firstEnd int64

	stop    context.CancelFunc
	pending replica.Waiter // It wakes the goroutine.

	mu      sync.Mutex
	phase   phase
	failure error // It says why the partition is closed.
	window  window
	targets []*target
	// version counts the changes that must be stored, and stored is the last that has been.
	version, stored int64
	progress        chan struct{} // Unless nil, it is closed when stored or phase next changes.
	awaited         int64         // Some target is given nothing until this version is stored.
	starved         bool          // A fetch has found the window full.
	expiry          *time.Timer
	due             time.Time // It is when expiry fires, or zero.
}

// errReplaced closes a partition whose stored state is no longer the one that it loaded.
var errReplaced = fmt.Errorf("the state of the share-partition was reset, or another leader has it: %w", protocol.ErrNotLeaderOrFollower)

// isLed reports whether the term of leadership goes on.
func (p *partition) isLed() bool {
	node, epoch := p.log.Leader()
	return node == p.manager.NodeID && epoch == p.epoch && p.manager.TopicName(p.key.Topic) != ""
}

// attach has a target woken when records become available. An operator may have reset the group while
// a dead member's session kept the partition loaded, so a new target first waits for a write to succeed.
func (p *partition) attach(t *target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = append(p.targets, t)
	t.awaits = 0
	if p.phase == serving {
		p.version++
		p.pending.Wake()
		p.awaited, t.awaits = p.version, p.version
	}
}

func (p *partition) detach(t *target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = slices.DeleteFunc(p.targets, func(other *target) bool { return other == t })
}

func (p *partition) wakeTargets() {
	for _, t := range p.targets {
		t.Wake()
	}
}

// acquire gives a target's member a turn. It reports whether another turn may find more at once.
func (p *partition) acquire(t *target, settings *coordinator.ShareSettings, b *budget, result *Result) (more bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != serving || p.stored < t.awaits {
		return false, p.failure
	}
	if t.session.ended.Load() { // Its records have been released, or are about to be.
		return false, nil
	}
	start := p.window.start
	a := acquisition{
		window: &p.window, log: p.log, epoch: p.epoch, settings: settings, budget: b, result: result,
		member: t.session.member, expires: time.Now().Add(settings.LockDuration),
	}
	err = a.run()
	p.conclude(start)
	p.starved = p.starved || a.outcome == windowFull
	if len(result.Acquired) > 0 {
		return true, nil // An error will come up again, and must not lose what was acquired.
	}
	return a.outcome == cutShort || a.outcome == windowFull && p.window.start > start, err
}

// acknowledge applies all of a member's acknowledgements or none. It returns the version
// that must be stored before the member is told, or 0 if they only renew locks.
func (p *partition) acknowledge(s *session, acks []Acknowledgement, isRenewAck bool, settings *coordinator.ShareSettings) (version int64, err error) {
	renews, finishes, err := checkAcknowledgements(acks, isRenewAck)
	if err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.phase == closed:
		return 0, p.failure
	case p.phase == loading:
		return 0, fmt.Errorf("the partition has a new leader, and no locks yet: %w", protocol.ErrInvalidRecordState)
	case renews && !settings.MayRenew:
		return 0, fmt.Errorf("the group's share.renew.acknowledge.enable is false: %w", protocol.ErrInvalidRecordState)
	}
	if err := p.window.checkHeld(s.member, acks, s.mayRepeat.Load()); err != nil {
		return 0, err
	}
	start := p.window.start
	p.window.acknowledge(s.member, acks, settings.DeliveryLimit, time.Now().Add(settings.LockDuration))
	p.conclude(start)
	if !finishes {
		return 0, nil
	}
	return p.version, nil // A repeat changes nothing, but the first one may not be stored yet.
}

// releaseAll releases what a member holds, and returns the version that has that, or 0 if it held nothing.
func (p *partition) releaseAll(member string, deliveryLimit int) (version int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != serving {
		return 0
	}
	p.window.releaseIf(deliveryLimit, func(s *span) bool { return s.holder == member })
	if !p.window.unstored {
		return 0
	}
	p.conclude(p.window.start)
	return p.version
}

func (p *partition) expire() {
	limit := p.manager.Settings(p.group.id).DeliveryLimit
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != serving {
		return
	}
	now := time.Now()
	p.due = time.Time{}
	p.window.releaseIf(limit, func(s *span) bool { return !s.expires.After(now) })
	p.conclude(p.window.start)
}

// conclude acts on the changes to the window, which began at start before them. The caller holds mu.
func (p *partition) conclude(start int64) {
	due := p.window.settle()
	if !due.IsZero() && (p.due.IsZero() || due.Before(p.due)) {
		p.due = due
		if p.expiry == nil {
			p.expiry = time.AfterFunc(time.Until(due), p.expire)
		} else {
			p.expiry.Reset(time.Until(due))
		}
	}
	changed := p.window.changes
	p.window.changes = changes{}
	if changed.unstored {
		p.version++
		p.pending.Wake()
	}
	if changed.freed || p.starved && p.window.start != start {
		p.starved = false
		p.wakeTargets()
	}
	if changed.spent > 0 && p.manager.drops.Allow() {
		p.manager.Logger.Warn("a share group dropped records that reached share.delivery.count.limit",
			"group", p.group.id, "topic", p.topic, "partition", p.key.Partition, "records", changed.spent)
	}
	if changed.deletedBefore > 0 && p.manager.deletions.Allow() {
		p.manager.Logger.Warn("the log has deleted records that a share group had not finished",
			"group", p.group.id, "topic", p.topic, "partition", p.key.Partition, "before", changed.deletedBefore)
	}
}

// awaitStored returns once a version is replicated.
func (p *partition) awaitStored(ctx context.Context, version int64) error {
	for {
		p.mu.Lock()
		stored, failure := p.stored, p.failure
		if stored < version && p.progress == nil {
			p.progress = make(chan struct{})
		}
		progress := p.progress
		p.mu.Unlock()
		if stored >= version {
			return nil
		} else if failure != nil {
			return failure
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return fmt.Errorf("the acknowledgement could not be stored in time, and may yet be: %w", protocol.ErrCoordinatorNotAvailable)
		}
	}
}

// announce ends the waits of awaitStored, so that they look again. The caller holds mu.
func (p *partition) announce() {
	if p.progress != nil {
		close(p.progress)
		p.progress = nil
	}
}

// close ends the partition, and with it every lock. The caller has taken it out of its group.
func (p *partition) close(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase == closed {
		return
	}
	p.phase, p.failure = closed, cause
	p.stop()
	if p.expiry != nil {
		p.expiry.Stop()
	}
	p.announce()
	p.wakeTargets()
}

// isSuperseded reports whether an error from acquire is best met by loading the partition again.
func isSuperseded(err error) bool {
	return errors.Is(err, errReplaced) || errors.Is(err, errTermEnded)
}
