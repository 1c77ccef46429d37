package consumer

// Config.Stop and WaitCaughtUp both fix an offset for every partition that is
// subscribed to, whoever holds it, and then wait for the held ones to get there.

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

// lookEvery spaces the looks at whether the ends have been reached.
var lookEvery = backoff.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}

// bounds finds where reading ends, and whether it has got there.
type bounds struct {
	*Consumer
	findingStops sync.Once
	// endedAtStop is the last answer of atStop. It outlasts the partitions, which a Run gives up as it ends.
	endedAtStop atomic.Bool
	// searches counts the searches for ends, and followed is the count when the reader last brought
	// the member's subscription up to date. While they differ, the group may not know of a topic in a goal.
	searches, followed atomic.Uint64

	// Consumer.mu guards these.
	stops   ends  // where Config.Stop lies, or nil until that is known
	stopErr error // why it is not known yet
}

// ends is the offset at which each partition counts as read. One that is created later has 0.
type ends map[metadata.TopicPartition]int64

// findEnds returns where a position lies in every partition of the subscription, retry topics apart.
func (c *bounds) findEnds(ctx context.Context, at Position) (ends, error) {
	partitions, err := c.subscribedPartitions(ctx)
	if err != nil {
		return nil, err
	}
	c.searches.Add(1)
	c.wakeReader()
	found := make(ends, len(partitions))
	if !at.target.ByTime {
		for _, tp := range partitions {
			found[tp] = at.target.Position.Offset
		}
		return found, nil
	}
	a := admin.New((*ottla.Client)(c.client))
	defer a.Close()
	ranges, err := a.Offsets(ctx, partitions...)
	if err != nil {
		return nil, err
	}
	for tp, held := range ranges {
		found[tp] = held.Stable
		if c.cfg.ReadUncommitted {
			found[tp] = held.End
		}
		if back := at.target.Back; back > 0 {
			found[tp] = max(found[tp]-back, held.Start)
		}
	}
	if at.countsFromEnd() {
		return found, nil
	}
	moment := time.UnixMilli(at.target.Millis)
	if at.target.Age > 0 {
		moment = time.Now().Add(-at.target.Age)
	}
	dated, err := a.OffsetsAt(ctx, moment, partitions...)
	if err != nil {
		return nil, err
	}
	for tp, offset := range dated {
		found[tp] = min(found[tp], offset)
	}
	return found, nil
}

func (c *bounds) subscribedPartitions(ctx context.Context) (partitions []metadata.TopicPartition, err error) {
	c.mu.Lock()
	s := c.subscription
	c.mu.Unlock()
	if s.byHand != nil {
		return slices.Collect(maps.Keys(s.byHand)), nil
	}
	lease := c.client.NewLease()
	defer lease.Close()
	lease.SetAllTopics(s.pattern.IsSet())
	cluster, err := c.client.Refresh(ctx, s.topics...)
	if err != nil {
		return nil, err
	}
	topics := s.resolve(cluster)
	if s.onBroker {
		c.await(s, topics)
	}
	for _, topic := range topics {
		if slices.Contains(c.cfg.retryTopics(), topic) {
			continue
		}
		if err := cluster.TopicErr(topic); err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
		for partition := range cluster.PartitionCount(topic) {
			partitions = append(partitions, metadata.TopicPartition{Topic: topic, Partition: partition})
		}
	}
	return partitions, nil
}

// await has the member name topics that its pattern matches, unless the subscription has been replaced.
func (c *bounds) await(s *subscription, topics []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscription == s {
		next := *s
		next.awaited = topics
		c.subscription = &next
		c.wakeReader()
	}
}

// reached reports whether the consumer has its share of the partitions, and has handled each of them up to its end.
func (c *bounds) reached(goal ends) bool {
	held, covered := c.held(), 0
	for _, t := range held {
		end, ok := goal[t.TopicPartition]
		if !ok {
			continue
		}
		covered++
		c.mu.Lock()
		lent, shortened := t.lent, t.shortened
		c.mu.Unlock()
		status, _ := c.partitionStatus(t)
		if shortened && status.End >= 0 {
			end = min(end, status.End)
		}
		if status.Position < end || status.Position < 0 || t.Lost() || lent != nil && lent.first.Offset() < end {
			return false
		}
	}
	return covered == len(goal) || c.hasItsShare(len(held))
}

// hasItsShare reports that no partition is on its way to this member. A group takes several
// rounds to move one, and a member hears of each only at a heartbeat. Had it stopped between
// two, the last of the others might take the partition for this one's, and stop as well.
func (c *bounds) hasItsShare(held int) bool {
	member := c.currentMember()
	if member == nil || c.followed.Load() != c.searches.Load() {
		return false
	}
	status := member.Status()
	c.mu.Lock()
	quiet := min(time.Since(status.Since), time.Since(c.assignment.assignedAt))
	c.mu.Unlock()
	return status.State == group.Stable && status.Partitions == held && quiet >= 2*member.HeartbeatInterval()
}

// findStops finds Config.Stop in the background. Until then nothing is fetched.
func (c *bounds) findStops() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.cfg.Stop.set || c.closed {
		return
	}
	c.loaders.Go(func() {
		pause := backoff.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
		for try := 0; ; try++ {
			stops, err := c.findEnds(c.ctx, c.cfg.Stop)
			c.setStops(stops, err)
			if err == nil || core.Sleep(c.ctx, pause.Delay(try)) != nil {
				return
			}
		}
	})
}

func (c *bounds) setStops(stops ends, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stops, c.stopErr = stops, err
	for tp, t := range c.tenures {
		c.fetcher.SetLimit(t.Partition, c.limitOf(tp, t.retries))
	}
}

// limitOf returns the offset from which a partition is not read. The caller holds c.mu.
func (c *bounds) limitOf(tp metadata.TopicPartition, retries bool) int64 {
	if !c.cfg.Stop.set || retries {
		return math.MaxInt64
	}
	return c.stops[tp]
}

func (c *bounds) atStop() bool {
	c.mu.Lock()
	stops := c.stops
	c.mu.Unlock()
	reached := stops != nil && c.reached(stops)
	c.endedAtStop.Store(reached)
	return reached
}
