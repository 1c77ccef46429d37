package compress

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// lz4 decodes a block straight into the output when this much is spare.
	readStep = 64 << 10
	// Scratch space that a rare huge batch has grown is left to the collector.
	maxPooledScratch = 8 << 20
	// A four-byte run-length block yields at most 128 KiB.
	zstdMaxExpansion = 32 << 10
)

var errLyingSize = errors.New("the stated size is more than the data can hold")

// The decoder is made at start-up so that its channel belongs to no
// testing/synctest bubble. It starts no goroutine, and its options are valid.
var zstdDecoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(MaxDecompressedSize))

var streamDecoders = sync.Pool{New: func() any { return new(streamDecoder) }}

type streamDecoder struct {
	src     bytes.Reader
	gzip    gzip.Reader
	lz4     *lz4.Reader
	scratch []byte
}

// Decompress appends the decompressed form of src to dst. With a nil dst the
// result is one new allocation that fits it closely.
func (c Codec) Decompress(dst, src []byte) ([]byte, error) {
	var err error
	switch c {
	case None:
		dst = append(dst, src...)
	case Snappy:
		dst, err = decodeSnappy(dst, src)
	case Gzip, LZ4, Zstd:
		dst, err = decodePooled(c, dst, src)
	default:
		return nil, errUnknown(c)
	}
	if err != nil {
		return nil, fmt.Errorf("decompress %s: %w", c, err)
	}
	return dst, nil
}

func decodePooled(c Codec, dst, src []byte) ([]byte, error) {
	d := streamDecoders.Get().(*streamDecoder)
	defer streamDecoders.Put(d)
	if cap(dst) > 0 {
		return d.decode(c, dst, src)
	}
	out, err := d.decode(c, d.scratch[:0], src)
	if err != nil {
		return nil, err
	}
	if cap(out) <= maxPooledScratch {
		d.scratch = out
	}
	return append(dst, out...), nil
}

func (d *streamDecoder) decode(c Codec, dst, src []byte) ([]byte, error) {
	if len(src) == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	if c == Zstd {
		return decodeZstd(dst, src)
	}
	d.src.Reset(src)
	defer d.src.Reset(nil)
	if c == Gzip {
		if err := d.gzip.Reset(&d.src); err != nil {
			return nil, err
		}
		return appendAll(dst, &d.gzip)
	}
	if d.lz4 == nil {
		d.lz4 = lz4.NewReader(nil)
	}
	d.lz4.Reset(&d.src)
	return appendAll(dst, d.lz4)
}

func appendAll(dst []byte, r io.Reader) ([]byte, error) {
	start := len(dst)
	for {
		if cap(dst)-len(dst) < readStep {
			have := len(dst) - start
			dst = slices.Grow(dst, min(have, MaxDecompressedSize-have)+readStep)
		}
		n, err := r.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
		switch {
		case len(dst)-start > MaxDecompressedSize:
			return nil, ErrTooLarge
		case err == io.EOF:
			return dst, nil
		case err != nil:
			return nil, err
		}
	}
}

func decodeZstd(dst, src []byte) ([]byte, error) {
	// The library allocates the stated size before it reads a block.
	var header zstd.Header
	if header.Decode(src) == nil && header.HasFCS && header.FrameContentSize/zstdMaxExpansion > uint64(len(src)) {
		return nil, errLyingSize
	}
	dst, err := zstdDecoder.DecodeAll(src, dst)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, ErrTooLarge
	}
	return dst, err
}
