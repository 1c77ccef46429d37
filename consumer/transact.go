package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// Transact is Commit for exactly-once processing. It runs work in a transaction of
// p, as [producer.Transactional.Transact] does, and commits with it the offsets of
// what the batch's All has yielded by the time work returns.
//
// The batch must be that of the last Poll, and serves one transaction. If that does
// not commit, the next Poll has the same messages again. If its outcome is unknown,
// the next Poll waits for it, and goes on from the committed offsets.
func (c *Consumer) Transact(ctx context.Context, p *producer.Transactional, batch *Batch, work func(context.Context, *producer.Tx) error) error {
	if err := c.checkExactlyOnce(p); err != nil {
		return err
	}
	if work == nil {
		return errors.New("consumer: the function to run in a transaction is nil")
	}
	if err := c.enter(ctx, polling); err != nil {
		return fmt.Errorf("consumer: no transaction began: %w", err)
	}
	defer c.exit(betweenPolls)
	if batch == nil || len(batch.parts) == 0 || len(c.lent) == 0 || batch.parts[0] != c.lent[0] || batch.transacted.Load() {
		return errors.New("consumer: Transact takes the batch of this consumer's last Poll, once; call Poll again")
	}
	return c.transact(context.WithValue(ctx, callbackKey{c}, true), p, batch, work)
}

func (c *Consumer) checkExactlyOnce(p *producer.Transactional) error {
	switch {
	case p == nil:
		return errors.New("consumer: the producer is nil: get one from producer.NewTransactional")
	case c.cfg.Group == "" || c.cfg.Offsets != nil:
		return errors.New("consumer: only offsets that Kafka keeps can join a transaction: set Group, and not Offsets")
	case c.cfg.ReadUncommitted:
		return errors.New("consumer: with ReadUncommitted, records that were aborted would have their effect: unset it")
	}
	return nil
}

// transact is for the reader, with the batch that is lent.
func (c *Consumer) transact(ctx context.Context, p *producer.Transactional, batch *Batch, work func(context.Context, *producer.Tx) error) error {
	batch.transacted.Store(true)
	var offsets map[*tenure]ottla.Offset
	report := func(error) {}
	undo := c.lendAgain // also after a panic
	defer func() { undo() }()
	err := p.Transact(ctx, func(ctx context.Context, tx *producer.Tx) error {
		if err := work(ctx, tx); err != nil {
			return err
		}
		if offsets = batch.sealOffsets(); len(offsets) > 0 {
			_, report = c.startCommitReport(ctx, offsets)
		}
		return c.addOffsets(tx, offsets)
	})
	switch report(err); {
	case err == nil:
		undo = func() {}
		for t, o := range offsets {
			t.committed.Store(o.Offset)
		}
	case errors.Is(err, producer.ErrOutcomeUnknown):
		undo = c.restartLent
	}
	return err
}

// sealOffsets stops All from going further, and returns how far it got.
func (b *Batch) sealOffsets() map[*tenure]ottla.Offset {
	offsets := make(map[*tenure]ottla.Offset, len(b.parts))
	for _, p := range b.parts {
		if p.seal(); p.yielded() > p.first.Offset() {
			offsets[p.tenure] = offsetAt(p.first.PositionAt(p.yielded()))
		}
	}
	return offsets
}

// addOffsets names the member's generation, so that the group refuses the offsets if it
// has moved on. That is read first: a partition which is still held afterwards was held in it.
func (c *Consumer) addOffsets(tx *producer.Tx, offsets map[*tenure]ottla.Offset) error {
	member := c.currentMember()
	status := member.Status()
	read := producer.GroupOffsets{Group: c.cfg.Group, Offsets: make(map[metadata.TopicPartition]ottla.Offset, len(offsets))}
	for t, o := range offsets {
		if t.grant != 0 {
			read.MemberID, read.Generation, read.InstanceID = status.MemberID, status.Generation, c.cfg.Membership.InstanceID
			if status.MemberID == "" || !member.Holds(t.TopicPartition, t.grant) {
				return &Error{t.TopicPartition, noOffset, ErrNotOwned}
			}
		}
		read.Offsets[t.TopicPartition] = o
	}
	return tx.AddOffsets(read)
}

// lendAgain has the next Poll give the whole of the last batch again, without fetching it.
func (c *Consumer) lendAgain() {
	parts := c.lent
	c.lent = nil
	for _, p := range parts {
		p.seal()
		c.lend(p.tenure, p.version, p.first, p.lentAt)
	}
}

// restartLent starts the partitions of the last batch anew, as their next owner
// would: at their committed offsets, once no transaction holds those.
func (c *Consumer) restartLent() {
	fallbacks := map[*tenure]Position{}
	for _, p := range c.lent {
		old := p.tenure
		paused := c.fetcher.State(old.Partition).Paused
		c.end([]*tenure{old})
		t := c.beginTenure(old.TopicPartition, old.grant)
		c.fetcher.SetPaused([]*fetch.Partition{t.Partition}, paused)
		fallbacks[t] = Position{fetch.Target{Position: p.first.Position()}, true}
	}
	c.lent = nil
	c.startFromCommitted(fallbacks)
}
