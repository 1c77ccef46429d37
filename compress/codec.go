// Package compress holds Kafka's compression codecs, framed as Kafka frames them.
//
// Most programs need only a constant from it:
//
//	producer.Config{Compression: compress.LZ4}
package compress

import (
	"errors"
	"fmt"
	"strings"
)

// Codec is a compression algorithm. Its value is the one that a record batch carries.
type Codec int8

// The codecs that Kafka defines.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// MaxDecompressedSize is the most that one call of Decompress yields. Kafka
// limits only the compressed size of a batch, by default to 1 MiB.
const MaxDecompressedSize = 256 << 20

// ErrTooLarge reports data that expands beyond MaxDecompressedSize.
var ErrTooLarge = errors.New("data expands beyond the limit of 256 MiB a batch")

var codecNames = [...]string{None: "none", Gzip: "gzip", Snappy: "snappy", LZ4: "lz4", Zstd: "zstd"}

// Parse returns the codec with one of Kafka's names: none, gzip, snappy, lz4 or zstd.
func Parse(name string) (Codec, error) {
	for codec, known := range codecNames {
		if strings.EqualFold(name, known) {
			return Codec(codec), nil
		}
	}
	return None, fmt.Errorf("unknown compression codec %q: use one of %s", name, strings.Join(codecNames[:], ", "))
}

// String returns Kafka's name for the codec.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec(%d)", int8(c))
	}
	return codecNames[c]
}

func errUnknown(c Codec) error {
	return fmt.Errorf("unknown compression codec %d: use one of %s", int8(c), strings.Join(codecNames[:], ", "))
}
