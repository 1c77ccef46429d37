package compress_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/golang/snappy"

	"github.com/ottla/ottla/compress"
)

func FuzzCodecFraming(f *testing.F) {
	const limit = 1 << 20
	compressors := make([]*compress.Compressor, len(codecs))
	for i, codec := range codecs {
		compressors[i], _ = compress.NewCompressor(codec, 0)
		packed, _ := compressors[i].Compress(nil, words(300))
		f.Add(uint8(i), packed)
		f.Add(uint8(i), slices.Concat(packed, packed))
	}
	block := snappy.Encode(nil, words(100))
	block = append(binary.BigEndian.AppendUint32(nil, uint32(len(block))), block...)
	f.Add(uint8(slices.Index(codecs, compress.Snappy)), slices.Concat([]byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01"), block, block))
	f.Add(uint8(slices.Index(codecs, compress.Zstd)), []byte("\x50\x2a\x4d\x18\x02\x00\x00\x00ab")) // a frame to skip

	f.Fuzz(func(t *testing.T, choice uint8, data []byte) {
		i := int(choice) % len(codecs)
		codec := codecs[i]
		plain, err := codec.DecompressUpTo(data, limit)
		if len(plain) > limit {
			t.Fatalf("%s gave %d bytes", codec, len(plain))
		}
		if !errors.Is(err, compress.ErrTooLarge) {
			appended, errAgain := codec.Decompress([]byte("kept"), data)
			if (err == nil) != (errAgain == nil) || err == nil && string(appended) != "kept"+string(plain) {
				t.Fatalf("%s gave %.50q, %v, but appended %.50q, %v", codec, plain, err, appended, errAgain)
			}
		}
		// The pooled decoder that has just met bad input must still read good input.
		packed, err := compressors[i].Compress(nil, data)
		if err == nil {
			plain, err = codec.Decompress(nil, packed)
		}
		if len(data) > 0 && (err != nil || !bytes.Equal(plain, data)) {
			t.Fatalf("%s turned the input into %.50q: %v", codec, plain, err)
		}
	})
}
