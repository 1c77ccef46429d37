package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// OffsetStore keeps offsets outside Kafka, such as in the database that a service writes to.
// Calls of Save never overlap. Load may be called at any time.
type OffsetStore interface {
	// Load returns the offsets of those partitions that have one. After an error
	// it is called again, unless the error is marked Permanent.
	Load(context.Context, []metadata.TopicPartition) (map[metadata.TopicPartition]ottla.Offset, error)
	// Save stores offsets. A store whose handlers save their own can do nothing here.
	// An error is not retried: Commit returns it, and Run tries again at its next commit.
	Save(context.Context, map[metadata.TopicPartition]ottla.Offset) error
}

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
	owned, failed := map[*tenure]ottla.Offset{}, map[metadata.TopicPartition]error{}
	for tp, offset := range offsets {
		if t := c.tenure(tp); t == nil {
			failed[tp] = ErrNotOwned
		} else if offset.Offset < 0 {
			failed[tp] = fmt.Errorf("offset %d is negative", offset.Offset)
		} else {
			owned[t] = offset
		}
	}
	maps.Copy(failed, c.commit(ctx, owned))
	return c.commitError(failed)
}

// Committed returns the committed offsets of those partitions that have one.
func (c *Consumer) Committed(ctx context.Context, partitions ...metadata.TopicPartition) (map[metadata.TopicPartition]ottla.Offset, error) {
	if err := c.checkOpen(); err != nil {
		return nil, err
	}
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
	if !acquire(ctx, c.committing) {
		return fmt.Errorf("consumer: an earlier commit is still in progress: %w", ctx.Err())
	}
	return nil
}

func (c *Consumer) endCommit() { <-c.committing }

// storeOffsets is commit without its span.
func (c *Consumer) storeOffsets(ctx context.Context, offsets map[*tenure]ottla.Offset) map[metadata.TopicPartition]error {
	failed := map[metadata.TopicPartition]error{}
	external := map[metadata.TopicPartition]ottla.Offset{}
	joined, unjoined := map[metadata.TopicPartition]ottla.Offset{}, map[metadata.TopicPartition]ottla.Offset{}
	tenures := map[metadata.TopicPartition]uint64{}
	for t, o := range offsets {
		switch {
		case t.ended.Load():
			failed[t.TopicPartition] = ErrNotOwned
		case c.cfg.Offsets != nil && t.grant != 0 && !c.currentMember().Holds(t.TopicPartition, t.grant):
			failed[t.TopicPartition] = ErrNotOwned // the reader has yet to hear of the loss
		case c.cfg.Offsets != nil:
			external[t.TopicPartition] = o
		case t.grant != 0:
			joined[t.TopicPartition], tenures[t.TopicPartition] = o, t.grant
		case c.cfg.Group != "":
			unjoined[t.TopicPartition] = o
		}
	}
	if len(external) > 0 {
		tps := slices.Collect(maps.Keys(external))
		if err := c.cfg.Offsets.Save(ctx, external); err != nil {
			for _, tp := range tps {
				failed[tp] = err
			}
		}
	}
	if len(joined) > 0 {
		noteFailures(failed, joined, c.currentMember().CommitTenures(ctx, joined, tenures))
	}
	if len(unjoined) > 0 {
		noteFailures(failed, unjoined, c.currentMember().CommitUnjoined(ctx, unjoined))
	}
	for t, o := range offsets {
		if failed[t.TopicPartition] == nil && c.keepsOffsets() {
			t.committed.Store(o.Offset)
		}
	}
	return failed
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
		return !code.Retriable() && code != protocol.ErrUnknownServerError
	}
	return isPermanent(err) || conn.IsFatal(err) || errors.Is(err, ottla.ErrClosed)
}

// startFromCommitted starts each tenure at its committed offset, or else at its
// fallback. It works in the background, so that other partitions are not held up.
func (c *Consumer) startFromCommitted(fallbacks map[*tenure]Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || len(fallbacks) == 0 {
		return
	}
	c.loaders.Go(func() {
		pause := backoff.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
		// A call retries by itself, so it is cut short for its trouble to be reported.
		patience := backoff.Backoff{Min: 2 * time.Second, Max: max(c.client.RequestTimeout(), time.Minute)}
		for attempt := 0; ; attempt++ {
			if c.loadOnce(fallbacks, patience.Delay(attempt)); len(fallbacks) == 0 || core.Sleep(c.ctx, pause.Delay(attempt)) != nil {
				return
			}
		}
	})
}

// loadOnce deletes from waiting the tenures that need no further try.
func (c *Consumer) loadOnce(waiting map[*tenure]Position, patience time.Duration) {
	maps.DeleteFunc(waiting, func(t *tenure, _ Position) bool { return t.ended.Load() })
	if len(waiting) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	offsets, loadErr := c.Committed(ctx, topicPartitions(slices.Collect(maps.Keys(waiting)))...)
	for t, fallback := range waiting {
		offset, found := offsets[t.TopicPartition]
		switch err := errorOf(t.TopicPartition, loadErr); {
		case err != nil && !hopeless(err):
			c.fetcher.Delay(t.Partition, fmt.Errorf("load the committed offset: %w", err))
			continue
		case err != nil:
			c.fetcher.Fail(t.Partition, fmt.Errorf("load the committed offset: %w", err))
		case found && offset.Offset >= 0:
			t.committed.CompareAndSwap(noOffset, offset.Offset)
			c.fetcher.Start(t.Partition, fetch.Target{Position: positionOf(offset)})
		default:
			c.fetcher.Start(t.Partition, fallback.target)
		}
		delete(waiting, t)
	}
}
