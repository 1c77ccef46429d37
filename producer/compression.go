package producer

import (
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
)

// callersCompressAbove is the backlog of a node at which callers begin to compress.
const callersCompressAbove = 2 << 20

// batchCompressor compresses batches for senders and, one at a time, for callers.
//
// A caller that has outrun compression does some of it, in place of filling the
// buffer and then waiting. Two cores then share the work, and a batch is
// compressed while it is still in the cache.
type batchCompressor struct {
	codec      compress.Codec
	compressor *compress.Compressor
	maxScratch int

	// The producer's lock guards callerBusy, and the caller that has set it owns the scratch space.
	callerBusy    bool
	callerScratch []byte
}

// compress shrinks, in place and once, a batch whose buffer the caller has. It returns the scratch space to keep.
func (c *batchCompressor) compress(b *batch, scratch []byte) []byte {
	if b.triedCompression() || c.codec == compress.None {
		return scratch
	}
	b.uncompressedSize = len(b.buf)
	records := b.buf[wire.BatchHeaderSize:]
	compressed, err := c.compressor.Compress(scratch[:0], records)
	// After an error the batch is still valid as it stands.
	if err == nil && len(compressed) < len(records) {
		b.buf = append(b.buf[:wire.BatchHeaderSize], compressed...)
		b.codec = c.codec
	}
	if cap(compressed) > c.maxScratch {
		return nil
	}
	return compressed
}

// compressInCaller may compress a batch that the caller has just filled. It is
// called with the producer's lock held, and lets go of it meanwhile.
func (c *batchCompressor) compressInCaller(b *batch) {
	part := b.part
	p := part.p
	switch {
	case c.codec == compress.None || c.callerBusy:
		return
	case b.activity != idle || b.triedCompression() || b.isNumbered() || b.state == batchSettled:
		return
	case part.isFailing() || part.sender.account.bytes < callersCompressAbove:
		return
	}
	c.callerBusy = true
	b.activity = compressing
	p.workers.Add(1)
	defer p.workers.Done()
	p.mu.Unlock()
	c.callerScratch = c.compress(b, c.callerScratch)
	p.mu.Lock()
	c.callerBusy = false
	part.returnBuffer(b, idle)
	part.wakeSender(0)
}
