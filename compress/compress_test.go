package compress_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/golang/snappy"

	"github.com/ottla/ottla/compress"
)

var codecs = []compress.Codec{compress.Gzip, compress.Snappy, compress.LZ4, compress.Zstd}

func pack(t *testing.T, codec compress.Codec, level int, data []byte) []byte {
	t.Helper()
	c, err := compress.NewCompressor(codec, level)
	if err != nil {
		t.Fatal(err)
	}
	var packed []byte
	for range 2 { // the second time with a pooled encoder
		if packed, err = c.Compress([]byte("kept"), data); err != nil || !bytes.HasPrefix(packed, []byte("kept")) {
			t.Fatalf("%s: got %.10q, %v", codec, packed, err)
		}
	}
	return packed[len("kept"):]
}

func words(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for len(text) < size {
		text = append(text, []string{"order ", "paid ", "shipped ", "1042 ", "refund "}[random.IntN(5)]...)
	}
	return text[:size]
}

func TestRoundTrip(t *testing.T) {
	noise := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, codec := range append(codecs, compress.None) {
		if parsed, err := compress.Parse(codec.String()); parsed != codec || err != nil {
			t.Errorf("%s parses as %s, %v", codec, parsed, err)
		}
		for _, data := range [][]byte{{}, {7}, words(64 << 10), words(300_001), noise, make([]byte, 1<<20)} {
			packed := pack(t, codec, 0, data)
			for _, dst := range [][]byte{nil, []byte("kept")} {
				if got, err := codec.Decompress(dst, packed); err != nil || !bytes.Equal(got, slices.Concat(dst, data)) {
					t.Errorf("%s: %d bytes came back as %d, %v", codec, len(data), len(got)-len(dst), err)
				}
			}
		}
	}
}

func TestAHigherLevelPacksTighter(t *testing.T) {
	data := words(100_000)
	for codec, highest := range map[compress.Codec]int{compress.Gzip: 9, compress.LZ4: 9, compress.Zstd: 22} {
		if low, high := len(pack(t, codec, 1, data)), len(pack(t, codec, highest, data)); high >= low {
			t.Errorf("%s gives %d bytes at level 1 and %d at level %d", codec, low, high, highest)
		}
	}
}

func TestLZ4HasTheFrameThatJavaDemands(t *testing.T) {
	if got, want := pack(t, compress.LZ4, 0, words(100)), "\x04\x22\x4d\x18\x60\x40\x82"; !bytes.HasPrefix(got, []byte(want)) {
		t.Errorf("the frame starts % x, want % x", got[:7], want)
	}
}

const xerialHeader = "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01"

func TestSnappyInXerialFraming(t *testing.T) {
	data, framed := words(100_000), []byte(xerialHeader)
	for chunk := range slices.Chunk(data, 32<<10) {
		block := snappy.Encode(nil, chunk)
		framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(block))), block...)
	}
	if got, err := compress.Snappy.Decompress(nil, framed); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestDataCutShortIsAnError(t *testing.T) {
	for _, codec := range codecs {
		packed := pack(t, codec, 0, words(1000))
		for size := range len(packed) {
			if got, err := codec.Decompress(nil, packed[:size]); err == nil {
				t.Errorf("%s: %d of %d bytes gave %d and no error", codec, size, len(packed), len(got))
			}
		}
	}
}

func TestAStatedSizeIsNotBelieved(t *testing.T) {
	const stated = 200 << 20
	for name, c := range map[string]struct {
		codec compress.Codec
		data  []byte
	}{
		"snappy":       {compress.Snappy, append(binary.AppendUvarint(nil, stated), 0, 'x')},
		"xerial block": {compress.Snappy, binary.BigEndian.AppendUint32([]byte(xerialHeader), stated)},
		"zstd":         {compress.Zstd, append(binary.LittleEndian.AppendUint32([]byte("\x28\xb5\x2f\xfd\xa0"), stated), 9, 0, 0, 'x')},
		"lz4 block":    {compress.LZ4, binary.LittleEndian.AppendUint32([]byte("\x04\x22\x4d\x18\x60\x40\x82"), stated)},
		"unknown":      {5, []byte("x")},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := c.codec.Decompress(nil, c.data)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 1<<20 {
			t.Errorf("%s: error %v after allocating %d bytes", name, err, allocated)
		}
	}
}

// repeated returns the compressed form of count pieces of zeros, each packed alone.
func repeated(t *testing.T, codec compress.Codec, piece, count int) []byte {
	packed, header := pack(t, codec, 0, make([]byte, piece)), ""
	if codec == compress.Snappy {
		packed, header = append(binary.BigEndian.AppendUint32(nil, uint32(len(packed))), packed...), xerialHeader
	}
	return append([]byte(header), bytes.Repeat(packed, count)...)
}

func TestExpansionStopsAtTheCap(t *testing.T) {
	if _, err := compress.Snappy.Decompress(nil, repeated(t, compress.Snappy, 1<<20, 257)); !errors.Is(err, compress.ErrTooLarge) {
		t.Errorf("257 MiB: got %v", err)
	}
	for _, codec := range codecs {
		for _, data := range [][]byte{repeated(t, codec, 1000, 1000), repeated(t, codec, 1_000_000, 1)} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			got, err := codec.DecompressUpTo(data, 1_000_000)
			runtime.ReadMemStats(&after)
			if allocated := after.TotalAlloc - before.TotalAlloc; len(got) != 1_000_000 || err != nil || allocated > 200<<20 {
				t.Errorf("%s at the cap: got %d bytes, %v, after allocating %d", codec, len(got), err, allocated)
			}
			if _, err := codec.DecompressUpTo(data, 999_999); !errors.Is(err, compress.ErrTooLarge) {
				t.Errorf("%s above the cap: got %v", codec, err)
			}
		}
	}
}

func TestCodecsWorkInOneBubbleAfterAnother(t *testing.T) {
	for range 3 {
		synctest.Test(t, func(t *testing.T) {
			for _, codec := range codecs {
				if got, err := codec.Decompress(nil, pack(t, codec, 0, words(500))); err != nil || len(got) != 500 {
					t.Errorf("%s: got %d bytes, %v", codec, len(got), err)
				}
			}
		})
	}
}
