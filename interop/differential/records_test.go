package differential_test

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func recordCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){
		kmsg.Produce: produce, kmsg.Fetch: fetch, kmsg.ListOffsets: listOffsets,
		kmsg.OffsetForLeaderEpoch: offsetForLeaderEpoch, kmsg.DeleteRecords: deleteRecords,
	}
}

type edit = func(h *wire.BatchHeader)

// batch returns a batch of two records, 10 ms apart.
func (p *probe) batch(edits ...edit) wire.Batch {
	records := wire.AppendRecord(nil, 0, 0, []byte("key"), []byte("value"), []protocol.Header{{Key: "h"}})
	return p.batchOf(wire.AppendRecord(records, 1, 10, nil, []byte{}, nil), edits...)
}

func (p *probe) batchOf(records []byte, edits ...edit) wire.Batch {
	h := wire.BatchHeader{
		LeaderEpoch: -1, Count: 2, LastOffsetDelta: 1, BaseTime: p.now, MaxTime: p.now + 10, ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1,
	}
	for _, change := range edits {
		change(&h)
	}
	if compressor, err := compress.NewCompressor(h.Attributes.Codec(), 0); err == nil && h.Attributes.Codec() != compress.None {
		records, _ = compressor.Compress(nil, records)
	}
	batch := wire.Batch(append(make([]byte, wire.BatchHeaderSize), records...))
	batch.Seal(h)
	return batch
}

func flagged[T ~int8 | ~int16](flag T) edit {
	return func(h *wire.BatchHeader) { h.Attributes |= wire.Attributes(flag) }
}

func later(millis int64) edit {
	return func(h *wire.BatchHeader) { h.BaseTime, h.MaxTime = h.BaseTime+millis, h.MaxTime+millis }
}

func from(producer int64, epoch int16, sequence int32) edit {
	return func(h *wire.BatchHeader) {
		h.ProducerID, h.ProducerEpoch, h.BaseSequence = producer, epoch, sequence
	}
}

func writing(t topic, batch []byte) with {
	return with{"Acks": -1, "Topics.Topic": t, "Topics.Partitions.Records": batch}
}

func reading(t topic) with {
	return with{"MaxBytes": 1 << 20, "Topics.Topic": t, "Topics.Partitions.PartitionMaxBytes": 1 << 20}
}

// filledTopic has two partitions. The first has three batches, of which the second has the latest times.
func (p *probe) filledTopic() topic {
	t := p.topic("filled", 2)
	for _, millis := range []int64{0, 200, 100} {
		p.setUp(kmsg.Produce, writing(t, p.batch(later(millis))))
	}
	return t
}

// askOfMissingPartitions suits the APIs that name a partition as Topics.Partitions.Partition.
func (p *probe) askOfMissingPartitions(good with) {
	p.ask("unknown topic", good, with{"Topics.Topic": p.missingTopic()})
	p.ask("illegal topic name", good, with{"Topics.Topic": topic{"no spaces", [16]byte{1}}})
	p.ask("unknown partition", good, with{"Topics.Partitions.Partition": 9})
	p.ask("negative partition", good, with{"Topics.Partitions.Partition": -1})
	p.ask("no partitions", good, with{"Topics.Partitions": nil})
	p.ask("no topics", good, with{"Topics": nil})
}

func produce(p *probe) {
	t := p.topic("plain", 2)
	good := writing(t, p.batch())
	p.ask("good", good)
	if p.version < 3 {
		return
	}
	p.ask("acks=1", good, with{"Acks": 1})
	p.ask("acks=2", good, with{"Acks": 2})
	p.ask("acks=0 that fails", good, with{"Acks": 0, "Topics.Partitions.Partition": 9})
	p.ask("one good and one bad partition", good, with{"Topics.Partitions[1].Partition": 9, "Topics.Partitions[1].Records": p.batch()})
	p.askOfMissingPartitions(good)
	p.ask("internal topic", writing(p.existingTopic("__consumer_offsets"), p.batch()))
	for _, codec := range []compress.Codec{compress.Gzip, compress.Snappy, compress.LZ4, compress.Zstd} {
		p.ask(codec.String(), writing(t, p.batch(flagged(codec))))
	}
	produceOddBatches(p, t)
	produceIdempotently(p, t)
	p.observe("what was stored", kmsg.Fetch, reading(t))

	strict := p.topic("strict", 1, "cleanup.policy", "compact", "max.message.bytes", "200")
	p.ask("no key on a compacted topic", writing(strict, p.batch()))
	p.ask("too large", writing(strict, p.batchOf(bytes.Repeat([]byte{1}, 300))))
	changing := p.topic("changing", 1, "message.timestamp.type", "LogAppendTime", "compression.type", "gzip", "min.insync.replicas", "2")
	p.ask("a topic that sets time and codec", writing(changing, p.batch()))
	p.observe("what that topic stored", kmsg.Fetch, reading(changing))
}

func produceOddBatches(p *probe, t topic) {
	try := func(label string, batch []byte) { p.ask(label, writing(t, batch)) }
	patched := func(at int, value byte) []byte {
		batch := p.batch()
		batch[at] = value
		return batch
	}
	record := func(offsetDelta int32) []byte { return wire.AppendRecord(nil, offsetDelta, 0, nil, nil, nil) }
	// Null for the records is left out: Kafka never answers it.
	try("empty records", []byte{})
	try("half a header", p.batch()[:10])
	try("a cut batch", p.batch()[:70])
	try("two batches", slices.Concat(p.batch(), p.batch()))
	try("a length below the header's", patched(11, 5))
	try("a wrong CRC", patched(wire.BatchHeaderSize+6, 'K'))
	try("format v1", patched(16, 1))
	try("format v3", patched(16, 3))
	try("an unknown codec", p.batch(flagged(int8(7))))
	try("a base offset", p.batch(func(h *wire.BatchHeader) { h.BaseOffset = 5 }))
	try("no records", p.batchOf(nil, func(h *wire.BatchHeader) { h.Count, h.LastOffsetDelta = 0, -1 }))
	try("a count that is not the last delta", p.batch(func(h *wire.BatchHeader) { h.Count = 3 }))
	try("fewer records than counted", p.batchOf(record(0)))
	try("more records than counted", p.batchOf(slices.Concat(record(0), record(1), record(2))))
	try("offsets out of order", p.batchOf(slices.Concat(record(1), record(0)), flagged(compress.Gzip)))
	try("a control batch", p.batch(flagged(wire.Control)))
	try("marked as LogAppendTime", p.batch(flagged(wire.LogAppendTime)))
	try("a wrong largest time", p.batch(func(h *wire.BatchHeader) { h.MaxTime = 1 }))
	try("from tomorrow", p.batch(later(86_400_000)))
	notGzip := p.batch()
	h := notGzip.Header()
	h.Attributes = wire.Attributes(compress.Gzip)
	notGzip.Seal(h)
	try("bytes that are not gzip", notGzip)
}

func produceIdempotently(p *probe, t topic) {
	id := p.setUp(kmsg.InitProducerID).(*kmsg.InitProducerIDResponse).ProducerID
	try := func(label string, epoch int16, sequence int32) {
		p.ask(label, writing(t, p.batch(from(id, epoch, sequence))))
	}
	try("no sequence", 0, -1)
	try("first sequence", 0, 0)
	try("next sequence", 0, 2)
	try("repeated sequence", 0, 0)
	try("skipped sequence", 0, 10)
	try("overlapping sequence", 0, 3)
	try("new epoch, not from zero", 1, 4)
	try("new epoch", 1, 0)
	try("old epoch", 0, 4)
	p.ask("unknown producer, not from zero", writing(t, p.batch(from(id+500, 0, 8))))
}

func fetch(p *probe) {
	t := p.filledTopic()
	good := reading(t)
	p.ask("good", good)
	for label, offset := range inOrder(map[string]int{"within a batch": 3, "at the end": 6, "past the end": 7, "negative offset": -1}) {
		p.ask(label, good, with{"Topics.Partitions.FetchOffset": offset})
	}
	p.ask("committed only", good, with{"IsolationLevel": 1})
	p.ask("unknown isolation level", good, with{"IsolationLevel": 2})
	p.ask("an empty partition", good, with{"Topics.Partitions.Partition": 1, "MinBytes": 1, "MaxWaitMillis": 5})
	p.ask("a limit of one byte", good, with{"MaxBytes": 1})
	p.ask("a partition's limit of one byte", good, with{"Topics.Partitions.PartitionMaxBytes": 1})
	p.ask("a limit within the second batch", good, with{"Topics.Partitions.PartitionMaxBytes": len(p.batch()) + 20})
	p.ask("the present leader epoch", good, with{"Topics.Partitions.CurrentLeaderEpoch": 0})
	p.ask("a future leader epoch", good, with{"Topics.Partitions.CurrentLeaderEpoch": 5})
	p.ask("a diverging log", good, with{"Topics.Partitions.LastFetchedEpoch": 0, "Topics.Partitions.FetchOffset": 9})
	p.ask("an unknown last epoch", good, with{"Topics.Partitions.LastFetchedEpoch": 5, "Topics.Partitions.FetchOffset": 2})
	if p.version >= 15 {
		p.ask("as a follower that is none", good, with{"ReplicaState.ID": 7, "Topics.Partitions.CurrentLeaderEpoch": 0})
	}
	p.ask("an unknown session", good, with{"SessionID": 12345, "SessionEpoch": 1})
	p.ask("a new session", good, with{"SessionEpoch": 0})
	p.askOfMissingPartitions(good)
	p.setUp(kmsg.Produce, writing(t, p.batch(flagged(compress.Zstd))))
	p.ask("zstd", good, with{"Topics.Partitions.FetchOffset": 6})
}

func listOffsets(p *probe) {
	good := with{"Topics.Topic": p.filledTopic(), "Topics.Partitions.Timestamp": -1}
	for label, time := range inOrder(map[string]int64{
		"latest": -1, "earliest": -2, "largest time": -3, "earliest local": -4, "latest tiered": -5, "earliest to upload": -6,
		"an unknown kind": -99,
		"time zero":       0, "within a batch": p.now + 5, "a later time": p.now + 50, "after the last": p.now + 999,
	}) {
		p.ask(label, good, with{"Topics.Partitions.Timestamp": time})
		p.ask(label+", when empty", good, with{"Topics.Partitions.Timestamp": time, "Topics.Partitions.Partition": 1})
	}
	p.ask("committed only", good, with{"IsolationLevel": 1})
	p.ask("a future leader epoch", good, with{"Topics.Partitions.CurrentLeaderEpoch": 5})
	p.ask("a partition twice", good, with{"Topics.Partitions[1].Timestamp": -2})
	p.askOfMissingPartitions(good)
}

func offsetForLeaderEpoch(p *probe) {
	good := with{"ReplicaID": -1, "Topics.Topic": p.filledTopic()}
	p.ask("good", good)
	p.ask("an empty partition", good, with{"Topics.Partitions.Partition": 1})
	for label, epoch := range inOrder(map[string]int{"the present epoch": 0, "no epoch": -1, "a future epoch": 5}) {
		p.ask(label, good, with{"Topics.Partitions.LeaderEpoch": epoch})
		p.ask(label+" as the leader's", good, with{"Topics.Partitions.CurrentLeaderEpoch": epoch})
	}
	p.askOfMissingPartitions(with{"ReplicaID": -1, "Topics.Topic": good["Topics.Topic"], "Topics.Partitions.LeaderEpoch": 0})
}

func deleteRecords(p *probe) {
	t := p.filledTopic()
	good := with{"Topics.Topic": t, "Topics.Partitions.Offset": 3}
	p.ask("good", good)
	p.observe("below the start", kmsg.Fetch, reading(t))
	p.observe("at the start", kmsg.Fetch, reading(t), with{"Topics.Partitions.FetchOffset": 3})
	p.ask("below the start", good, with{"Topics.Partitions.Offset": 1})
	p.ask("past the end", good, with{"Topics.Partitions.Offset": 7})
	p.ask("a negative offset", good, with{"Topics.Partitions.Offset": -5})
	p.ask("all", good, with{"Topics.Partitions.Offset": -1})
	p.ask("a compacted topic", with{"Topics.Topic": p.topic("compacted", 1, "cleanup.policy", "compact"), "Topics.Partitions.Offset": 0})
	p.ask("an internal topic", good, with{"Topics.Topic": "__consumer_offsets"})
	p.askOfMissingPartitions(good)
}
