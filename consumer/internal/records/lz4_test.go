package records

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/pierrec/lz4/v4"

	"github.com/ottla/ottla/compress"
)

func lz4Frame(t testing.TB, data []byte, options ...lz4.Option) []byte {
	var frame bytes.Buffer
	w := lz4.NewWriter(&frame)
	if err := w.Apply(options...); err != nil {
		t.Fatal(err)
	}
	if _, err := w.Write(data); err != nil || w.Close() != nil {
		t.Fatal("the library could not write a frame")
	}
	return frame.Bytes()
}

func TestTheUsualLZ4FramesTakeTheShortWay(t *testing.T) {
	noise := make([]byte, 100_000) // is stored, not compressed
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	data := append(bytes.Repeat([]byte("order "), 30_000), noise...)
	for name, options := range map[string][]lz4.Option{
		"Java's":        {lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)},
		"the library's": nil,
		"with its size": {lz4.SizeOption(uint64(len(data)))},
	} {
		frame := lz4Frame(t, data, options...)
		if got, ok := lz4Blocks(make([]byte, len(data)), frame); !ok || !bytes.Equal(got, data) {
			t.Errorf("%s frame gave %d of %d bytes, and %v", name, len(got), len(data), ok)
		}
		if _, ok := lz4Blocks(make([]byte, len(data)-1), frame); ok {
			t.Errorf("%s frame was read into too little room", name)
		}
		for _, changed := range [][]byte{frame[:len(frame)-1], frame[:len(frame)/2], append(bytes.Clone(frame), frame...)} {
			if _, ok := lz4Blocks(make([]byte, 3*len(data)), changed); ok {
				t.Errorf("%s frame of %d bytes was taken for whole at %d", name, len(frame), len(changed))
			}
		}
	}
}

func TestLZ4FramesThatShrinkUnlikeTheirNeighboursComeOutWhole(t *testing.T) {
	store, random := slab{scratch: new(Scratch)}, rand.NewChaCha8([32]byte{})
	var got, want [][]byte
	held := 0
	for _, repeats := range []int{0, 0, 10_000, 10_000, 100, 20_000, 0} {
		data := make([]byte, 2*smallBatch)
		_, _ = random.Read(data)
		data = append(data, bytes.Repeat([]byte("order "), repeats)...)
		read, _ := store.lz4(lz4Frame(t, data))
		got, want, held = append(got, read), append(want, data), held+len(data)
	}
	for i := range want { // only now, as a later frame must not write over an earlier one
		if !bytes.Equal(got[i], want[i]) {
			t.Errorf("frame %d gave %d bytes, which are not its %d", i, len(got[i]), len(want[i]))
		}
	}
	if store.bytes < held {
		t.Errorf("%d bytes are counted against the budget, and %d are held", store.bytes, held)
	}
}

func FuzzLZ4AgreesWithTheLibrary(f *testing.F) {
	f.Add(lz4Frame(f, bytes.Repeat([]byte("order "), 100)))
	f.Add(lz4Frame(f, []byte("short"), lz4.ChecksumOption(false)))
	f.Add(lz4Frame(f, []byte("summed"), lz4.BlockChecksumOption(true)))
	f.Fuzz(func(t *testing.T, frame []byte) {
		got, ok := lz4Blocks(make([]byte, 1<<16), frame)
		if !ok {
			return
		}
		if want, err := compress.LZ4.Decompress(nil, frame); err == nil && !bytes.Equal(got, want) {
			t.Errorf("got %q, and the library %q", got, want)
		}
	})
}
