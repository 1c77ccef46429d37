package producer_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/producer"
)

// The broker shares the process, so nothing is sent while counting. The bench
// module counts the whole way to a broker in another process.
func TestEnqueueDoesNotAllocate(t *testing.T) {
	const records = 20_000
	cluster := brokertest.Start(t, brokertest.Config{DataDir: t.TempDir(), Topics: map[string]int{"t": 6}})
	p := newProducer(t, connect(t, cluster.ClientConfig()), producer.Config{Linger: time.Hour, BatchBytes: 1 << 20})
	_, err := p.Send(t.Context(), numbered(0))
	must(t, err)
	allocations := testing.AllocsPerRun(1, func() {
		for n := range uint64(records) {
			var key [16]byte
			var value [50]byte
			binary.BigEndian.PutUint64(key[:], n)
			record := ottla.Record{Topic: "t", Key: key[:], Value: value[:], Headers: []ottla.Header{{Key: "trace", Value: key[:8]}}}
			if err := p.Enqueue(t.Context(), record, nil); err != nil {
				t.Fatal(err)
			}
		}
	})
	if allocations/records >= 0.01 {
		t.Errorf("%v allocations for %d records", allocations, records)
	}
	must(t, p.Close(t.Context()))
}
