package consumer

import (
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/consumer/internal/ledger"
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
	tenure   *tenure
	version  uint64
	serial   uint64
	first    records.Cursor
	count    int // how many records of first the batch has
	counted  int // and how many an earlier batch had, so that the metrics count them once
	topic    metadata.TopicID
	finished records.Finished // what an earlier owner has handled, which is left out
	lentAt   time.Time

	// claimed is the offset below which All has yielded every record. The next
	// Poll seals the part by inverting its bits, and takes the rest. All moves it
	// by compare-and-swap, so each record goes to one of them whatever the timing.
	claimed atomic.Int64

	mu     sync.Mutex // orders Unread and seal
	sealed bool
}

func (p *part) yielded() int64 {
	claimed := p.claimed.Load()
	return max(claimed, ^claimed)
}

// seal stops All from going further, and returns the records that it has not yielded.
func (p *part) seal() records.Cursor {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sealed = true
	for {
		claimed := p.claimed.Load()
		if claimed < 0 || p.claimed.CompareAndSwap(claimed, ^claimed) {
			rest := p.first
			rest.SkipTo(p.yielded())
			return rest
		}
	}
}

func (p *part) stale() bool { return p.tenure.Version() != p.version || p.tenure.Lost() }

// progressAt returns the progress of a reader that is done with the part's records below an offset.
func (p *part) progressAt(offset int64) ledger.Progress {
	position := p.first.PositionAt(offset)
	return ledger.Progress{Topic: p.topic, Position: position, Finished: p.finished.From(position.Offset)}
}

// progress returns how far All has got in each partition of which it has yielded anything.
func (b *Batch) progress() map[*tenure]commit {
	commits := make(map[*tenure]commit, len(b.parts))
	for _, p := range b.parts {
		if yielded := p.yielded(); yielded > p.first.Offset() {
			commits[p.tenure] = commit{Progress: p.progressAt(yielded), advances: true, version: p.version}
		}
	}
	return commits
}

// Len returns the number of messages that Poll put in the batch.
func (b *Batch) Len() int {
	if b == nil {
		return 0
	}
	n := 0
	for _, p := range b.parts {
		n += p.count
	}
	return n
}

// All yields the batch's messages, decoding each as it goes. It cannot fail.
//
// Messages that it has not yielded by the next Poll come again there, and not
// here; so do those of a partition that is paused meanwhile. It yields no more of
// a partition that is lost. Ranging over it a second time starts again from the first message.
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
	for range p.count {
		decoder.read(&cursor)
		if !p.claim(decoder.message.Offset) {
			break
		}
		if !yield(decoder.message) {
			return false
		}
		cursor.Advance()
	}
	return true
}

func (p *part) claim(offset int64) bool {
	for {
		claimed := p.claimed.Load()
		if offset < max(claimed, ^claimed) {
			return !p.tenure.Lost()
		}
		if claimed < 0 || p.stale() {
			return false
		}
		if p.claimed.CompareAndSwap(claimed, offset+1) {
			return true
		}
	}
}

// Unread hands back a message that All has yielded, as for a loop that breaks out on
// a failure. That message and the later ones of its partition then count as not
// yielded: Commit leaves them out, All gives no more of them, and the next Poll has them again.
//
// It must be called before the next Poll, and before the batch is committed.
func (b *Batch) Unread(m Message) error {
	if b != nil {
		for _, p := range b.parts {
			if p.tenure.TopicPartition == m.TopicPartition() && m.Offset >= p.first.Offset() && m.Offset < p.first.End().Offset {
				return p.unread(m.Offset)
			}
		}
	}
	return &Error{m.TopicPartition(), m.Offset, errors.New("it cannot be handed back to a batch that it did not come from")}
}

func (p *part) unread(offset int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sealed {
		return &Error{p.tenure.TopicPartition, offset, errors.New("it is too late to hand it back, as its batch is over: use Seek")}
	}
	p.claimed.Store(^min(offset, p.yielded()))
	return nil
}
