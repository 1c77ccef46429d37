package log

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
)

func TestALargeBatchWaitsForItsShareOfTheBudget(t *testing.T) {
	for _, codec := range []compress.Codec{compress.Gzip, compress.Snappy, compress.LZ4, compress.Zstd} {
		compressor, err := compress.NewCompressor(codec, 0)
		batchOf := func(size int) wire.Batch {
			batch, compressErr := compressor.Compress(make([]byte, wire.BatchHeaderSize), make([]byte, size))
			err = errors.Join(err, compressErr)
			return batch
		}
		small, large := batchOf(smallRoom), batchOf(smallRoom+1)
		if err != nil {
			t.Fatal(err)
		}
		synctest.Test(t, func(t *testing.T) {
			env := &Env{Decompression: NewBudget(1)}
			done := make(chan decompressed, 3)
			for _, batch := range []wire.Batch{large, large, small} {
				go func() {
					body, err := env.decompress(batch, codec)
					if err != nil {
						t.Error(err)
					}
					done <- body
				}()
				synctest.Wait()
			}
			if len(done) != 2 {
				t.Fatalf("%s: %d batches were decompressed at once, want one large and the small one", codec, len(done))
			}
			for _, size := range []int{smallRoom + 1, smallRoom, smallRoom + 1} {
				body := <-done
				if !bytes.Equal(body.records, make([]byte, size)) {
					t.Errorf("%s: got %d bytes, want %d zeros", codec, len(body.records), size)
				}
				body.release()
			}
		})
	}
}
