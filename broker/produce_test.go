package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func TestTopicsAndRecordsSurviveARestartAndAKill(t *testing.T) {
	r, w := startRig(t)
	id, clusterID := w.create("orders", 3, "retention.ms=123456789"), r.ClusterID()
	w.produce("orders", batchOf("a", "b"))
	w = r.restart()
	equal(t, "offset after a restart", w.produce("orders", batchOf("c")), 2)
	r.kill()
	w = r.start()
	equal(t, "offset after a kill", w.produce("orders", batchOf("d")), 3)

	equal(t, "records", w.values("orders"), []string{"a", "b", "c", "d"})
	topic := w.describe("orders")
	equal(t, "ids", []any{topic.TopicID, len(topic.Partitions), r.ClusterID()}, []any{id, 3, clusterID})
	equal(t, "setting", *w.config(kmsg.ConfigResourceTypeTopic, "orders", "retention.ms").Value, "123456789")
}

func TestEveryProduceVersionAppends(t *testing.T) {
	_, w := startRig(t)
	id := w.create("t", 1)
	for version := int16(3); version <= 13; version++ {
		req := produceRequest("t", 0, batchOf("v"))
		req.Version, req.Topics[0].TopicID = version, id
		result := w.tryProduce(req)
		equal(t, fmt.Sprint("v", version), []int64{int64(result.ErrorCode), result.BaseOffset, result.LogAppendTime}, []int64{0, int64(version - 3), -1})
	}
}

func TestARepeatedBatchGetsItsOriginalOffset(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1)
	producer := w.producerID()
	var batches []wire.Batch
	for i := range int32(5) {
		batches = append(batches, encode(wire.BatchHeader{ProducerID: producer, BaseSequence: 2 * i}, record{value: "x"}, record{value: "y"}))
	}
	sendAll := func(when string) {
		t.Helper()
		for i, batch := range batches {
			equal(t, "offset "+when, w.produce("t", batch), int64(2*i))
		}
		equal(t, "end of the log "+when, w.listOffset("t", -1).Offset, 10)
	}
	sendAll("at first")
	sendAll("at once")
	w = r.restart()
	equal(t, "leader epoch", w.describe("t").Partitions[0].LeaderEpoch, 1)
	sendAll("after a restart, in a new leader epoch")
	r.kill()
	w = r.start()
	sendAll("after a kill")

	gap := encode(wire.BatchHeader{ProducerID: producer, BaseSequence: 11}, record{})
	hasCode(t, "a gap", w.tryProduce(produceRequest("t", 0, gap)).ErrorCode, protocol.ErrOutOfOrderSequenceNumber)
}

func TestProducerIDsNeverRepeat(t *testing.T) {
	r, w := startRig(t)
	var ids []int64
	for seed := range uint64(3) {
		for range 1001 {
			ids = append(ids, w.producerID())
		}
		r.cutPower(seed)
		w = r.start()
	}
	slices.Sort(ids)
	equal(t, "distinct ids", len(slices.Compact(ids)), 3003)
}

func TestBadWritesAreRefusedAndLeaveNothing(t *testing.T) {
	_, w := startRig(t)
	w.create("t", 1, "max.message.bytes=1000")
	edited := func(edit func(*kmsg.ProduceRequest)) *kmsg.ProduceRequest {
		req := produceRequest("t", 0, encode(anonymous(compress.Zstd), record{value: "v"}))
		edit(req)
		return req
	}
	flipped, overstated := batchOf("value"), batchOf("value")
	flipped[len(flipped)-2] ^= 1
	overstated[8] = 0x7f
	for name, test := range map[string]struct {
		req  *kmsg.ProduceRequest
		want []protocol.Error
	}{
		"bad CRC":           {produceRequest("t", 0, flipped), []protocol.Error{protocol.ErrCorruptMessage}},
		"overstated length": {produceRequest("t", 0, overstated), []protocol.Error{protocol.ErrCorruptMessage, protocol.ErrInvalidRecord}},
		"null records":      {produceRequest("t", 0, nil), []protocol.Error{protocol.ErrCorruptMessage, protocol.ErrInvalidRecord}},
		"two batches":       {produceRequest("t", 0, append(batchOf("a"), batchOf("b")...)), []protocol.Error{protocol.ErrInvalidRecord}},
		"too large":         {produceRequest("t", 0, batchOf(strings.Repeat("x", 1000))), []protocol.Error{protocol.ErrMessageTooLarge}},
		"unknown topic":     {produceRequest("u", 0, batchOf("v")), []protocol.Error{protocol.ErrUnknownTopicOrPartition}},
		"unknown partition": {produceRequest("t", -1, batchOf("v")), []protocol.Error{protocol.ErrUnknownTopicOrPartition}},
		"internal topic":    {produceRequest("__consumer_offsets", 0, batchOf("v")), []protocol.Error{protocol.ErrInvalidTopic}},
		"unknown topic id":  {edited(func(r *kmsg.ProduceRequest) { r.Version = 13 }), []protocol.Error{protocol.ErrUnknownTopicID}},
		"acks=2":            {edited(func(r *kmsg.ProduceRequest) { r.Acks = 2 }), []protocol.Error{protocol.ErrInvalidRequiredAcks}},
		"zstd before v7":    {edited(func(r *kmsg.ProduceRequest) { r.Version = 6 }), []protocol.Error{protocol.ErrUnsupportedCompressionType}},
	} {
		if got := w.tryProduce(test.req); !slices.Contains(test.want, protocol.Error(got.ErrorCode)) || got.BaseOffset != -1 {
			t.Errorf("%s: offset %d and %v, want %v", name, got.BaseOffset, protocol.ErrorFor(got.ErrorCode), test.want)
		}
	}
	equal(t, "records", w.values("t"), nil)
}

func TestWithoutAcksSuccessIsSilentAndFailureClosesTheConnection(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1)
	req := produceRequest("t", 0, batchOf("v"))
	req.Acks = 0
	w.send(req)
	w.received++
	equal(t, "records", w.values("t"), []string{"v"})

	req.Topics[0].Topic = "typo"
	w.send(req)
	w.expectClosed()
	mentions(t, r.logged, "acks=0", "typo")
}

func TestLogAppendTimeIsReported(t *testing.T) {
	_, w := startRig(t)
	w.create("t", 1, "message.timestamp.type=LogAppendTime")
	result := w.tryProduce(produceRequest("t", 0, encode(anonymous(compress.None), record{time: 5})))
	if found := w.listOffset("t", 6); result.LogAppendTime <= 5 || found.Timestamp != result.LogAppendTime {
		t.Fatalf("appended at %d, found at %d", result.LogAppendTime, found.Timestamp)
	}
}

func TestARefusedBatchNamesEachBadRecord(t *testing.T) {
	_, w := startRig(t)
	w.create("t", 1, "cleanup.policy=compact")
	refuse := func(keys ...[]byte) kmsg.ProduceResponseTopicPartition {
		batch := wire.Batch(make([]byte, wire.BatchHeaderSize))
		for i, key := range keys {
			batch = wire.AppendRecord(batch, int32(i), 0, key, nil, nil)
		}
		header := anonymous(compress.None)
		header.Count, header.LastOffsetDelta = int32(len(keys)), int32(len(keys)-1)
		batch.Seal(header)
		result := w.tryProduce(produceRequest("t", 0, batch))
		hasCode(t, "records with no key", result.ErrorCode, protocol.ErrInvalidRecord)
		return result
	}
	key := []byte("k")
	named := refuse(key, nil, key, nil, nil).ErrorRecords
	equal(t, "count", len(named), 3)
	for i, index := range []int32{1, 3, 4} {
		equal(t, "index", named[i].RelativeOffset, index)
		mentions(t, named[i].ErrorMessage, fmt.Sprint("record ", index), "no key")
	}
	equal(t, "named of very many", len(refuse(make([][]byte, 100_001)...).ErrorRecords), 100_000)
	equal(t, "stored", w.listOffset("t", -1).Offset, 0)
}
