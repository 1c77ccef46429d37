package producer

import "github.com/ottla/ottla/compress"

// assistAbove is the backlog at which callers begin to compress.
const assistAbove = 2 << 20

// assistance lets a caller that has outrun compression do some of it, in place
// of filling the buffer and then waiting. Two cores then share the work, and a
// batch is compressed while it is still in the cache.
type assistance struct {
	busy    bool // one caller at a time, so that there is one scratch buffer
	scratch []byte
}

// assist may compress a batch that the caller has just filled. It is called with the lock held, and lets go of it meanwhile.
func (p *Producer) assist(b *batch) {
	part, a := b.part, &p.assistance
	switch {
	case p.cfg.Compression == compress.None || a.busy || b.writing || b.packed || b.numbered || b.settled:
		return
	case part.inTrouble() || part.sender.bytes < assistAbove:
		return
	case p.txn != nil: // an abort drops what is queued, and could not drop this
		return
	}
	a.busy, b.writing, part.lastSize = true, true, len(b.buf)
	p.sending.Add(1)
	defer p.sending.Done()
	p.mu.Unlock()
	a.scratch = p.pack(b, a.scratch)
	p.mu.Lock()
	a.busy = false
	p.endWriting(b)
	if part.sender != nil {
		part.sender.alarm.ringBy(0)
	}
}

// pack compresses a batch whose writing flag the caller has set, and returns the scratch space to keep.
func (p *Producer) pack(b *batch, scratch []byte) []byte {
	if scratch = b.pack(p.cfg.Compression, p.compressor, scratch); cap(scratch) > 2*p.cfg.BatchBytes+minBufferBytes {
		return nil
	}
	return scratch
}
