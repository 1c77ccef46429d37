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

// isrManager reviews the ISRs of the partitions that the node leads, and has their
// changes stored. It sleeps for as long as no follower is behind.
type isrManager struct {
	manager *Manager
	urgent  Waiter      // urgent is woken when a follower may join, or the live nodes change.
	behind  Waiter      // behind is woken when a follower may have fallen behind.
	timing  atomic.Bool // A review is due within the longest lag, so behind needs no waking.
}

// watchLag makes sure of a review by the time that a follower which falls behind now has to leave.
func (im *isrManager) watchLag() {
	if !im.timing.Load() && !im.timing.Swap(true) {
		im.behind.Wake()
	}
}

func (im *isrManager) run(ctx context.Context) {
	maxLag := im.manager.settings.MaxLag
	var due <-chan time.Time
	for {
		select {
		case <-im.behind:
			if due == nil {
				due = time.After(maxLag)
			}
			continue
		case <-im.urgent:
		case <-due:
		case <-ctx.Done():
			return
		}
		im.timing.Store(false)
		due = nil
		if again := im.review(ctx); !again.IsZero() {
			im.timing.Store(true)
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

func (im *isrManager) review(ctx context.Context) (again time.Time) {
	var proposals []proposed
	now := time.Now()
	for _, p := range im.manager.all() {
		proposal, next := p.review(now)
		again = earlier(again, next)
		if proposal != nil {
			proposals = append(proposals, *proposal)
		}
	}
	for batch := range slices.Chunk(proposals, maxISRChanges) {
		im.submit(ctx, batch)
		again = earlier(again, time.Now().Add(proposalPause))
	}
	return again
}

func (im *isrManager) submit(ctx context.Context, batch []proposed) {
	m := im.manager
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
			p.reportFailure((*leadership).lost)
		case refusals[i] != nil:
			p.reportFailure((*leadership).refused)
		default:
			m.logger.Info("in-sync replicas changed", "topic", p.change.Topic, "partition", p.change.Index, "from", p.was, "to", p.change.ISR)
		}
	}
}

// reportFailure reports a proposal's failure, unless a newer state has made that moot.
func (pr proposed) reportFailure(outcome func(*leadership, time.Time)) {
	p := pr.partition
	p.role.RLock()
	defer p.role.RUnlock()
	if p.leadership == pr.leadership && p.state.Version == pr.change.Version {
		p.lead(func(l *leadership) { outcome(l, time.Now()) })
	}
}
