package records

import (
	"encoding/binary"

	"github.com/pierrec/lz4/v4"
)

// The flags of an lz4 frame's descriptor.
const (
	lz4Magic = 0x184d2204

	lz4Version       = 1 << 6
	lz4Independent   = 1 << 5
	lz4ContentSize   = 1 << 3
	lz4ContentSum    = 1 << 2
	lz4StoredBlock   = 1 << 31
	lz4SmallestBlock = 64 << 10
)

// lz4Blocks decompresses the usual kind of frame into buf, and reports false
// for anything else or larger, which is then for the library's reader to judge.
//
// That reader copies the data twice and checks the frame's own checksum, which
// together cost half as much as decompressing. The batch's CRC has already vouched for these bytes.
func lz4Blocks(buf, frame []byte) (data []byte, ok bool) {
	le := binary.LittleEndian
	if len(frame) < 7 || le.Uint32(frame) != lz4Magic || frame[4]&^(lz4ContentSize|lz4ContentSum) != lz4Version|lz4Independent {
		return nil, false
	}
	at, trailer := 7, int(frame[4]&lz4ContentSum) // the checksum takes as many bytes as its flag is worth
	if frame[4]&lz4ContentSize != 0 {
		at += 8
	}
	data = buf[:0]
	for len(frame)-at >= 4 {
		word := le.Uint32(frame[at:])
		size := int(word &^ lz4StoredBlock)
		at += 4
		if word == 0 || size > len(frame)-at {
			return data, word == 0 && len(frame)-at == trailer
		}
		block, room := frame[at:at+size], data[len(data):cap(data)]
		n, err := len(block), error(nil)
		if word&lz4StoredBlock == 0 {
			n, err = lz4.UncompressBlock(block, room)
		} else {
			copy(room, block)
		}
		if err != nil || n > len(room) {
			return nil, false
		}
		data, at = data[:len(data)+n], at+size
	}
	return nil, false
}

// lz4 decompresses a frame, which seldom states its size. Neighbours shrink
// alike, so a large one goes straight to memory sized by the last, which saves a copy.
func (s *slab) lz4(frame []byte) (data []byte, ok bool) {
	large := len(frame) > smallBatch
	if guess := s.scratch.lz4Growth * 1.06 * float64(len(frame)); large && guess > 0 && guess <= maxScratch {
		data, ok = lz4Blocks(make([]byte, int(guess)), frame)
		if ok {
			s.bytes += int(guess)
		}
	}
	if !ok {
		data, ok = lz4Blocks(s.scratch.forLZ4(frame), frame)
		if !ok {
			return nil, false
		}
		data = s.keep(data)
	}
	if large {
		s.scratch.lz4Growth = float64(len(data)) / float64(len(frame))
	}
	return data, true
}

// forLZ4 returns room for a frame that has shrunk up to sixteenfold, within maxScratch.
func (s *Scratch) forLZ4(frame []byte) []byte {
	if room := min(lz4SmallestBlock+16*min(len(frame), maxScratch), maxScratch); cap(s.buf) < room {
		s.buf = make([]byte, 0, room)
	}
	return s.buf[:0]
}
