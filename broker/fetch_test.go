package broker_test

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/protocol"
)

// On real files and sockets, so that the large partitions go by sendfile. Under a hook kmsg encodes the reply.
func TestFetchRepliesHaveTheBytesThatKmsgWouldWrite(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Config{DataDir: t.TempDir()})
	w := connect(t, new(net.Dialer).DialContext, cluster.Addrs()[0])
	const partitions = 30
	id := w.create("t", partitions)
	for p := range int32(partitions - 1) {
		size := 15_000 // enough of these to overflow the copy buffer
		if p < 6 {
			size = []int{1, 900_000, 20_000, 5, 127, 128}[p]
		}
		hasCode(t, "produce", w.tryProduce(produceRequest("t", p, batchOf(strings.Repeat("x", size)))).ErrorCode, 0)
	}
	for version := int16(4); version <= 17; version++ {
		for _, count := range []int{2, partitions + 1} { // ends in a large partition; in an empty and an unknown one
			req := fetchRequest("t", make([]int64, count)...)
			req.Version, req.IsolationLevel, req.Topics[0].TopicID = version, int8(version%2), id
			req.Topics[0].Partitions[0].FetchOffset, req.Topics[0].Partitions[0].LastFetchedEpoch = 7, 0 // diverges, or is out of range
			req.Topics = append(fetchRequest("unknown", 0).Topics, req.Topics...)
			w.send(req)
			ours := w.frame()
			remove := cluster.Intercept(func(*brokertest.Call) {})
			w.send(req)
			theirs := w.frame()
			remove()
			if len(ours) < 900_000 || !bytes.Equal(ours[4:], theirs[4:]) {
				t.Fatalf("v%d with %d partitions: our %d bytes differ from kmsg's %d", version, count, len(ours), len(theirs))
			}
		}
	}
}

func TestEmptyAndFailedPartitionsHaveEmptyRecordsNotNull(t *testing.T) {
	_, w := startRig(t)
	id := w.create("t", 2)
	for version := int16(4); version <= 17; version++ {
		req := fetchRequest("t", 0, 99, 0)
		req.Version, req.Topics[0].TopicID = version, id
		for i, p := range do[*kmsg.FetchResponse](w, req).Topics[0].Partitions {
			hasCode(t, fmt.Sprint("partition ", i), p.ErrorCode, []protocol.Error{0, protocol.ErrOffsetOutOfRange, protocol.ErrUnknownTopicOrPartition}[i])
			equal(t, "records", p.RecordBatches, []byte{})
		}
	}
}

func TestALongPollEndsAtEnoughBytesOrAtItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, producer := startRig(t)
		producer.create("t", 2)
		consumer, start := r.connect(), time.Now()
		req := fetchRequest("t", 0, 0)
		req.MaxWaitMillis, req.MinBytes = 10_000, int32(len(batchOf("a")))+1
		consumer.send(req)
		for _, value := range []string{"a", "b"} {
			time.Sleep(time.Second)
			producer.produce("t", batchOf(value))
		}
		values, _ := decode(t, receive[*kmsg.FetchResponse](consumer, req).Topics[0].Partitions[0].RecordBatches)
		equal(t, "woken fetch", []any{values, time.Since(start)}, []any{[]string{"a", "b"}, 2 * time.Second})

		req.Topics[0].Partitions[0].FetchOffset = 1
		values, _ = decode(t, consumer.fetch(req).RecordBatches)
		equal(t, "fetch that timed out", []any{values, time.Since(start)}, []any{[]string{"b"}, 12 * time.Second})

		consumer.send(req)
		synctest.Wait()
		producer.delete("t")
		hasCode(t, "deleted under a fetch", receive[*kmsg.FetchResponse](consumer, req).Topics[0].Partitions[0].ErrorCode, protocol.ErrUnknownTopicOrPartition)
		equal(t, "time", time.Since(start), 12*time.Second)
	})
}

func TestFetchLimitsLetTheFirstBatchThroughAndNoMore(t *testing.T) {
	_, w := startRig(t, "fetch.max.bytes=2500")
	w.create("t", 3)
	batch := batchOf(strings.Repeat("x", 1000))
	for _, partition := range []int32{1, 1, 2, 2} {
		w.tryProduce(produceRequest("t", partition, batch))
	}
	batches := func(total, each int32) (counts []int) {
		req := fetchRequest("t", 0, 0, 0)
		req.MaxBytes = total
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].PartitionMaxBytes = each
		}
		for _, p := range do[*kmsg.FetchResponse](w, req).Topics[0].Partitions {
			counts = append(counts, len(p.RecordBatches)/len(batch))
		}
		return counts
	}
	equal(t, "tiny limits", batches(1, 1), []int{0, 1, 0})
	equal(t, "negative limits", batches(-1<<31, -1), []int{0, 1, 0})
	equal(t, "limit for each partition", batches(1<<20, 1500), []int{0, 1, 1})
	equal(t, "the broker's limit", batches(1<<20, 1<<20), []int{0, 2, 0})
}

func TestFetchByTheIDOfADeletedTopicNeverReadsItsSuccessor(t *testing.T) {
	_, w := startRig(t)
	req := fetchRequest("", 0)
	req.Version, req.Topics[0].TopicID = 17, w.create("t", 1)
	w.delete("t")
	w.create("t", 1)
	w.produce("t", batchOf("new"))
	hasCode(t, "fetch", w.fetch(req).ErrorCode, protocol.ErrUnknownTopicID)

	req.SessionID, req.SessionEpoch = 5, 1
	hasCode(t, "unknown session", do[*kmsg.FetchResponse](w, req).ErrorCode, protocol.ErrFetchSessionIDNotFound)
}

func TestAReaderLearnsOfATailLostInAPowerCut(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1)
	w.produce("t", batchOf("a", "b"))
	w = r.restart() // epoch 1
	w.produce("t", batchOf("c"))
	w.produce("t", batchOf("lost", "lost"))
	r.kill()
	segment, err := r.disk.Open("/data/node-0/t-0/00000000000000000000.log")
	check(t, err)
	size, _ := segment.Size()
	check(t, segment.Truncate(size-1))
	check(t, segment.Close())
	w = r.start() // epoch 2
	w.produce("t", batchOf("x", "y", "z"))

	req := fetchRequest("t", 5)
	want := &req.Topics[0].Partitions[0]
	want.LastFetchedEpoch = 1
	for epoch, code := range map[int32]protocol.Error{1: protocol.ErrFencedLeaderEpoch, 3: protocol.ErrUnknownLeaderEpoch} {
		want.CurrentLeaderEpoch = epoch
		hasCode(t, "fetch in another epoch", w.fetch(req).ErrorCode, code)
	}
	want.CurrentLeaderEpoch = 2
	got := w.fetch(req)
	equal(t, "divergence", []any{got.DivergingEpoch.Epoch, got.DivergingEpoch.EndOffset, len(got.RecordBatches)}, []any{int32(1), int64(3), 0})

	for epoch, end := range map[int32]int64{0: 2, 1: 3, 2: 6, 3: -1} {
		resp := do[*kmsg.OffsetForLeaderEpochResponse](w, &kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: 2, LeaderEpoch: epoch}}},
		}})
		equal(t, fmt.Sprint("end of epoch ", epoch), resp.Topics[0].Partitions[0].EndOffset, end)
	}
}

func TestListOffsetsFindsTheFirstRecordAtOrAfterATime(t *testing.T) {
	_, w := startRig(t, "log.retention.ms=-1")
	for codec := compress.None; codec <= compress.Zstd; codec++ {
		topic := codec.String()
		w.create(topic, 1)
		w.produce(topic, encode(anonymous(codec), record{time: 100}, record{time: 200}, record{time: 200}, record{time: 300}))
		w.produce(topic, encode(anonymous(codec), record{time: 150}))
		for millis, want := range map[int64][2]int64{
			0: {0, 100}, 150: {1, 200}, 200: {1, 200}, 300: {3, 300}, 301: {-1, -1}, -1: {5, -1}, -2: {0, -1}, -3: {3, 300},
		} {
			got := w.listOffset(topic, millis)
			equal(t, fmt.Sprint(topic, " at ", millis), [2]int64{got.Offset, got.Timestamp}, want)
		}
	}
	hasCode(t, "unknown topic", w.listOffset("typo", -1).ErrorCode, protocol.ErrUnknownTopicOrPartition)
}

func TestDeletingATopicUnderAFetchRemovesItsFilesWhenTheReadEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t) // the disk in memory, like Windows, refuses to remove an open file
		w.create("doomed", 1)
		w.create("other", 1)
		value := strings.Repeat("x", 1_000_000) // more than the connection buffers
		w.produce("doomed", batchOf(value))
		slow, req := r.connect(), fetchRequest("doomed", 0)
		slow.send(req)
		synctest.Wait()

		hasCode(t, "delete", w.delete("doomed"), 0)
		w.produce("other", batchOf("still served"))
		w.create("doomed", 1)
		equal(t, "the new topic of that name", w.values("doomed"), nil)
		w.delete("doomed")

		values, _ := decode(t, receive[*kmsg.FetchResponse](slow, req).Topics[0].Partitions[0].RecordBatches)
		equal(t, "the fetch is whole", len(values) == 1 && values[0] == value, true)
		synctest.Wait()
		if files := strings.Join(r.files("/data/node-0"), " "); strings.Contains(files, "doomed") {
			t.Fatalf("left behind: %s", files)
		}
	})
}
