package compress_test

import (
	"bytes"
	"errors"
	"runtime"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/ottla/ottla/compress"
)

// Java's producer writes zstd as a stream, whose frame does not state its size.
func TestALimitBoundsTheMemoryForAFrameOfUnknownSize(t *testing.T) {
	const size, limit = 16 << 20, 1 << 20
	var frame bytes.Buffer
	stream, err := zstd.NewWriter(&frame, zstd.WithEncoderConcurrency(1))
	if err != nil {
		t.Fatal(err)
	}
	_, err = stream.Write(make([]byte, size))
	if err := errors.Join(err, stream.Close()); err != nil {
		t.Fatal(err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = compress.Zstd.DecompressAtMost(nil, frame.Bytes(), limit)
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, compress.ErrTooLarge) || spent > size/2 {
		t.Errorf("got %v after allocating %d bytes", err, spent)
	}
	if _, err := compress.Zstd.DecompressAtMost(nil, frame.Bytes(), size-1); !errors.Is(err, compress.ErrTooLarge) {
		t.Errorf("one byte over the limit: got %v", err)
	}
	if got, err := compress.Zstd.DecompressAtMost([]byte("x"), frame.Bytes(), size); err != nil || len(got) != size+1 {
		t.Errorf("at the limit: got %d bytes and %v", len(got), err)
	}
}
