package consumer

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/metadata"
)

// Batch is the messages of one Poll, in order within each partition.
type Batch struct {
	consumer   *Consumer
	parts      []*part
	transacted atomic.Bool
}

// part is one partition's share of a batch.
type part struct {
	tenure  *tenure
	version uint64
	serial  uint64
	first   records.Cursor
	lentAt  time.Time

	// claimed is the offset below which All has yielded every record. The next
	// Poll seals the part by inverting its bits, and takes the rest. All moves it
	// by compare-and-swap, so each record goes to one of them whatever the timing.
	claimed atomic.Int64
}

func (p *part) yielded() int64 {
	claimed := p.claimed.Load()
	return max(claimed, ^claimed)
}

// seal stops All from going further, and returns the records that it has not yielded.
func (p *part) seal() records.Cursor {
	for {
		claimed := p.claimed.Load()
		if claimed < 0 || p.claimed.CompareAndSwap(claimed, ^claimed) {
			rest := p.first
			rest.SkipTo(p.yielded())
			return rest
		}
	}
}

func (p *part) stale() bool { return p.tenure.Version() != p.version }

// Len returns the number of messages that Poll put in the batch.
func (b *Batch) Len() int {
	if b == nil {
		return 0
	}
	n := 0
	for _, p := range b.parts {
		n += p.first.Len()
	}
	return n
}

// All yields the batch's messages, decoding each as it goes. It cannot fail.
//
// Messages that it has not yielded by the next Poll come again there, and not
// here; so do those of a partition that is paused meanwhile. Ranging over it a
// second time starts again from the first message.
func (b *Batch) All() iter.Seq[Message] {
	return func(yield func(Message) bool) {
		if b == nil {
			return
		}
		for _, p := range b.parts {
			if !p.each(yield) {
				return
			}
		}
	}
}

func (p *part) each(yield func(Message) bool) bool {
	decoder := newDecoder(p.tenure.TopicPartition)
	cursor := p.first // as the loop's own variable it would be copied in every turn
	for ; cursor.Len() > 0; cursor.Advance() {
		decoder.read(&cursor)
		if !p.claim(decoder.message.Offset) {
			break
		}
		if !yield(decoder.message) {
			return false
		}
	}
	return true
}

func (p *part) claim(offset int64) bool {
	for {
		claimed := p.claimed.Load()
		if offset < max(claimed, ^claimed) {
			return true
		}
		if claimed < 0 || p.stale() {
			return false
		}
		if p.claimed.CompareAndSwap(claimed, offset+1) {
			return true
		}
	}
}

// Commit commits what the batch's All has yielded so far, and with it every
// earlier record of those partitions. It never takes an offset back to an older
// batch. A standalone consumer without Config.Offsets commits nothing.
//
// It retries passing failures until ctx ends. If some partitions fail the others
// are still committed, and a *group.OffsetError has each failure; that of a
// partition which has been given up or lost since the Poll is ErrNotOwned.
func (c *Consumer) Commit(ctx context.Context, batch *Batch) error {
	if err := c.beginCommit(ctx); err != nil {
		return err
	}
	defer c.endCommit()
	if batch == nil || len(batch.parts) == 0 || !c.keepsOffsets() {
		return nil
	}
	if batch.consumer != c {
		return errors.New("consumer: the batch to commit came from another consumer")
	}
	if batch.transacted.Load() { // if the transaction was aborted, this would skip its messages
		return errors.New("consumer: the batch was given to Transact, which alone commits it")
	}
	offsets := map[*tenure]ottla.Offset{}
	for _, p := range batch.parts {
		if yielded := p.yielded(); yielded > p.first.Offset() && p.serial >= p.tenure.committedPart {
			offsets[p.tenure] = offsetAt(p.first.PositionAt(yielded))
		}
	}
	failed := c.commit(ctx, offsets)
	batch.noteCommitted(offsets, failed)
	return c.commitError(failed)
}

func (b *Batch) noteCommitted(sent map[*tenure]ottla.Offset, failed map[metadata.TopicPartition]error) {
	for _, p := range b.parts {
		if _, ok := sent[p.tenure]; ok && failed[p.tenure.TopicPartition] == nil {
			p.tenure.committedPart = p.serial
		}
	}
}
