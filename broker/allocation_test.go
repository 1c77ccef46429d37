package broker_test

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/compress"
)

// startReplicated returns a connection to the leader of every partition of the topic t, which has three replicas.
func startReplicated(t *testing.T, partitions int) *rawClient {
	r := newRig(t)
	r.config.Nodes = 3
	w, topic := r.start(), topicRequest("t", -1)
	for index := range int32(partitions) {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: index, Replicas: []int32{0, 1, 2}})
	}
	hasCode(t, "create", w.tryCreate(topic).ErrorCode, 0)
	time.Sleep(time.Second) // for the followers to settle
	return w
}

// The counts include the test's own side, and the followers'.
func TestAppendingAndFetchingAllocateNothingForARecord(t *testing.T) {
	const records = 40_000
	for _, codec := range []compress.Codec{compress.None, compress.LZ4} {
		synctest.Test(t, func(t *testing.T) {
			w := startReplicated(t, 1)
			batch := encode(anonymous(codec), slices.Repeat([]record{{key: "k", value: "v"}}, records)...)
			var offset int64
			appends := testing.AllocsPerRun(3, func() { offset = w.produce("t", batch) })
			fetches := testing.AllocsPerRun(3, func() {
				equal(t, "bytes fetched", len(w.fetch(fetchRequest("t", offset)).RecordBatches), len(batch))
			})
			if limit := 0.01 * records; appends > limit || fetches > limit {
				t.Errorf("%d records in codec %v take %.0f allocations to append and copy, and %.0f to fetch", records, codec, appends, fetches)
			}
		})
	}
}

// A fetch that looked at a partition would need some hundred bytes for it.
func TestIdlePartitionsAddNothingToTheCostOfARecord(t *testing.T) {
	const idle, rounds = 500, 40
	bytesForARecord := func(partitions int) (bytes int64) {
		synctest.Test(t, func(t *testing.T) {
			w := startReplicated(t, partitions)
			s, _ := openSession(w, "t", partitions)
			var spent []int64
			for range rounds {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				s.next(map[int32]int64{0: w.produce("t", batchOf("a"))})
				time.Sleep(moment)
				runtime.ReadMemStats(&after)
				spent = append(spent, int64(after.TotalAlloc-before.TotalAlloc))
			}
			bytes = slices.Min(spent) // what any round has to, without the pools' misses
		})
		return bytes
	}
	if alone, among := bytesForARecord(1), bytesForARecord(1+idle); among-alone > 100*idle {
		t.Errorf("a record that is written, copied and read allocates %d bytes alone, and %d among %d idle partitions", alone, among, idle)
	}
}
