package compress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/s2"
)

// Kafka has two forms of snappy, and every client reads both: one raw block,
// and xerial's framing, which is a header and then blocks behind their lengths.
const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeaderSize = len(xerialMagic) + 8

	// A three-byte copy yields at most 64 bytes.
	snappyMaxExpansion = 22
)

var errXerialCut = errors.New("xerial block is cut short")

// encodeSnappy uses s2, which is faster. Its decoder would accept blocks that Java's cannot read.
func encodeSnappy(dst, src []byte) []byte {
	dst = slices.Grow(dst, s2.MaxEncodedLen(len(src)))
	return dst[:len(dst)+len(s2.EncodeSnappy(dst[len(dst):cap(dst)], src))]
}

func decodeSnappy(dst, src []byte, limit int) ([]byte, error) {
	total := 0
	err := eachSnappyBlock(src, func(block []byte) error {
		size, err := snappy.DecodedLen(block)
		switch {
		case err != nil:
			return err
		case size/snappyMaxExpansion > len(block):
			return errLyingSize
		case size > limit-total:
			return ErrTooLarge
		}
		total += size
		return nil
	})
	if err != nil {
		return nil, err
	}
	dst = slices.Grow(dst, total)
	err = eachSnappyBlock(src, func(block []byte) error {
		decoded, err := snappy.Decode(dst[len(dst):cap(dst)], block)
		dst = dst[:len(dst)+len(decoded)]
		return err
	})
	return dst, err
}

func eachSnappyBlock(src []byte, visit func(block []byte) error) error {
	if len(src) < xerialHeaderSize || !bytes.HasPrefix(src, []byte(xerialMagic)) {
		return visit(src)
	}
	src = src[xerialHeaderSize:]
	for len(src) > 0 {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return errXerialCut
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		if err := visit(src[4:end]); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}
