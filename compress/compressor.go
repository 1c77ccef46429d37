package compress

import (
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Compressor compresses with one codec at one level, and is safe for concurrent use.
//
// It has its own pool because a zstd encoder holds a channel, which must not
// pass from one testing/synctest bubble to another.
type Compressor struct {
	codec    Codec
	level    int
	encoders sync.Pool
}

type encoder interface {
	encode(dst, src []byte) ([]byte, error)
}

var maxLevels = [...]int{Gzip: 9, LZ4: 9, Zstd: 22}

// NewCompressor returns a compressor. Level 0 is the codec's default; gzip and
// lz4 also take 1 to 9, and zstd 1 to 22. Snappy has no levels.
func NewCompressor(codec Codec, level int) (*Compressor, error) {
	if codec < None || codec > Zstd {
		return nil, errUnknown(codec)
	}
	switch highest := maxLevels[codec]; {
	case level != 0 && highest == 0:
		return nil, fmt.Errorf("compression level %d: %s has no levels, so leave it at 0", level, codec)
	case level < 0 || level > highest:
		return nil, fmt.Errorf("compression level %d: %s takes 1 to %d, or 0 for its default", level, codec, highest)
	}
	return &Compressor{codec: codec, level: level}, nil
}

// Compress appends the compressed form of src to dst. The two must not overlap.
func (c *Compressor) Compress(dst, src []byte) ([]byte, error) {
	switch c.codec {
	case None:
		return append(dst, src...), nil
	case Snappy:
		return encodeSnappy(dst, src), nil
	}
	enc, pooled := c.encoders.Get().(encoder)
	var err error
	if !pooled {
		enc, err = c.newEncoder()
	}
	if err == nil {
		dst, err = enc.encode(dst, src)
	}
	if err != nil {
		return nil, fmt.Errorf("compress %s: %w", c.codec, err)
	}
	c.encoders.Put(enc)
	return dst, nil
}

func (c *Compressor) newEncoder() (encoder, error) {
	switch c.codec {
	case Gzip:
		level := c.level
		if level == 0 {
			level = gzip.DefaultCompression
		}
		w, err := gzip.NewWriterLevel(nil, level)
		return &streamEncoder{stream: w}, err
	case LZ4:
		// The library's default of 4 MiB blocks makes every reader take a
		// 4 MiB buffer, and the batch's CRC makes a checksum redundant.
		w := lz4.NewWriter(nil)
		err := w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(lz4Levels[c.level]))
		return &streamEncoder{stream: w}, err
	default:
		level := zstd.SpeedDefault
		if c.level != 0 {
			level = zstd.EncoderLevelFromZstd(c.level)
		}
		w, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true))
		return zstdEncoder{w}, err
	}
}

var lz4Levels = [...]lz4.CompressionLevel{
	lz4.Fast, lz4.Level1, lz4.Level2, lz4.Level3, lz4.Level4, lz4.Level5, lz4.Level6, lz4.Level7, lz4.Level8, lz4.Level9,
}

type zstdEncoder struct{ *zstd.Encoder }

func (z zstdEncoder) encode(dst, src []byte) ([]byte, error) { return z.EncodeAll(src, dst), nil }

// streamEncoder adapts a codec that writes to an io.Writer.
type streamEncoder struct {
	stream interface {
		io.WriteCloser
		Reset(io.Writer)
	}
	out []byte
}

func (s *streamEncoder) Write(p []byte) (int, error) {
	s.out = append(s.out, p...)
	return len(p), nil
}

func (s *streamEncoder) encode(dst, src []byte) ([]byte, error) {
	s.out = dst
	defer func() { s.out = nil }()
	s.stream.Reset(s)
	if _, err := s.stream.Write(src); err != nil {
		return nil, err
	}
	err := s.stream.Close()
	return s.out, err
}
