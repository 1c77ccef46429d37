package compress

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/pierrec/lz4/v4"
)

const (
	// lz4 decodes a block straight into the output when this much is spare.
	readStep = 64 << 10
	// Scratch space that a rare huge batch has grown is left to the collector.
	maxPooledScratch = 8 << 20
)

var errLyingSize = errors.New("the stated size is more than the data can hold")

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
	return c.decompress(dst, src, MaxDecompressedSize)
}

// DecompressAtMost is Decompress with a lower limit than MaxDecompressedSize. It fails with
// ErrTooLarge soon after the result has passed limit bytes, and so takes little more memory than that.
func (c Codec) DecompressAtMost(dst, src []byte, limit int) ([]byte, error) {
	if c == None && len(src) > limit {
		return nil, ErrTooLarge
	}
	return c.decompress(dst, src, min(max(limit, 0), MaxDecompressedSize))
}

func (c Codec) decompress(dst, src []byte, limit int) ([]byte, error) {
	var err error
	switch c {
	case None:
		dst = append(dst, src...)
	case Snappy:
		dst, err = decodeSnappy(dst, src, limit)
	case Gzip, LZ4, Zstd:
		dst, err = decodePooled(c, dst, src, limit)
	default:
		return nil, errUnknown(c)
	}
	if err != nil {
		return nil, fmt.Errorf("decompress %s: %w", c, err)
	}
	return dst, nil
}

func decodePooled(c Codec, dst, src []byte, limit int) ([]byte, error) {
	d := streamDecoders.Get().(*streamDecoder)
	defer streamDecoders.Put(d)
	if cap(dst) > 0 || c == Zstd && zstdStatesItsSize(src) {
		return d.decode(c, dst, src, limit)
	}
	out, err := d.decode(c, d.scratch[:0], src, limit)
	if err != nil {
		return nil, err
	}
	if cap(out) <= maxPooledScratch {
		d.scratch = out
	}
	return append(dst, out...), nil
}

func (d *streamDecoder) decode(c Codec, dst, src []byte, limit int) ([]byte, error) {
	if len(src) == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	if c == Zstd {
		return decodeZstd(dst, src, limit)
	}
	d.src.Reset(src)
	defer d.src.Reset(nil)
	if c == Gzip {
		if err := d.gzip.Reset(&d.src); err != nil {
			return nil, err
		}
		return appendAll(dst, &d.gzip, limit)
	}
	if d.lz4 == nil {
		d.lz4 = lz4.NewReader(nil)
	}
	d.lz4.Reset(&d.src)
	return appendAll(dst, d.lz4, limit)
}

func appendAll(dst []byte, r io.Reader, limit int) ([]byte, error) {
	start := len(dst)
	for {
		if cap(dst)-len(dst) < readStep {
			have := len(dst) - start
			dst = slices.Grow(dst, min(have, limit-have)+readStep)
		}
		n, err := r.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
		switch {
		case len(dst)-start > limit:
			return nil, ErrTooLarge
		case err == io.EOF:
			return dst, nil
		case err != nil:
			return nil, err
		}
	}
}
