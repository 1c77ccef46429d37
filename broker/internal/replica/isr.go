package replica

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
)

// maxISRChanges bounds one write to the store.
const maxISRChanges = 500

// keeper reviews the ISRs of the partitions that the node leads, and has their
// changes stored. It sleeps for as long as no follower is behind.
type keeper struct {
	manager *Manager
	urgent  Waiter      // a follower may join, or the live nodes have changed
	behind  Waiter      // a follower may have fallen behind
	timing  atomic.Bool // a review is due within the longest lag, so behind needs no waking
}

// watchLag makes sure of a review by the time that a follower which falls behind now has to leave.
func (k *keeper) watchLag() {
	if !k.timing.Load() && !k.timing.Swap(true) {
		k.behind.Wake()
	}
}

func (k *keeper) run(ctx context.Context) {
	maxLag := k.manager.settings.MaxLag
	var due <-chan time.Time
	for {
		select {
		case <-k.behind:
			if due == nil {
				due = time.After(maxLag)
			}
			continue
		case <-k.urgent:
		case <-due:
		case <-ctx.Done():
			return
		}
		k.timing.Store(false)
		due = nil
		if again := k.review(ctx); !again.IsZero() {
			k.timing.Store(true)
			due = time.After(min(max(time.Until(again), min(maxLag/10, proposalPause)), maxLag))
		}
	}
}

// proposed is a proposal on its way to the store.
type proposed struct {
	partition  *Partition
	leadership *leadership
	was        []int32
	change     controller.ISRChange
}

func (k *keeper) review(ctx context.Context) (again time.Time) {
	var proposals []proposed
	now := time.Now()
	for _, p := range k.manager.all() {
		proposal, next := p.review(now)
		again = earlier(again, next)
		if proposal != nil {
			proposals = append(proposals, *proposal)
		}
	}
	for batch := range slices.Chunk(proposals, maxISRChanges) {
		k.submit(ctx, batch)
		again = earlier(again, time.Now().Add(proposalPause))
	}
	return again
}

func (k *keeper) submit(ctx context.Context, batch []proposed) {
	m := k.manager
	changes := make([]controller.ISRChange, len(batch))
	for i, p := range batch {
		changes[i] = p.change
	}
	refusals, err := m.cluster.AlterISR(ctx, changes)
	if err != nil && ctx.Err() == nil && m.warnings.Allow() {
		m.logger.Warn("could not store changes to in-sync replicas; trying again", "partitions", len(changes), "error", err)
	}
	for i, p := range batch {
		switch {
		case err != nil:
			p.settle((*leadership).lost)
		case refusals[i] != nil:
			p.settle((*leadership).refused)
		default:
			m.logger.Info("in-sync replicas changed", "topic", p.change.Topic, "partition", p.change.Index, "from", p.was, "to", p.change.ISR)
		}
	}
}

// settle reports a proposal's failure, unless a newer state has made that moot.
func (pr proposed) settle(outcome func(*leadership, time.Time)) {
	p := pr.partition
	p.role.RLock()
	defer p.role.RUnlock()
	if p.leadership == pr.leadership && p.state.Version == pr.change.Version {
		p.lead(func(l *leadership) { outcome(l, time.Now()) })
	}
}
