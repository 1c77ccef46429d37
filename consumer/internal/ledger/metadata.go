package ledger

// A commit's metadata is the prefix, which holds the version, and then in base64:
//
//	a hash of the cluster's id     8 bytes
//	the topic's id                 16 bytes
//	the offset that it belongs to  8 bytes
//	the epoch of the ranges        4 bytes
//	the ranges                     any length
//	a CRC-32 of all that           4 bytes
//
// Each range is two numbers in Elias's gamma code: the count of unfinished offsets
// before it plus one, and its own length. That is never much longer than a
// bitmap, and a long run costs only its logarithm.

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"hash/fnv"
	"math"
	"math/bits"
	"strings"

	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/metadata"
)

const (
	prefix = "ottla1:"
	// maxMetadata is the default of Kafka's offset.metadata.max.bytes.
	maxMetadata = 4096
	headerSize  = 8 + 16 + 8 + 4
	crcSize     = 4
	maxBits     = ((maxMetadata-len(prefix))/4*3 - headerSize - crcSize) * 8
)

var encoding = base64.RawURLEncoding.Strict()

// Fits reports whether a commit has room for the ranges between so many unfinished
// records, however they are spread over a span of offsets. It stays true as they finish.
func Fits(unfinished int, span int64) bool {
	if unfinished == 0 {
		return true
	}
	// A record at a distance d from the last costs at most 4 + 2 log d bits, and the sum is largest when they are evenly spread.
	each := 4 + 2*bits.Len64(uint64(span)/uint64(unfinished))
	return unfinished <= maxBits/each
}

// Encode returns the metadata of a commit. It leaves out the highest ranges if
// they do not all fit, and all of them if they have no epoch to be checked by.
func Encode(cluster string, p Progress) string {
	data := binary.BigEndian.AppendUint64(make([]byte, 0, 64), hashOf(cluster))
	data = append(data, p.Topic[:]...)
	data = binary.BigEndian.AppendUint64(data, uint64(p.Offset))
	data = binary.BigEndian.AppendUint32(data, uint32(p.Finished.Epoch))
	out := bitWriter{data: data}
	at := p.Offset
	for _, r := range p.Finished.From(at).Ranges {
		from := max(r.From, at)
		gap, length := uint64(from-at)+1, uint64(r.To-from)
		if p.Finished.Epoch < 0 || out.bits+gammaSize(gap)+gammaSize(length) > maxBits {
			break
		}
		out.gamma(gap)
		out.gamma(length)
		at = r.To
	}
	data = binary.BigEndian.AppendUint32(out.data, crc32.ChecksumIEEE(out.data))
	return prefix + encoding.EncodeToString(data)
}

// Decode returns the progress that a commit stands for. Metadata that is not
// ours, is damaged, or was written for another cluster or offset adds nothing to the position.
func Decode(cluster string, at records.Position, text string) Progress {
	p := Progress{Position: at}
	data, ok := open(text)
	if !ok || binary.BigEndian.Uint64(data) != hashOf(cluster) || int64(binary.BigEndian.Uint64(data[24:])) != at.Offset {
		return p
	}
	p.Topic = metadata.TopicID(data[8:24])
	if epoch := int32(binary.BigEndian.Uint32(data[32:])); epoch >= 0 && at.Offset >= 0 {
		p.Finished = records.Finished{Ranges: decodeRanges(data[headerSize:], at.Offset), Epoch: epoch}
	}
	return p
}

// IsOurs reports whether Encode wrote the metadata.
func IsOurs(text string) bool {
	_, ok := open(text)
	return ok
}

// open returns the bytes that the checksum covers, if it is right.
func open(text string) ([]byte, bool) {
	text, ok := strings.CutPrefix(text, prefix)
	if !ok {
		return nil, false
	}
	data, err := encoding.DecodeString(text)
	if err != nil || len(data) < headerSize+crcSize {
		return nil, false
	}
	end := len(data) - crcSize
	return data[:end], crc32.ChecksumIEEE(data[:end]) == binary.BigEndian.Uint32(data[end:])
}

// decodeRanges returns none unless all are in order.
func decodeRanges(data []byte, at int64) (ranges []records.Range) {
	in := bitReader{data: data}
	for {
		gap := in.gamma()
		if gap == 0 {
			return ranges // the rest is padding
		}
		length := in.gamma()
		room := uint64(math.MaxInt64 - at)
		if length == 0 || gap == 1 && ranges != nil || gap > room || length > room-gap {
			return nil
		}
		from := at + int64(gap) - 1
		at = from + int64(length)
		ranges = append(ranges, records.Range{From: from, To: at})
	}
}

func hashOf(cluster string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(cluster))
	return hash.Sum64()
}

// The gamma code of a positive number is its binary digits, after one zero for each but the first.
func gammaSize(n uint64) int { return 2*bits.Len64(n) - 1 }

type bitWriter struct {
	data []byte
	bits int
}

func (w *bitWriter) gamma(n uint64) {
	for digit := gammaSize(n) - 1; digit >= 0; digit-- {
		if w.bits%8 == 0 {
			w.data = append(w.data, 0)
		}
		w.data[len(w.data)-1] |= byte(n>>digit&1) << (7 - w.bits%8)
		w.bits++
	}
}

type bitReader struct {
	data []byte
	bits int
}

// gamma returns 0 if the data ends first, or the number is too large.
func (r *bitReader) gamma() uint64 {
	var n uint64
	zeros := 0
	for r.bits < 8*len(r.data) && zeros < 64 {
		n = n<<1 | uint64(r.data[r.bits/8]>>(7-r.bits%8)&1)
		r.bits++
		if n == 0 {
			zeros++
		} else if bits.Len64(n) > zeros {
			return n
		}
	}
	return 0
}
