package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// commit is one partition's part in a commit.
type commit struct {
	ledger.Progress
	// verbatim, if set, is sent in place of Progress and our metadata.
	verbatim *ottla.Offset
	// advances says that it is the reader's own progress, and not a renewal or the user's choice.
	advances bool
	// version is the partition's when the records were taken.
	version uint64
}

// The values of Consumer.metadataRefused, beside 0 for nothing.
const (
	rangesRefused = iota + 1
	allRefused
)

// errTopicGone matches ErrNotOwned, since the caller can only carry on.
var errTopicGone = fmt.Errorf("%w: its topic has been deleted", ErrNotOwned)

func (c *Consumer) keepsOffsets() bool { return c.cfg.Offsets != nil || c.cfg.Group != "" }

// CommitOffsets commits offsets of the caller's choice, for partitions that the
// consumer holds. It does not move the consumer. Errors are as for Commit.
func (c *Consumer) CommitOffsets(ctx context.Context, offsets map[metadata.TopicPartition]ottla.Offset) error {
	if !c.keepsOffsets() {
		return errNoOffsets
	}
	if err := c.beginCommit(ctx); err != nil {
		return err
	}
	defer c.endCommit()
	commits, failed := map[*tenure]commit{}, map[metadata.TopicPartition]error{}
	c.mu.Lock()
	for tp, offset := range offsets {
		switch t := c.tenures[tp]; {
		case t == nil:
			failed[tp] = ErrNotOwned
		case offset.Offset < 0:
			failed[tp] = fmt.Errorf("offset %d is negative", offset.Offset)
		default:
			last, _ := c.ledgerOf(t).Fallback()
			chosen := commit{Progress: ledger.Progress{Topic: last.Topic, Position: positionOf(offset)}}
			if offset.Metadata != "" {
				chosen.verbatim = &offset
			}
			commits[t] = chosen
		}
	}
	c.mu.Unlock()
	maps.Copy(failed, c.commit(ctx, commits))
	return c.commitError(failed)
}

// Committed returns the committed offsets of those partitions that have one. Their
// metadata is that which was given to CommitOffsets, and never the consumer's own.
func (c *Consumer) Committed(ctx context.Context, partitions ...metadata.TopicPartition) (map[metadata.TopicPartition]ottla.Offset, error) {
	if err := c.checkOpen(); err != nil {
		return nil, err
	}
	offsets, err := c.load(withOwners(ctx, slices.Values([]*tenure{})), partitions)
	for tp, offset := range offsets {
		if ledger.IsOurs(offset.Metadata) {
			offset.Metadata = ""
			offsets[tp] = offset
		}
	}
	return offsets, err
}

// load returns commits as they are stored.
func (c *Consumer) load(ctx context.Context, partitions []metadata.TopicPartition) (map[metadata.TopicPartition]ottla.Offset, error) {
	if c.cfg.Offsets != nil {
		return c.cfg.Offsets.Load(ctx, partitions)
	}
	if c.cfg.Group == "" {
		return nil, errNoOffsets
	}
	return c.currentMember().Committed(ctx, partitions)
}

func (c *Consumer) checkOpen() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errClosed
	}
	return nil
}

// beginCommit waits for any other commit, so that none overtakes another.
func (c *Consumer) beginCommit(ctx context.Context) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	if c.committing.Lock(ctx) != nil {
		return fmt.Errorf("consumer: an earlier commit is still in progress: %w", ctx.Err())
	}
	return nil
}

func (c *Consumer) endCommit() { c.committing.Unlock() }

// ledgerOf returns a partition's ledger, up to date with where reading began. The caller holds c.mu.
func (c *Consumer) ledgerOf(t *tenure) *ledger.Ledger {
	t.ledger.Begin(c.fetcher.State(t.Partition).Origin, time.Now())
	return &t.ledger
}

func (c *Consumer) decode(offset ottla.Offset) ledger.Progress {
	return ledger.Decode(c.client.Cluster().ID(), positionOf(offset), offset.Metadata)
}

// encode returns the offsets to send. It leaves out those of a topic that has been replaced.
func (c *Consumer) encode(commits map[*tenure]commit) map[*tenure]ottla.Offset {
	cluster, refused := c.client.Cluster(), c.metadataRefused.Load()
	offsets := make(map[*tenure]ottla.Offset, len(commits))
	for t, next := range commits {
		id, _ := cluster.TopicID(t.Topic)
		offset := offsetAt(next.Position)
		switch {
		case !next.BelongsTo(id):
			continue
		case next.verbatim != nil:
			offset = *next.verbatim
		case c.cfg.Offsets == nil && refused < allRefused:
			next.Topic = cmp.Or(next.Topic, id)
			if refused == rangesRefused {
				next.Finished.Ranges = nil
			}
			offset.Metadata = ledger.Encode(cluster.ID(), next.Progress)
		}
		offsets[t] = offset
	}
	return offsets
}

// shorten takes a broker's refusal of a commit's metadata, and reports whether the commit will have less next time.
func (c *Consumer) shorten(refused commit, sent ottla.Offset, err error) bool {
	if refused.verbatim != nil || sent.Metadata == "" || !errors.Is(err, protocol.ErrOffsetMetadataTooLarge) {
		return false
	}
	level := int32(allRefused)
	if !c.decode(sent).Finished.Empty() {
		level = rangesRefused
	}
	if c.metadataRefused.Load() < level {
		c.metadataRefused.Store(level)
		c.logger().Warn("consumer's commits will carry less metadata, so more records may repeat: raise the brokers' offset.metadata.max.bytes to 4096")
	}
	return true
}

// commit stores offsets, and returns the error of each partition that failed. The caller has begun a commit.
func (c *Consumer) commit(ctx context.Context, commits map[*tenure]commit) map[metadata.TopicPartition]error {
	if len(commits) == 0 || !c.keepsOffsets() {
		return c.commitQuietly(ctx, commits)
	}
	ctx, end := c.startCommitReport(ctx, commits)
	failed := c.commitQuietly(ctx, commits)
	end(c.commitError(failed))
	return failed
}

// commitQuietly is commit without a span or a timing, which are for the settling of messages.
func (c *Consumer) commitQuietly(ctx context.Context, commits map[*tenure]commit) map[metadata.TopicPartition]error {
	failed := map[metadata.TopicPartition]error{}
	for next := commits; len(next) > 0; {
		next = c.tryCommit(ctx, next, failed)
	}
	c.noteCommitted(commits, failed)
	return failed
}

// tryCommit adds its failures to failed, and returns the commits to send again with less metadata.
func (c *Consumer) tryCommit(ctx context.Context, commits map[*tenure]commit, failed map[metadata.TopicPartition]error) map[*tenure]commit {
	offsets := c.encode(commits)
	errs := c.storeOffsets(ctx, offsets)
	again := map[*tenure]commit{}
	for t, next := range commits {
		sent, ok := offsets[t]
		switch err := errs[t.TopicPartition]; {
		case !ok:
			failed[t.TopicPartition] = fmt.Errorf("%w: %w", errTopicGone, ErrTopicRecreated)
		case errors.Is(err, protocol.ErrUnknownTopicOrPartition), errors.Is(err, protocol.ErrUnknownTopicID):
			failed[t.TopicPartition] = fmt.Errorf("%w: %w", errTopicGone, err)
		case c.shorten(next, sent, err):
			again[t] = next
		case err != nil:
			failed[t.TopicPartition] = err
		}
	}
	return again
}

func (c *Consumer) noteCommitted(commits map[*tenure]commit, failed map[metadata.TopicPartition]error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for t, done := range commits {
		switch {
		case failed[t.TopicPartition] != nil:
			continue
		case done.advances:
			c.ledgerOf(t).Advanced(done.Progress, now)
		default:
			c.ledgerOf(t).Stored(done.Progress, now)
		}
		c.hasCommitted = true
	}
}

// storeOffsets sends each offset to where its partition's are kept.
func (c *Consumer) storeOffsets(ctx context.Context, offsets map[*tenure]ottla.Offset) map[metadata.TopicPartition]error {
	failed := map[metadata.TopicPartition]error{}
	owned := maps.Clone(offsets)
	for t := range offsets {
		if t.ended.Load() || t.Lost() {
			failed[t.TopicPartition] = ErrNotOwned
			delete(owned, t)
		}
	}
	switch {
	case len(owned) == 0:
	case c.cfg.Offsets != nil:
		saved := map[metadata.TopicPartition]ottla.Offset{}
		for t, offset := range owned {
			saved[t.TopicPartition] = offset
		}
		if err := c.cfg.Offsets.Save(withOwners(ctx, maps.Keys(owned)), saved); err != nil {
			for t := range owned {
				failed[t.TopicPartition] = err
			}
		} else {
			c.mirror(ctx, owned)
		}
	case c.cfg.Group != "":
		c.commitToGroup(ctx, owned, failed)
	}
	return failed
}

func (c *Consumer) commitToGroup(ctx context.Context, offsets map[*tenure]ottla.Offset, failed map[metadata.TopicPartition]error) {
	joined, unjoined := map[metadata.TopicPartition]ottla.Offset{}, map[metadata.TopicPartition]ottla.Offset{}
	grants := map[metadata.TopicPartition]uint64{}
	for t, offset := range offsets {
		if t.grant != 0 {
			joined[t.TopicPartition], grants[t.TopicPartition] = offset, t.grant
		} else {
			unjoined[t.TopicPartition] = offset
		}
	}
	if len(joined) > 0 {
		noteFailures(failed, joined, c.currentMember().CommitTenures(ctx, joined, grants))
	}
	if len(unjoined) > 0 {
		noteFailures(failed, unjoined, c.currentMember().CommitUnjoined(ctx, unjoined))
	}
}

func noteFailures(failed map[metadata.TopicPartition]error, sent map[metadata.TopicPartition]ottla.Offset, err error) {
	for tp := range sent {
		if err := errorOf(tp, err); err != nil {
			failed[tp] = err
		}
	}
}

// errorOf returns one partition's share of an error about many.
func errorOf(tp metadata.TopicPartition, err error) error {
	if each, ok := errors.AsType[*group.OffsetError](err); ok {
		return each.Failed[tp]
	}
	return err
}

func (c *Consumer) commitError(failed map[metadata.TopicPartition]error) error {
	if len(failed) == 0 {
		return nil
	}
	return &group.OffsetError{Group: c.cfg.Group, Op: "commit", Failed: failed}
}

// hopeless reports whether an error in loading or committing an offset will come again on every try.
func hopeless(err error) bool {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, ErrNotOwned) {
		return false
	}
	if code, ok := errors.AsType[protocol.Error](err); ok {
		return !core.Retriable(code)
	}
	return IsPermanent(err) || conn.IsFatal(err) || errors.Is(err, ottla.ErrClosed)
}
