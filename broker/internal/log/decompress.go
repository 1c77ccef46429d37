package log

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// A batch of a few KiB can hold hundreds of MiB, and only decompressing it tells. So a batch
// is first given a small room, which anyone may have at once. One that does not fit starts
// again in a larger room, for which it waits its turn at a Budget. It holds one room at a time,
// and waits for nothing while it does, so the turns always come.

const (
	// smallRoom is as much as a small request may take without waiting.
	smallRoom = 2 << 20
	// roomGrowth keeps the work of the failed tries to a third of the last one's room.
	roomGrowth = 4
	// roomSlack is what decoders may write past the end of their result.
	roomSlack = 256 << 10
)

// mediumRooms holds *[]byte of the second size, which real producers may need for every batch.
var mediumRooms = sync.Pool{New: func() any { return new(make([]byte, 0, smallRoom*roomGrowth+roomSlack)) }}

// Budget bounds the memory of the large batches that a node's logs have decompressed at a time. Nil has no bound.
type Budget struct {
	shares *semaphore.Weighted
	size   int64
}

// NewBudget returns one of so many bytes. A batch that needs more is decompressed alone.
func NewBudget(size int64) *Budget { return &Budget{semaphore.NewWeighted(size), size} }

// take returns the function that gives the bytes back.
func (b *Budget) take(bytes int64) (release func()) {
	if b == nil {
		return func() {}
	}
	bytes = min(bytes, b.size)
	_ = b.shares.Acquire(context.Background(), bytes) // It fails only with its context.
	return func() { b.shares.Release(bytes) }
}

// decompressed is a batch's encoded records. They are valid until release.
type decompressed struct {
	records []byte
	small   *[]byte // This is the pooled buffer that holds them, if one does.
	free    func()  // It gives a larger room back, if they have one.
}

func (d decompressed) release() {
	if d.small != nil {
		putBuffer(d.small)
	}
	if d.free != nil {
		d.free()
	}
}

// decompress returns a batch's records. After an error there is nothing to release.
func (e *Env) decompress(batch wire.Batch, codec compress.Codec) (decompressed, error) {
	body := batch[wire.BatchHeaderSize:]
	if codec == compress.None {
		return decompressed{records: body}, nil
	}
	small := getBuffer()
	if cap(*small) == 0 {
		*small = make([]byte, 0, 64<<10) // With no capacity the result would be memory that is not to be reused.
	}
	records, err := codec.DecompressAtMost((*small)[:0], body, smallRoom)
	if err == nil {
		*small = records
		return decompressed{records: records, small: small}, nil
	}
	putBuffer(small)
	for room := smallRoom; errors.Is(err, compress.ErrTooLarge) && room < compress.MaxDecompressedSize; {
		room = min(room*roomGrowth, compress.MaxDecompressedSize)
		buffer, free := e.takeRoom(room)
		records, err = codec.DecompressAtMost(buffer, body, room)
		if err == nil {
			return decompressed{records: records, free: free}, nil
		}
		free()
	}
	return decompressed{}, fmt.Errorf("%w: %w", err, protocol.ErrInvalidRecord)
}

// takeRoom counts a room twice, for the copy that may be made of its records and for what the collector has yet to free.
func (e *Env) takeRoom(size int) (buffer []byte, free func()) {
	release := e.Decompression.take(2 * int64(size))
	if size > smallRoom*roomGrowth {
		return make([]byte, 0, size+roomSlack), release
	}
	pooled := mediumRooms.Get().(*[]byte)
	return *pooled, func() {
		mediumRooms.Put(pooled)
		release()
	}
}
