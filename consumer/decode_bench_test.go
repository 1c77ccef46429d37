//go:build decode

// The tag keeps this out of ordinary runs: a test inside the package makes Go compile
// it again, and all that the other tests import on top of it. To run it:
//
//	go test -tags decode -run NONE -bench Decode ./consumer

package consumer

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// BenchmarkDecode is the work that Poll and All do for a record, without the network.
func BenchmarkDecode(b *testing.B) {
	const count = 2000
	for _, headers := range [][]protocol.Header{nil, {{Key: "trace", Value: make([]byte, 16)}, {Key: "kind", Value: []byte("order")}}} {
		batch := make(wire.Batch, wire.BatchHeaderSize)
		for i := range int32(count) {
			batch = wire.AppendRecord(batch, i, int64(i/1000), make([]byte, 16), make([]byte, 100), headers)
		}
		batch.Seal(wire.BatchHeader{Count: count, LastOffsetDelta: count - 1})
		b.Run(fmt.Sprint(len(headers), " headers"), func(b *testing.B) {
			held, bytes := &tenure{Partition: &fetch.Partition{}, lost: new(atomic.Bool)}, 0
			for b.Loop() {
				segment, _, _ := records.Scan(batch, records.Position{}, nil)
				cursor, _ := segment.Cut(len(batch), false, nil)
				for m := range (&Batch{parts: []*part{{tenure: held, first: cursor, count: count}}}).All() {
					bytes += len(m.Value)
				}
			}
			if bytes != b.N*count*100 {
				b.Fatalf("saw %d bytes", bytes)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/record")
		})
	}
}
