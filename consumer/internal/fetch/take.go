package fetch

import (
	"time"

	"github.com/ottla/ottla/consumer/internal/records"
)

// Chunk is the next piece of one partition. It may have no records, and then
// only tells of a new position.
type Chunk struct {
	Partition *Partition
	// Version is the partition's version when the chunk was taken.
	Version uint64
	Records records.Cursor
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
		f.ready[0], f.ready, p.queued = nil, f.ready[1:], false
		if !p.deliverable() {
			continue
		}
		chunk, ok := f.takeFrom(p, mode)
		if ok && mode.Hold {
			p.heldSince = time.Now()
		}
		if f.offer(p); ok {
			p.lastTake = f.takes
			return chunk, true
		}
	}
	return Chunk{}, false
}

func (f *Fetcher) takeFrom(p *Partition, mode Mode) (Chunk, bool) {
	chunk := Chunk{Partition: p, Version: p.Version()}
	switch {
	case len(p.segments) > 0:
		var ok bool
		if chunk.Records, ok = f.cut(p, mode); !ok {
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
	chunk.Jump, p.jump, p.announce = p.jump, nil, false
	return chunk, true
}

// cut takes a piece off the partition's first segment. It lets go of the mutex
// meanwhile, and reports false if the segment was discarded in that time.
func (f *Fetcher) cut(p *Partition, mode Mode) (records.Cursor, bool) {
	first, version := p.segments[0], p.Version()
	f.mu.Unlock()
	cursor, err := first.Cut(mode.Bytes, mode.Detach, &f.scratch)
	f.mu.Lock()
	if p.Version() != version || len(p.segments) == 0 || p.segments[0].reply != first.reply {
		return records.Cursor{}, false
	}
	p.segments[0], p.taken = first, first.From()
	f.clock++
	p.turn = turn{last: f.clock, previous: p.turn.last, from: cursor.Position().Offset}
	p.inTransit.Store(true)
	switch {
	case err != nil:
		f.discard(p)
		p.err = err
	case first.Empty():
		f.dropSegment(p)
		f.replanFor(p)
	}
	return cursor, true
}
