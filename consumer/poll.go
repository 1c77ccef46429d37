package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
)

// A batch is sized for the user to get through in about batchTime. A fast loop
// then pays for few commits, and a slow one is soon back to take part in a rebalance.
const (
	batchTime       = 200 * time.Millisecond
	leastBatchBytes = 64 << 10
	firstBatchBytes = 256 << 10
	mostBatchBytes  = 8 << 20
)

// Poll waits until it has at least one message, and returns those that are ready.
//
// Nothing commits by itself. Partitions are taken on and given up only inside
// Poll, so in a group it must be called more often than Membership.RebalanceTimeout.
//
// An error that is an *Error has stopped one partition, and comes again, between
// batches of the others, until Seek or Pause deals with it. If ctx ends, the
// error also wraps whatever has been keeping messages away.
func (c *Consumer) Poll(ctx context.Context) (*Batch, error) {
	if err := c.enter(ctx, polling); err != nil {
		return nil, c.explain(ctx, err)
	}
	defer c.exit(betweenPolls)
	started := time.Now()
	batch, err := c.poll(ctx)
	if err == nil {
		c.reportPoll(ctx, batch, started)
	}
	return batch, err
}

// poll is Poll for one who is the reader already.
func (c *Consumer) poll(ctx context.Context) (*Batch, error) {
	c.endBatch()
	for {
		refreshed := c.client.Changed()
		if err := ctx.Err(); err != nil {
			return nil, c.explain(ctx, err)
		}
		if err := c.applyChanges(ctx); err != nil {
			return nil, err
		}
		if batch, err := c.gather(ctx); batch != nil || err != nil {
			return batch, err
		}
		select {
		case <-c.fetcher.Arrived():
		case <-c.memberChanged():
		case <-c.wake:
		case <-refreshed:
		case <-ctx.Done():
		case <-c.ctx.Done():
		case <-c.stopping:
			return nil, errClosed
		}
	}
}

// endBatch seals the last batch, before any hook runs so that a commit there is
// exact, and sizes the next by how fast it was read.
func (c *Consumer) endBatch() {
	if len(c.lent) == 0 {
		return
	}
	bytes, left := 0, 0
	for _, p := range c.lent {
		rest := p.seal()
		bytes, left = bytes+rest.Bytes(), left+rest.Len()
	}
	if took := time.Since(c.lent[0].lentAt); left == 0 {
		fitting := float64(bytes) * float64(batchTime) / float64(max(took, time.Microsecond))
		c.batchBytes = int(min(max(fitting, leastBatchBytes), mostBatchBytes))
	}
}

// explain adds the last real cause to the error of a context that has ended.
func (c *Consumer) explain(ctx context.Context, err error) error {
	if err != ctx.Err() {
		return err
	}
	return core.WithCause(fmt.Errorf("consumer: no message: %w", err), c.lastCause())
}

func (c *Consumer) applyChanges(ctx context.Context) error {
	for {
		failure := c.failure()
		if failure == errClosed {
			return failure
		}
		ch := c.nextChange()
		if err := errors.Join(c.lose(ctx, ch), c.giveUp(ctx, ch.revoked, c.cfg.Hooks.Revoked)); err != nil {
			return err
		}
		if c.hookFailed() {
			return failure
		}
		// Other failures can pass, as when credentials are put right, and the change would not come again.
		if _, err := c.takeOn(ctx, ch.assigned); err != nil || failure != nil || ch.empty() {
			return cmp.Or(err, failure, c.follower.fatal)
		}
	}
}

// gather returns the next batch, or nil if there is no message yet.
func (c *Consumer) gather(ctx context.Context) (*Batch, error) {
	c.reclaim(true)
	// What is left of the last batch goes out alone. That bounds a batch's
	// memory, and a partition never has two parts of which the later could overtake.
	if len(c.lent) > 0 {
		return &Batch{consumer: c, parts: c.lent}, nil
	}
	for room := min(c.batchBytes, c.cfg.Fetch.decodedBytes()); room > 0; {
		chunk, ok := c.fetcher.Take(fetch.Mode{Bytes: room, More: len(c.lent) > 0})
		if !ok {
			break
		}
		if err := c.inspect(ctx, &chunk); err != nil {
			return nil, err
		}
		switch {
		case chunk.Records.Len() == 0:
		case chunk.Version != chunk.Partition.Version():
			// The Reset hook has sought or paused it, so All would yield none of this.
			c.fetcher.Unread(chunk.Partition, chunk.Version, chunk.Records.Position())
		default:
			room -= chunk.Records.Bytes()
			c.report.Consumed(telemetry.Poll, c.subject(chunk.Partition.Topic), chunk.Records.Len())
			c.lend(c.tenure(chunk.Partition.TopicPartition), chunk.Version, chunk.Records, time.Now())
		}
		chunk.Partition.Received()
	}
	if len(c.lent) == 0 {
		return nil, nil
	}
	return &Batch{consumer: c, parts: c.lent}, nil
}

// reclaim takes back what All has not yielded of the last batch. Those records
// are lent again if that is wanted and they are still good, and else fetched again.
func (c *Consumer) reclaim(lendAgain bool) {
	parts := c.lent
	c.lent = nil
	for _, p := range parts {
		rest := p.seal()
		switch {
		case rest.Len() == 0:
		case lendAgain && !p.stale():
			c.lend(p.tenure, p.version, rest, p.lentAt)
			continue
		default:
			c.fetcher.Unread(p.tenure.Partition, p.version, rest.Position())
		}
		c.mu.Lock()
		p.tenure.lent = nil
		c.mu.Unlock()
	}
}

func (c *Consumer) lend(t *tenure, version uint64, cursor records.Cursor, since time.Time) {
	c.parts++
	p := &part{tenure: t, version: version, serial: c.parts, first: cursor, lentAt: since}
	p.claimed.Store(cursor.Offset())
	c.lent = append(c.lent, p)
	c.mu.Lock()
	defer c.mu.Unlock()
	t.lent = p
}
