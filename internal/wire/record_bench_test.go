package wire_test

import (
	"testing"

	"github.com/ottla/ottla/internal/wire"
)

func BenchmarkRecords(b *testing.B) {
	const count = 2000
	key, value := make([]byte, 16), make([]byte, 100)
	encode := func(dst []byte) []byte {
		for n := range int32(count) {
			dst = wire.AppendRecord(dst, n, int64(n/500), key, value, nil)
		}
		return dst
	}
	data := encode(nil)
	b.Run("encode", func(b *testing.B) {
		for b.Loop() {
			encode(data[:0])
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/record")
	})
	b.Run("decode", func(b *testing.B) {
		var r wire.Record
		for b.Loop() {
			for rest := data; len(rest) > 0; {
				rest, _ = r.Decode(rest)
			}
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/record")
	})
}
