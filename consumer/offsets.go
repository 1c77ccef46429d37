package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// committer does the I/O of every commit, and of finding where a partition starts.
type committer struct {
	*Consumer
	committing core.Lock // It is held while a commit is under way.
	// metadataRefused is how much of a commit's metadata the brokers have no room for.
	metadataRefused atomic.Int32
	// strayCommit says that a renewal got no answer, and may yet take effect.
	strayCommit atomic.Bool

	// These are the reader's own.
	renewAt   time.Time     // when to look for commits that are missing or old
	renewing  chan struct{} // closed when the renewal that Poll began has ended; nil once that has been seen
	transacts bool          // it has committed in a transaction, or is about to

	// Consumer.mu guards these.
	former       map[metadata.TopicPartition]ledger.Progress // the last commits of subscribed partitions that were held before
	hasCommitted bool                                        // the program has, or Run has for it
	renewErr     error                                       // why a starting position could not be committed
}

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

// load returns commits as they are stored.
func (c *committer) load(ctx context.Context, partitions []metadata.TopicPartition) (map[metadata.TopicPartition]ottla.Offset, error) {
	if c.cfg.Offsets != nil {
		return c.cfg.Offsets.Load(ctx, partitions)
	}
	if c.cfg.Group == "" {
		return nil, errNoOffsets
	}
	return c.currentMember().Committed(ctx, partitions)
}

// beginCommit waits for any other commit, so that none overtakes another.
func (c *committer) beginCommit(ctx context.Context) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	if c.committing.Lock(ctx) != nil {
		return fmt.Errorf("consumer: an earlier commit is still in progress: %w", ctx.Err())
	}
	return nil
}

func (c *committer) endCommit() { c.committing.Unlock() }

// ledgerOf returns a partition's ledger, up to date with where reading began. The caller holds c.mu.
func (c *committer) ledgerOf(t *tenure) *ledger.Ledger {
	t.ledger.Begin(c.fetcher.State(t.Partition).Origin, time.Now())
	return &t.ledger
}

func (c *committer) decode(offset ottla.Offset) ledger.Progress {
	return ledger.Decode(c.client.Cluster().ID(), positionOf(offset), offset.Metadata)
}

// topicIDs has the id of each topic that some offsets belong to, where that is known.
type topicIDs = map[string]metadata.TopicID

// encode returns the offsets to send. It leaves out those of a topic that has been replaced.
func (c *committer) encode(commits map[*tenure]commit) (map[*tenure]ottla.Offset, topicIDs) {
	cluster, refused := c.client.Cluster(), c.metadataRefused.Load()
	offsets, ids := make(map[*tenure]ottla.Offset, len(commits)), topicIDs{}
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
		ids[t.Topic] = cmp.Or(ids[t.Topic], next.Topic, id)
	}
	return offsets, ids
}

// shorten takes a broker's refusal of a commit's metadata, and reports whether the commit will have less next time.
func (c *committer) shorten(refused commit, sent ottla.Offset, err error) bool {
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
func (c *committer) commit(ctx context.Context, commits map[*tenure]commit) map[metadata.TopicPartition]error {
	if len(commits) == 0 || !c.keepsOffsets() {
		return c.commitQuietly(ctx, commits)
	}
	ctx, end := c.observer.startCommitReport(ctx, commits)
	failed := c.commitQuietly(ctx, commits)
	end(c.commitError(failed))
	return failed
}

// commitQuietly is commit without a span or a timing, which are for the settling of messages.
func (c *committer) commitQuietly(ctx context.Context, commits map[*tenure]commit) map[metadata.TopicPartition]error {
	failed := map[metadata.TopicPartition]error{}
	for next := commits; len(next) > 0; {
		next = c.tryCommit(ctx, next, failed)
	}
	c.noteCommitted(commits, failed)
	return failed
}

// tryCommit adds its failures to failed, and returns the commits to send again with less metadata.
func (c *committer) tryCommit(ctx context.Context, commits map[*tenure]commit, failed map[metadata.TopicPartition]error) map[*tenure]commit {
	offsets, ids := c.encode(commits)
	errs := c.storeOffsets(ctx, offsets, ids)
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

func (c *committer) noteCommitted(commits map[*tenure]commit, failed map[metadata.TopicPartition]error) {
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
func (c *committer) storeOffsets(ctx context.Context, offsets map[*tenure]ottla.Offset, ids topicIDs) map[metadata.TopicPartition]error {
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
		c.commitToGroup(ctx, owned, ids, failed)
	}
	return failed
}

func (c *committer) commitToGroup(ctx context.Context, offsets map[*tenure]ottla.Offset, ids topicIDs, failed map[metadata.TopicPartition]error) {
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
		noteFailures(failed, joined, c.currentMember().CommitTenures(ctx, joined, ids, grants))
	}
	if len(unjoined) > 0 {
		noteFailures(failed, unjoined, c.currentMember().CommitUnjoined(ctx, unjoined, ids))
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

func (c *committer) commitError(failed map[metadata.TopicPartition]error) error {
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
