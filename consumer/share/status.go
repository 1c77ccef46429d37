package share

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
)

// troubleGrace is how long a partition may be unreadable before the consumer is not ready. It covers an ordinary change of leader.
const troubleGrace = 5 * time.Second

var (
	errIdle       = errors.New("share: Run is not in progress")
	errDraining   = errors.New("share: Run is stopping")
	errUnassigned = errors.New("share: waiting for the group to assign partitions")
	errUnfetched  = errors.New("waiting for its first fetch")
)

// Status describes the consumer, without I/O and without waiting for handlers.
//
// A partition's Position is its oldest record that this member has not finished, or -1. Its End,
// Lag and Committed are -1, as brokers do not tell a member those: package admin has the group's lag.
func (c *Consumer) Status() consumer.Status {
	c.mu.Lock()
	r := c.runner
	c.mu.Unlock()
	switch {
	case r != nil:
		return r.status()
	case c.closing.Err() != nil:
		return consumer.Status{Reason: errClosed, Group: group.Status{State: group.Stopped, Generation: -1}}
	}
	return consumer.Status{Reason: errIdle, Group: group.Status{Generation: -1}}
}

func (r *runner) status() consumer.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := consumer.Status{Group: r.member.current().Status}
	held := map[partitionID][]*acquisition{}
	for a := range r.acquisitions {
		held[a.partition.id] = append(held[a.partition.id], a)
	}
	var worst, starting error
	full := r.demand().free <= 0 // A member that is full takes records from no further partition.
	for id, p := range r.partitions {
		described, serious := r.partitionStatus(p, held[id])
		status.Partitions = append(status.Partitions, described)
		if serious {
			worst = described.Err
		}
		if p.assigned && !p.fetched && (!full || p.losesJobs()) {
			starting = &consumer.Error{TopicPartition: p.TopicPartition, Offset: -1, Err: core.WithCause(errUnfetched, p.trouble)}
		}
	}
	slices.SortFunc(status.Partitions, func(a, b consumer.PartitionStatus) int {
		return core.ComparePartitions(a.TopicPartition, b.TopicPartition)
	})
	switch g := status.Group; {
	case r.stopped:
		worst = errDraining
	case g.State != group.Stable:
		starting = core.WithCause(fmt.Errorf("share: not yet a member of group %q", r.cfg.Group), g.LastErr)
	case len(status.Partitions) == 0 || r.unnamed:
		starting = errUnassigned
	}
	_, topicErr := r.setup.TopicProblem(r.client.Cluster())
	status.Reason = cmp.Or(worst, r.worker.Problem(), topicErr, starting)
	status.Ready = status.Reason == nil
	return status
}

// partitionStatus also reports whether the partition's error makes the consumer not ready.
func (r *runner) partitionStatus(p *partition, held []*acquisition) (_ consumer.PartitionStatus, serious bool) {
	status := consumer.PartitionStatus{TopicPartition: p.TopicPartition, Position: -1, End: -1, Lag: -1, Committed: -1}
	if p.trouble != nil {
		status.Err = &consumer.Error{TopicPartition: p.TopicPartition, Offset: -1, Err: p.trouble}
		serious = time.Since(p.troubleSince) >= min(troubleGrace, r.cfg.StuckAfter)
	}
	for _, a := range held {
		if a.work == nil {
			continue
		}
		var pending handlers.Pending
		r.engine.Do(func(*handlers.Scheduler) { pending = a.work.Pending() })
		if pending.Offset >= 0 && (status.Position < 0 || pending.Offset < status.Position) {
			status.Position, status.PendingSince = pending.Offset, pending.Since
		}
		switch problem := r.setup.WorkProblem(p.TopicPartition, &pending); {
		case problem != nil && a.keeps() && pending.Failure.Tries > 0:
			status.Err, serious = fmt.Errorf("%w; %w, so it is retried until it succeeds", problem, ErrLastDelivery), true
		case errors.Is(problem, consumer.ErrStuck):
			status.Err, serious = problem, true
		default:
			status.Err = cmp.Or(status.Err, problem)
		}
	}
	return status, serious
}
