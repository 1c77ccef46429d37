package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ottla/ottla"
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
	batch.transacted.Store(true)
	c.transacts = true
	committed := false
	defer func() { // also after a panic
		if !committed {
			c.lendAgain()
		}
	}()
	if c.strayCommit.Load() {
		return fmt.Errorf("consumer: the transaction is %w: %w", producer.ErrAborted, errStrayCommit)
	}
	err := c.transact(context.WithValue(ctx, callbackKey{c}, true), p, func(ctx context.Context, tx *producer.Tx) (map[*tenure]commit, error) {
		if err := work(ctx, tx); err != nil {
			return nil, err
		}
		for _, p := range batch.parts {
			p.seal()
		}
		return batch.progress(), nil
	})
	committed = err == nil
	return err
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

// transact runs work in a transaction, and commits with it the progress that work returns.
func (c *Consumer) transact(ctx context.Context, p *producer.Transactional, work func(context.Context, *producer.Tx) (map[*tenure]commit, error)) error {
	var commits map[*tenure]commit
	var offsets map[*tenure]ottla.Offset
	report := func(error) {}
	err := p.Transact(ctx, func(ctx context.Context, tx *producer.Tx) (err error) {
		commits, err = work(ctx, tx)
		if err != nil || len(commits) == 0 {
			return err
		}
		_, report = c.startCommitReport(ctx, commits)
		offsets = c.encode(commits)
		return c.addOffsets(tx, offsets)
	})
	report(err)
	switch {
	case err == nil:
		c.noteCommitted(commits, nil)
	case errors.Is(err, producer.ErrOutcomeUnknown):
		maps.DeleteFunc(commits, func(t *tenure, sent commit) bool { return t.SoughtSince(sent.version) }) // those go where the user said
		c.restart(slices.Collect(maps.Keys(commits)))
	default:
		for t, sent := range offsets {
			c.shorten(commits[t], sent, err)
		}
	}
	return err
}

// addOffsets names the member's generation, so that the group refuses the offsets if it
// has moved on. That is read first: a partition which is still held afterwards was held in it.
func (c *Consumer) addOffsets(tx *producer.Tx, offsets map[*tenure]ottla.Offset) error {
	status := c.currentMember().Status()
	read := producer.GroupOffsets{Group: c.cfg.Group, Offsets: make(map[metadata.TopicPartition]ottla.Offset, len(offsets))}
	for t, o := range offsets {
		if t.grant != 0 {
			read.MemberID = status.MemberID
			read.Generation = status.Generation
			read.InstanceID = c.cfg.Membership.InstanceID
			if status.MemberID == "" || t.Lost() || t.ended.Load() {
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
		c.lend(p.from(p.first))
	}
}
