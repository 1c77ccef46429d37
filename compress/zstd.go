package compress

import (
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

const (
	zstdMaxBlockSize = 128 << 10
	// The library copies in wide words when this much is spare after the output.
	zstdSlack = 32
)

// The decoder is made at start-up so that its channel belongs to no
// testing/synctest bubble. It starts no goroutine, and its options are valid.
var zstdDecoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(MaxDecompressedSize))

// zstdCappedDecoder stops where the capacity of its output ends.
var zstdCappedDecoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(MaxDecompressedSize), zstd.WithDecodeAllCapLimit(true))

// decodeZstd gives the library one frame at a time. Left to itself it allocates
// a frame's stated size unchecked, and copies all its output for each further frame.
func decodeZstd(dst, src []byte, limit int) ([]byte, error) {
	for start := len(dst); len(src) > 0; {
		var header zstd.Header
		if err := header.Decode(src); err != nil {
			return nil, err
		}
		size, blocks := zstdFrameSize(src, &header)
		switch {
		case size > int64(len(src)):
			return nil, io.ErrUnexpectedEOF
		case header.FrameContentSize > blocks*zstdMaxBlockSize:
			return nil, errLyingSize
		case header.FrameContentSize > uint64(limit-(len(dst)-start)):
			return nil, ErrTooLarge
		}
		var err error
		if room := limit - (len(dst) - start); !header.HasFCS && limit < MaxDecompressedSize && blocks*zstdMaxBlockSize > uint64(room) {
			dst, err = zstdCappedDecoder.DecodeAll(src[:size], slices.Grow(dst, room+zstdSlack))
		} else {
			dst, err = zstdDecoder.DecodeAll(src[:size], slices.Grow(dst, int(header.FrameContentSize)+zstdSlack))
		}
		switch {
		case errors.Is(err, zstd.ErrDecoderSizeExceeded), len(dst)-start > limit:
			return nil, ErrTooLarge
		case err != nil:
			return nil, err
		}
		src = src[size:]
	}
	return dst, nil
}

// zstdFrameSize walks the blocks of the frame that src begins (RFC 8878, section 3.1).
func zstdFrameSize(src []byte, header *zstd.Header) (size int64, blocks uint64) {
	const (
		blockHeaderSize = 3
		runLengthBlock  = 1
		checksumSize    = 4
	)
	size = int64(header.HeaderSize) + int64(header.SkippableSize)
	for last := header.Skippable; !last; blocks++ {
		size += blockHeaderSize
		if size > int64(len(src)) {
			break
		}
		block := int64(src[size-3]) | int64(src[size-2])<<8 | int64(src[size-1])<<16
		last = block&1 == 1
		if block>>1&3 == runLengthBlock {
			size++
		} else {
			size += block >> 3
		}
	}
	if header.HasCheckSum {
		size += checksumSize
	}
	return size, blocks
}

func zstdStatesItsSize(src []byte) bool {
	var header zstd.Header
	return header.Decode(src) == nil && header.HasFCS
}
