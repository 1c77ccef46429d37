package producer_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// This runs in real time, since only there do the wall clock and the monotonic one differ.
func TestNoRecordIsDatedBeforeItsCall(t *testing.T) {
	client := connect(t, brokertest.Start(t, brokertest.Config{Topics: map[string]int{"t": 1}}).ClientConfig())
	p := newProducer(t, client, producer.Config{})
	began := make([]int64, 50_000)
	for n := range began {
		began[n] = time.Now().UnixMilli()
		must(t, p.Enqueue(t.Context(), ottla.Record{Topic: "t"}, nil))
	}
	must(t, p.Flush(t.Context()))
	ended := time.Now().Add(time.Millisecond)
	for n, record := range readLog(t, client, "t", 0) {
		if record.Time.UnixMilli() < began[n] || record.Time.After(ended) {
			t.Fatalf("record %d, enqueued from %v to %v, is dated %v", n, time.UnixMilli(began[n]), ended, record.Time)
		}
	}
}

type keyCollector struct{ keys []string }

func (c *keyCollector) Partition(record ottla.Record, _ *metadata.Cluster) int32 {
	c.keys = append(c.keys, record.Headers[0].Key)
	return 0
}

func TestAPartitionerMayKeepAHeadersKey(t *testing.T) {
	var collector keyCollector
	inBubble(t, 1, 1, producer.Config{Partitioner: &collector}, func(t *testing.T, r *rig) {
		keys := []string{"waits", "first", "other", "other", "", "last"}
		for _, key := range keys {
			_, err := r.Send(t.Context(), ottla.Record{Topic: "t", Headers: []ottla.Header{{Key: key}}})
			must(t, err)
		}
		if !slices.Equal(collector.keys, keys) {
			t.Errorf("the keys that the partitioner kept are now %q", collector.keys)
		}
	})
}

func TestRequestsKeepToTheirBound(t *testing.T) {
	for _, c := range []struct{ setting, bound int }{{0, 1_000_000}, {50_000, 50_000}} {
		inBubble(t, 1, 32, producer.Config{MaxRequestBytes: c.setting}, func(t *testing.T, r *rig) {
			largest, alone := 0, 0
			r.onProduce(func(_ int, call *brokertest.Call) {
				time.Sleep(time.Millisecond)
				size := len(kmsg.NewRequestFormatter(kmsg.FormatterClientID("ottla")).AppendRequest(nil, call.Request, 0))
				if size <= c.bound {
					largest = max(largest, size)
					return
				}
				for _, batch := range batchesOf(call) {
					alone += int(batch.Header().Count)
				}
			})
			for n := range 8000 {
				record := ottla.Record{Topic: "t", Key: numbered(n).Value, Value: []byte(strings.Repeat("v", 1000))}
				if n == 4000 {
					record.Value = make([]byte, c.bound)
				}
				must(t, r.Enqueue(t.Context(), record, nil))
			}
			must(t, r.Flush(t.Context()))
			if alone != 1 || largest < c.bound*3/4 {
				t.Errorf("%d records were in requests above %d bytes, and the largest other request had %d", alone, c.bound, largest)
			}
		})
	}
}
