package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// AnyEpoch in place of a leader epoch skips the check of it.
const AnyEpoch int32 = -1

// Partition is one node's replica of a partition.
type Partition struct {
	manager *Manager
	id      metadata.TopicPartition
	topicID [16]byte
	existed bool        // The node had this replica before it started.
	online  atomic.Bool // The replica is online while log is set and failure is not.

	// role is read-locked across each use of the log, so that none spans a change of leader or a truncation.
	role          sync.RWMutex
	state         controller.Partition
	config        log.Config
	log           *log.Log    // log is nil until it could be opened, and is replaced after a failure.
	failure       error       // failure says why log cannot be used: the replica is deleted, or its disk has failed.
	removed       bool        // The replica is deleted, so failure is final.
	leadership    *leadership // leadership is nil unless the node leads, and leading guards its fields.
	suspended     *leadership // suspended is the leadership that the node had when log failed, if any.
	matchesLeader atomic.Bool // A follower's log is known to be a prefix of its present leader's.

	startMoved atomic.Bool // The checkpoint may lack the log's start, which no leader is told until it has it.

	leading sync.Mutex

	commitWaiters, appendWaiters waiters
}

// TopicID tells this replica from one of a later topic with the same name.
func (p *Partition) TopicID() [16]byte { return p.topicID }

// Leader returns the partition's leader and its epoch, which may be newer than the node's view.
func (p *Partition) Leader() (node, epoch int32) {
	p.role.RLock()
	defer p.role.RUnlock()
	return p.state.Leader, p.state.LeaderEpoch
}

func (p *Partition) logStart() int64 {
	p.role.RLock()
	defer p.role.RUnlock()
	if !p.online.Load() {
		return -1
	}
	return p.log.StartOffset()
}

// update is the only writer of state and config, and so may read them unlocked.
func (p *Partition) update(state controller.Partition, config log.Config) error {
	newRole := state.LeaderEpoch != p.state.LeaderEpoch || state.Leader != p.state.Leader
	if !newRole && state.Version == p.state.Version && config == p.config && p.online.Load() {
		return nil
	}
	defer p.wake()
	p.role.Lock()
	defer p.role.Unlock()
	p.state, p.config = state, config
	if !p.online.Load() {
		err := p.open()
		if err != nil {
			p.follow() // The fetcher tries again, as no client will.
		}
		return err
	}
	p.log.SetConfig(config)
	if newRole {
		p.takeRole()
	} else if p.leadership != nil {
		p.updateLeadership()
	}
	return nil
}

// ensureOpen tries again for a log that could not be made, as on a full disk, or that has failed.
func (p *Partition) ensureOpen() error {
	if p.online.Load() {
		return nil
	}
	p.role.Lock()
	defer p.role.Unlock()
	return p.open()
}

func (p *Partition) open() error {
	if p.removed || p.online.Load() {
		return p.failure
	}
	openLog := p.manager.logs.Ensure
	if p.existed || p.log != nil {
		openLog = p.manager.logs.Reopen
	}
	opened, err := openLog(p.id, p.topicID, p.config)
	if err != nil {
		return err
	}
	p.log = opened
	p.failure = nil
	if l := p.suspended; l != nil && l.stored.LeaderEpoch == p.state.LeaderEpoch && p.state.Leader == p.manager.node {
		p.resume(l)
	} else {
		p.takeRole()
	}
	p.suspended = nil
	p.online.Store(true)
	return nil
}

// resume goes on with a leadership that a failure of the log interrupted. A new one would not
// know of the followers that the store may list by now, and could commit records without them.
func (p *Partition) resume(l *leadership) {
	p.leadership = l
	p.log.BeginEpoch(p.state.LeaderEpoch)
	now := time.Now()
	if l.proposing {
		l.lost(now)
	}
	p.updateLeadership()
	p.lead(func(l *leadership) { l.appended(p.log.EndOffset(), now) })
	p.manager.isrManager.urgent.Wake()
}

func (p *Partition) takeRole() {
	m := p.manager
	p.leadership = nil
	p.matchesLeader.Store(false)
	if p.state.Leader != m.node {
		p.follow()
		return
	}
	p.log.BeginEpoch(p.state.LeaderEpoch)
	end := p.log.EndOffset()
	p.leadership = &leadership{
		self: m.node, epochStart: end, maxLag: m.settings.MaxLag, eligible: m.isEligible,
		end: end, highWatermark: p.log.HighWatermark(),
	}
	p.updateLeadership()
}

func (p *Partition) follow() {
	if leader := p.state.Leader; leader != p.manager.node && leader != controller.NoNode {
		p.manager.follow(leader, p)
	}
}

func (p *Partition) updateLeadership() {
	now := time.Now()
	p.lead(func(l *leadership) {
		l.store(p.state, p.config.MinInSyncReplicas, now)
		if l.wantsReview(now) {
			p.manager.isrManager.urgent.Wake()
		}
	})
	if len(p.state.Replicas) > 1 {
		p.manager.isrManager.watchLag()
	}
}

// lead gives an event to the leadership, and publishes the high watermark that results. The caller holds role.
func (p *Partition) lead(event func(*leadership)) {
	p.leading.Lock()
	event(p.leadership)
	committed := p.leadership.highWatermark
	p.leading.Unlock()
	p.commit(committed)
}

// commit raises the high watermark. The caller holds role.
func (p *Partition) commit(offset int64) {
	if offset <= p.log.HighWatermark() {
		return
	}
	p.log.SetHighWatermark(offset)
	p.wake()
	if len(p.state.Replicas) > 1 { // A lone replica starts with all of its log committed.
		p.manager.saveWatermarksSoon()
	}
}

// remove stops the replica for good.
func (p *Partition) remove(reason error) {
	defer p.wake()
	p.role.Lock()
	defer p.role.Unlock()
	p.removed = true
	p.stop(reason)
}

// setOffline stops the replica until its log can be opened again. Word of a failure may come after that, and then means nothing.
func (p *Partition) setOffline(cause error) {
	defer p.wake()
	p.role.Lock()
	defer p.role.Unlock()
	if p.online.Load() && p.log.Err() != nil {
		p.suspended = p.leadership
		p.stop(cause)
	}
}

func (p *Partition) stop(reason error) {
	p.failure = reason
	p.leadership = nil
	p.online.Store(false)
}

// checkEpoch, like the checks below, must be called with role held.
func (p *Partition) checkEpoch(epoch int32) error {
	switch {
	case p.failure != nil:
		return p.failure
	case epoch != AnyEpoch && epoch < p.state.LeaderEpoch:
		return protocol.ErrFencedLeaderEpoch
	case epoch > p.state.LeaderEpoch:
		return protocol.ErrUnknownLeaderEpoch
	}
	return nil
}

func (p *Partition) checkLeader(epoch int32) error {
	err := p.checkEpoch(epoch)
	if err == nil && p.leadership == nil {
		return protocol.ErrNotLeaderOrFollower
	}
	return err
}

// checkWriter is checkLeader for writers, to whom any other epoch means a lost leadership.
func (p *Partition) checkWriter(epoch int32) error {
	if p.failure == nil && epoch != AnyEpoch && epoch != p.state.LeaderEpoch {
		return protocol.ErrNotLeaderOrFollower
	}
	return p.checkLeader(AnyEpoch)
}

// await waits until done reports true or fails.
func (p *Partition) await(ctx context.Context, done func() (bool, error)) error {
	if ok, err := done(); ok || err != nil {
		return err
	}
	waiter := NewWaiter()
	p.Watch(waiter)
	defer p.Unwatch(waiter)
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-waiter:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Watch wakes w, until Unwatch, when the high watermark, the log's start or the replica's role changes.
func (p *Partition) Watch(w Watcher) { p.commitWaiters.add(w) }

// WatchAppends is Watch for a follower, which also wakes when the log grows.
func (p *Partition) WatchAppends(w Watcher) { p.appendWaiters.add(w) }

// Unwatch undoes Watch and WatchAppends.
func (p *Partition) Unwatch(w Watcher) {
	p.commitWaiters.remove(w)
	p.appendWaiters.remove(w)
}

func (p *Partition) wake() {
	p.appendWaiters.wake()
	p.commitWaiters.wake()
}

func (p *Partition) review(now time.Time) (result *proposed, again time.Time) {
	p.role.RLock()
	defer p.role.RUnlock()
	if p.leadership == nil || len(p.state.Replicas) == 1 {
		return nil, again
	}
	var next *proposal
	p.lead(func(l *leadership) { next, again = l.review(now) })
	if next == nil {
		return nil, again
	}
	return &proposed{p, p.leadership, p.state.ISR, controller.ISRChange{
		Topic: p.id.Topic, TopicID: p.topicID, Index: p.id.Partition,
		LeaderEpoch: p.state.LeaderEpoch, Version: p.state.Version, ISR: next.isr, Joining: next.joining,
	}}, again
}
