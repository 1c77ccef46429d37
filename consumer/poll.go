package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
)

// A batch is sized for the user to get through in about batchTime. A fast loop
// then pays for few commits, and a slow one is soon back to take part in a rebalance.
// leastBatchBytes is for loops with a fixed cost for each batch, such as a bulk
// write. It gives way only where a batch would take a good part of the rebalance timeout.
const (
	batchTime       = 200 * time.Millisecond
	leastBatchBytes = 64 << 10
	firstBatchBytes = 256 << 10
	mostBatchBytes  = 16 << 20

	// The pace of the loop is not known at first, so the count starts low and grows by batchGrowth.
	firstBatchRecords = 100
	batchGrowth       = 16
)

// poller makes the batches of Poll. Only the reader calls it.
type poller struct {
	*Consumer
	lent  []*part // of the last batch, and then any that it had no room for
	size  batchSize
	parts uint64 // counts the parts ever lent
}

// batchSize limits the next batch.
type batchSize struct{ bytes, records int }

func (c *poller) poll(ctx context.Context) (*Batch, error) {
	c.endBatch()
	for {
		refreshed := c.client.Changed()
		if err := ctx.Err(); err != nil {
			return nil, c.explain(ctx, err)
		}
		if err := c.applyChanges(ctx); err != nil {
			return nil, err
		}
		batch, err := c.gather(ctx)
		if c.commits.renewalDue() {
			c.commits.startRenewal(c.held())
		}
		// No batch is given while a renewal is under way, or may yet arrive, as it could undo that batch's transaction.
		settled := c.commits.awaitRenewal(ctx) && (!c.commits.transacts || !c.commits.strayCommit.Load())
		if !settled && err == nil {
			continue
		}
		if batch != nil || err != nil {
			return batch, err
		}
		wait := time.Until(c.commits.renewAt)
		if c.cfg.Stop.set {
			if c.bounds.atStop() {
				return nil, io.EOF
			}
			wait = min(wait, lookEvery.Max)
		}
		select {
		case <-time.After(wait):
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
func (c *poller) endBatch() {
	bytes, yielded := 0, 0
	for _, p := range c.lent {
		rest := p.seal()
		bytes += p.first.BytesLeft() - rest.BytesLeft()
		yielded += p.first.Len() - rest.Len()
	}
	if yielded == 0 {
		return
	}
	took := float64(max(time.Since(c.lastPoll), time.Microsecond))
	c.size.bytes = int(min(max(float64(bytes)*float64(batchTime)/took, leastBatchBytes), mostBatchBytes))
	longest := c.cfg.StuckAfter / 4
	if member := c.currentMember(); member != nil {
		longest = min(longest, member.RebalanceTimeout()/10)
	}
	most := max(c.size.records, batchGrowth*yielded)
	c.size.records = int(min(max(float64(yielded)*float64(longest)/took, 1), float64(most)))
}

// explain adds the last real cause to the error of a context that has ended.
func (c *poller) explain(ctx context.Context, err error) error {
	if err != ctx.Err() {
		return err
	}
	return core.WithCause(fmt.Errorf("consumer: no message: %w", err), c.lastCause())
}

func (c *poller) applyChanges(ctx context.Context) error {
	for {
		failure := c.failure()
		if failure == errClosed {
			return failure
		}
		ch := c.assignment.nextChange()
		lostErr := c.assignment.lose(ctx, ch)
		if len(ch.revoked) > 0 {
			c.commits.awaitRenewal(c.ctx)
			c.commits.startRenewal(ch.revoked)
			c.commits.awaitRenewal(c.ctx)
		}
		if err := errors.Join(lostErr, c.assignment.giveUp(ctx, ch.revoked, c.cfg.Hooks.Revoked)); err != nil {
			return err
		}
		if c.hookFailed() {
			return failure
		}
		// Other failures can pass, as when credentials are put right, and the change would not come again.
		if _, err := c.assignment.takeOn(ctx, ch.assigned); err != nil || failure != nil || ch.empty() {
			return cmp.Or(err, failure, c.assignment.follower.fatal)
		}
	}
}

// gather returns the next batch, or nil if there is no message yet.
func (c *poller) gather(ctx context.Context) (*Batch, error) {
	c.reclaim(true)
	// What is left of the last batch goes out alone. That bounds a batch's
	// memory, and a partition never has two parts of which the later could overtake.
	most := min(c.size.records, c.cfg.MaxPollRecords)
	if len(c.lent) == 0 {
		if err := c.take(ctx, most); err != nil || len(c.lent) == 0 {
			return nil, err
		}
	}
	batch := &Batch{consumer: c.Consumer}
	for i := 0; i < len(c.lent) && most > 0; i++ {
		p := c.lent[i]
		p.count = min(p.first.Len(), most)
		most -= p.count
		batch.parts = c.lent[:i+1]
		c.report.Consumed(telemetry.Poll, c.subject(p.tenure.Topic), max(p.count-p.counted, 0))
	}
	return batch, nil
}

// take lends chunks until they fill a batch.
func (c *poller) take(ctx context.Context, records int) error {
	room := min(c.size.bytes, c.cfg.Fetch.decodedBytes())
	for room > 0 && records > 0 {
		chunk, ok := c.fetcher.Take(fetch.Mode{Bytes: room, More: len(c.lent) > 0})
		if !ok {
			break
		}
		t := c.tenure(chunk.Partition.TopicPartition)
		if err := c.assignment.inspect(ctx, t, &chunk); err != nil {
			return err
		}
		p := &part{tenure: t, version: chunk.Version, topic: chunk.Topic, finished: chunk.Finished, first: chunk.Records, lentAt: time.Now()}
		switch {
		case chunk.Records.Len() == 0:
		case p.stale(): // as when the Reset hook has sought or paused it, so that All would yield none of this
			c.fetcher.Unread(t.Partition, p.version, p.progressAt(p.first.Offset()))
		default:
			room -= chunk.Records.Bytes()
			records -= chunk.Records.Len()
			c.lend(p)
		}
		t.Received()
	}
	return nil
}

// reclaim takes back what All has not yielded of the last batch. Those records
// are lent again if that is wanted and they are still good, and else fetched again.
func (c *poller) reclaim(lendAgain bool) {
	parts := c.lent
	c.lent = nil
	for _, p := range parts {
		rest := p.seal()
		switch {
		case rest.Len() == 0:
		case lendAgain && !p.stale():
			c.lend(p.from(rest))
			continue
		default:
			c.fetcher.Unread(p.tenure.Partition, p.version, p.progressAt(rest.Offset()))
		}
		c.mu.Lock()
		p.tenure.lent = nil
		c.mu.Unlock()
	}
}

// from returns a new part for the records of p from a cursor on.
func (p *part) from(rest records.Cursor) *part {
	counted := max(p.count, p.counted) - (p.first.Len() - rest.Len())
	return &part{tenure: p.tenure, version: p.version, topic: p.topic, finished: p.finished, first: rest, counted: counted, lentAt: p.lentAt}
}

func (c *poller) lend(p *part) {
	c.parts++
	p.serial = c.parts
	p.claimed.Store(p.first.Offset())
	c.lent = append(c.lent, p)
	c.mu.Lock()
	defer c.mu.Unlock()
	p.tenure.lent = p
}

// lendAgain has the next Poll give the whole of the last batch again, without fetching it.
func (c *poller) lendAgain() {
	parts := c.lent
	c.lent = nil
	for _, p := range parts {
		p.seal()
		c.lend(p.from(p.first))
	}
}
