package fetch

import (
	"time"

	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/metadata"
)

// Chunk is the next piece of one partition. It may have no records, and then
// only tells of a new position.
type Chunk struct {
	Partition *Partition
	// Version is the partition's version when the chunk was taken.
	Version uint64
	Records records.Cursor
	// Finished is the ranges that are left out of Records, and of the chunks after it.
	Finished records.Finished
	// Topic is the id of the topic that the records are in, or zero if that is not known.
	Topic     metadata.TopicID
	FetchedAt time.Time
	// Moved says that the chunk does not follow the last one, but a start, a seek or a jump.
	Moved bool
	// Jump, if not nil, happened just before these records.
	Jump *Jump
	// Err, if not nil, has stopped the partition at the position of Records,
	// which then holds none. The position is -1 if there was none yet.
	Err error
}

// Mode says how a reader takes chunks.
type Mode struct {
	// Bytes is the size, decompressed, at which a chunk is full.
	Bytes int
	// Hold makes the chunk's partition give no more until Want.
	Hold bool
	// Detach gives the chunk memory of its own, for a reader that may keep it
	// for long. Otherwise it keeps a whole reply alive.
	Detach bool
	// More adds to what the calls since the last one without it have taken. Take
	// then stops short of an error, and of a second chunk of the same partition.
	More bool
	// Idle, if set, is asked before a chunk that has Moved or an error. If it says
	// that the reader is not done with the earlier chunks, the partition is put on hold.
	Idle func(*Partition) bool
}

// Take returns a chunk of whichever partition has waited longest. It never blocks.
func (f *Fetcher) Take(mode Mode) (Chunk, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !mode.More {
		f.takes++
	}
	for len(f.ready) > 0 {
		p := f.ready[0]
		if mode.More && p.deliverable() && (p.lastTake == f.takes || p.err != nil && len(p.segments) == 0) {
			break
		}
		f.ready[0] = nil
		f.ready = f.ready[1:]
		p.queued = false
		if !p.deliverable() {
			continue
		}
		breaks := p.announce || len(p.segments) == 0
		if breaks && mode.Idle != nil && !mode.Idle(p) {
			f.hold(p)
			continue
		}
		chunk, ok := f.takeFrom(p, mode)
		if ok && mode.Hold {
			f.hold(p)
		}
		f.offer(p)
		if ok {
			p.lastTake = f.takes
			return chunk, true
		}
	}
	return Chunk{}, false
}

func (f *Fetcher) takeFrom(p *Partition, mode Mode) (Chunk, bool) {
	chunk := Chunk{Partition: p, Version: p.Version(), Topic: p.topicID, Finished: p.finished.Finished}
	from := p.taken
	switch {
	case len(p.segments) > 0:
		chunk.FetchedAt = p.segments[0].fetchedAt
		var ok bool
		chunk.Records, ok = f.cut(p, mode)
		if !ok {
			return Chunk{}, false
		}
	case p.phase != reading:
		chunk.Records, chunk.Err = records.At(records.Position{Offset: unknown}), p.err
		return chunk, true
	case p.announce:
		chunk.Records = records.At(p.taken)
	default:
		chunk.Records, chunk.Err = records.At(p.taken), p.err
	}
	if p.announce && p.recreated {
		p.origin = &ledger.Origin{Progress: ledger.Progress{Topic: p.topicID, Position: from}, Recreated: true}
		p.recreated = false
	}
	chunk.Jump, chunk.Moved = p.jump, p.announce
	p.jump, p.announce = nil, false
	return chunk, true
}

// cut takes a piece off the partition's first segment. It lets go of the mutex
// meanwhile, and reports false if the segment was discarded in that time.
func (f *Fetcher) cut(p *Partition, mode Mode) (records.Cursor, bool) {
	first, version := p.segments[0], p.Version()
	finished := p.finished.Finished
	f.mu.Unlock()
	cursor, err := first.Cut(mode.Bytes, mode.Detach || p.delayed, &f.scratch)
	cursor = cursor.Without(finished)
	f.mu.Lock()
	if p.Version() != version || len(p.segments) == 0 || p.segments[0].reply != first.reply {
		return records.Cursor{}, false
	}
	p.segments[0], p.taken = first, first.From()
	p.finished.Finished = p.finished.From(p.taken.Offset)
	f.clock++
	p.turn = turn{last: f.clock, previous: p.turn.last, from: cursor.Position().Offset}
	p.inTransit.Store(true)
	switch {
	case p.taken.Offset >= p.limit:
		cursor = cursor.Below(p.limit)
		p.taken = cursor.End()
		f.discard(p)
	case err != nil:
		f.discard(p)
		p.err = err
	case first.Empty():
		f.dropSegment(p)
		f.replanFor(p)
	}
	return cursor, true
}
