package consumer

// Every partition that is held has a commit, and keeps it. Otherwise its next
// owner would start at Config.Start, and skip or replay what lies between.

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/metadata"
)

const (
	// renewEvery is how often the ledgers are looked through.
	renewEvery = 5 * time.Second
	// renewTimeout bounds the reading of commits, and again their sending, as a Poll waits for both.
	renewTimeout = 3 * time.Second
)

// renewalDue reports whether it is time to look through the ledgers.
func (c *committer) renewalDue() bool {
	now := time.Now()
	if now.Before(c.renewAt) || c.renewing != nil {
		return false
	}
	c.renewAt = now.Add(renewEvery)
	return true
}

// mayRenew reports whether a partition may be committed without being asked. Nothing fences
// one that no group gave, so a program that only looks at it must leave no trace. The caller holds c.mu.
func (c *committer) mayRenew(t *tenure) bool {
	return c.keepsOffsets() && (t.grant != 0 || c.hasCommitted || c.activity >= running)
}

// needsRenewal reports whether a partition has no commit, or one that is to be sent again.
func (c *committer) needsRenewal(t *tenure, stopping bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	book := c.ledgerOf(t)
	if _, begun := book.Fallback(); !begun || !c.mayRenew(t) || t.Lost() {
		return false
	}
	return book.Uncommitted() || (c.cfg.Offsets == nil || c.cfg.MirrorOffsets) && (stopping || book.Stale(time.Now()))
}

// startRenewal is for Poll. The renewal outlives a Poll that ends on its context, or one with a short deadline would never finish any.
func (c *committer) startRenewal(tenures []*tenure) {
	due := c.needingRenewal(tenures, false)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(due) == 0 || c.renewing != nil || c.closed {
		return
	}
	done := make(chan struct{})
	c.renewing = done
	c.loaders.Go(func() {
		defer close(done)
		if err := c.commitError(c.renew(c.ctx, due)); err != nil && c.ctx.Err() == nil {
			c.client.Faults().Warn("consumer could not commit where it starts, and keeps trying", c.subject(""), "error", err)
		}
	})
}

// awaitRenewal reports whether no renewal of Poll's is under way any more.
func (c *committer) awaitRenewal(ctx context.Context) bool {
	if c.renewing == nil {
		return true
	}
	select {
	case <-c.renewing:
		c.renewing = nil
		if !c.renewAt.IsZero() {
			c.renewAt = time.Now().Add(renewEvery) // so that one which times out leaves room for reading
		}
		return true
	case <-ctx.Done():
		return false
	}
}

// renewAtClose is for a consumer that has polled. A Run has done it as it stopped.
func (c *committer) renewAtClose(ctx context.Context) error {
	if c.activity != betweenPolls {
		return nil
	}
	c.awaitRenewal(ctx)
	failed := c.renew(ctx, c.needingRenewal(c.held(), true))
	// The next owner of a partition without a commit misses nothing if it starts at the earliest offset.
	if err := c.commitError(failed); err != nil && c.cfg.Start.set && c.cfg.Start != Earliest() {
		return fmt.Errorf("consumer: closed before its starting positions were committed: %w", err)
	}
	return nil
}

func (c *committer) needingRenewal(tenures []*tenure, stopping bool) []*tenure {
	return slices.DeleteFunc(slices.Clone(tenures), func(t *tenure) bool { return !c.needsRenewal(t, stopping) })
}

// renew reads the stable commits of partitions and sends exactly those again, so that
// it undoes nobody's. Where there is none it commits the starting position. It
// returns the errors of the partitions that are left without a commit, and logs the others.
func (c *committer) renew(ctx context.Context, tenures []*tenure) map[metadata.TopicPartition]error {
	if len(tenures) == 0 {
		return nil
	}
	failed := c.tryRenewal(ctx, tenures)
	var renewalErr error
	c.mu.Lock()
	for _, t := range tenures {
		if err := failed[t.TopicPartition]; err != nil && !t.ledger.Uncommitted() {
			renewalErr = err
			delete(failed, t.TopicPartition)
		}
	}
	c.renewErr = c.commitError(failed)
	c.mu.Unlock()
	if renewalErr != nil && ctx.Err() == nil {
		c.client.Faults().Warn("consumer could not renew a commit, which may expire", c.subject(""), "error", renewalErr)
	}
	return failed
}

func (c *committer) tryRenewal(ctx context.Context, tenures []*tenure) map[metadata.TopicPartition]error {
	failed := map[metadata.TopicPartition]error{}
	reading, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	if err := c.beginCommit(reading); err != nil {
		for _, t := range tenures {
			failed[t.TopicPartition] = err
		}
		return failed
	}
	defer c.endCommit()
	offsets, loadErr := c.load(reading, topicPartitions(tenures))

	commits, kept := map[*tenure]commit{}, map[*tenure]ottla.Offset{}
	c.mu.Lock()
	for _, t := range tenures {
		book := c.ledgerOf(t)
		fallback, begun := book.Fallback()
		offset, found := offsets[t.TopicPartition]
		stored := c.decode(offset)
		switch err := errorOf(t.TopicPartition, loadErr); {
		case err != nil:
			failed[t.TopicPartition] = err
		case !begun:
		case !found || offset.Offset < 0 || !book.Stands(stored):
			commits[t] = commit{Progress: fallback}
		case c.cfg.Offsets != nil:
			book.Stored(stored, time.Now())
			kept[t] = offset
		default:
			stored.Topic = fallback.Topic
			commits[t] = commit{Progress: stored, verbatim: &offset}
		}
	}
	c.mu.Unlock()

	c.mirror(ctx, kept)
	sending, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	if member := c.currentMember(); member != nil {
		unanswered := member.UnansweredCommits()
		defer func() {
			if member.UnansweredCommits() != unanswered {
				c.strayCommit.Store(true)
			}
		}()
	}
	maps.Copy(failed, c.commitQuietly(sending, commits))
	return failed
}
