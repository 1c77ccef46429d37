package producer_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

type fixture struct {
	*producer.Producer
	cluster *testcluster.Cluster
	client  *ottla.Client
	topic   string
}

func setUp(t *testing.T, cfg producer.Config, partitions int, settings ...string) fixture {
	t.Parallel()
	cluster := testcluster.Start(t)
	topic := cluster.Topic(t, partitions, settings...)
	client := connect(t, cluster.Config())
	return fixture{newProducer(t, client, cfg), cluster, client, topic}
}

func (f fixture) padded(n, size int) ottla.Record {
	return ottla.Record{Topic: f.topic, Key: []byte("k"), Value: fmt.Appendf(nil, "%*d", size, n)}
}

// sameBytes tells null from empty, as cmp does, without reflecting on each byte.
var sameBytes = cmp.Comparer(func(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) })

func TestBehaviourRecordsArriveWholeUnderEveryCodec(t *testing.T) {
	for _, cfg := range []producer.Config{
		{}, {Compression: compress.Gzip}, {Compression: compress.Snappy}, {Compression: compress.LZ4}, {Compression: compress.Zstd},
		{Compression: compress.Gzip, CompressionLevel: 9}, {Compression: compress.LZ4, CompressionLevel: 9}, {Compression: compress.Zstd, CompressionLevel: 9},
	} {
		t.Run(fmt.Sprint(cfg.Compression, cfg.CompressionLevel), func(t *testing.T) {
			cfg.Linger = time.Hour
			f := setUp(t, cfg, 1)
			at := time.Now().Truncate(time.Millisecond)
			want := []ottla.Record{
				{Key: nil, Value: nil},
				{Key: []byte{}, Value: []byte{}},
				{Key: []byte("k"), Value: bytes.Repeat([]byte("long "), 30_000)},
				{Headers: []ottla.Header{{Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "", Value: []byte("a")}, {Key: "", Value: []byte("b")}}},
			}
			for i := range want {
				want[i].Topic, want[i].Time = f.topic, at.Add(-time.Duration(i)*time.Minute)
				must(t, f.Enqueue(t.Context(), want[i], nil))
			}
			must(t, f.Close(t.Context()))
			var got []ottla.Record
			for _, r := range readLog(t, f.client, f.topic, 0) {
				if got = append(got, r.Record); r.batch.Attributes.Codec() != cfg.Compression || r.batch.ProducerID < 0 {
					t.Errorf("stored with header %+v", r.batch)
				}
			}
			if diff := cmp.Diff(want, got, sameBytes); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestBehaviourReceiptsNameWhereEachRecordIs(t *testing.T) {
	f := setUp(t, producer.Config{}, 3)
	before := time.Now().Add(-time.Second)
	receipts := make([]producer.Receipt, 200)
	var senders sync.WaitGroup
	for i := range receipts {
		senders.Go(func() {
			var err error
			if receipts[i], err = f.Send(t.Context(), ottla.Record{Topic: f.topic, Key: []byte{byte(i)}, Value: []byte(strconv.Itoa(i))}); err != nil {
				t.Error(err)
			}
		})
	}
	senders.Wait()
	found := 0
	for partition := range int32(3) {
		log := readLog(t, f.client, f.topic, partition)
		for i, n := range numbersIn(log) {
			found++
			if want := (producer.Receipt{Topic: f.topic, Partition: partition, Offset: log[i].offset}); receipts[n] != want {
				t.Errorf("record %d has receipt %+v, want %+v", n, receipts[n], want)
			}
			if at := log[i].Time; at.Before(before) || at.After(time.Now().Add(time.Second)) {
				t.Errorf("record %d has time %v", n, at)
			}
		}
	}
	if found != len(receipts) {
		t.Errorf("the log holds %d records, want %d", found, len(receipts))
	}
}

func TestBehaviourOrderHoldsThroughASmallBuffer(t *testing.T) {
	const count = 20_000
	for _, acks := range []producer.Acks{producer.AcksAll, producer.AcksLeader} {
		t.Run(fmt.Sprint("acks", acks), func(t *testing.T) {
			f := setUp(t, producer.Config{BufferBytes: 64 << 10, Acks: acks}, 1)
			var got outcomes
			value := make([]byte, 0, 20)
			for n := range count - 1 {
				value = strconv.AppendInt(value[:0], int64(n), 10) // the producer must be done with it
				must(t, f.Enqueue(t.Context(), ottla.Record{Topic: f.topic, Value: value}, got.note))
			}
			must(t, f.Flush(t.Context()))
			got.wantOffsetsFrom(t, 0, count-1)
			if status := f.Status(); status.BufferedBytes != 0 || status.OldestAge != 0 {
				t.Errorf("after Flush the status is %+v", status)
			}
			_, err := newProducer(t, f.client, producer.Config{}).Send(t.Context(), f.padded(count-1, 0)) // raises the high watermark
			must(t, err)
			if !slices.Equal(numbersIn(readLog(t, f.client, f.topic, 0)), upTo(count)) {
				t.Error("the log does not hold each record once, in order")
			}
		})
	}
}

func TestBehaviourAcksNoneNeedsNoReply(t *testing.T) {
	f := setUp(t, producer.Config{Acks: producer.AcksNone}, 1)
	for n := range 10 {
		if receipt, err := f.Send(t.Context(), f.padded(n, 0)); err != nil || receipt.Offset != -1 {
			t.Fatalf("got %+v, %v", receipt, err)
		}
	}
	// Nothing says when they have arrived. The test's own timeout bounds this.
	var log []logged
	for len(log) < 10 {
		log = readLog(t, f.client, f.topic, 0)
	}
	if !slices.Equal(numbersIn(log), upTo(10)) || log[0].batch.ProducerID != -1 {
		t.Errorf("the log holds %v under header %+v", numbersIn(log), log[0].batch)
	}
}

func TestBehaviourATopicIsCreatedOnFirstUse(t *testing.T) {
	f := setUp(t, producer.Config{}, 1)
	f.topic = f.cluster.Name(t)
	var got outcomes
	for n := range 500 {
		must(t, f.Enqueue(t.Context(), f.padded(n, 0), got.note))
	}
	must(t, f.Flush(t.Context()))
	got.wantOffsetsFrom(t, 0, 500)
	if !slices.Equal(numbersIn(readLog(t, f.client, f.topic, got.receipts[0].Partition)), upTo(500)) {
		t.Error("records that waited for the topic lost their order")
	}
}

func TestBehaviourOnlyTheOversizedRecordFails(t *testing.T) {
	f := setUp(t, producer.Config{}, 1)
	must(t, f.Enqueue(t.Context(), f.padded(0, 0), nil))
	large := f.padded(-1, 1<<19)
	large.Headers = []ottla.Header{{Key: "h", Value: make([]byte, 1<<19)}}
	wantError(t, f.Enqueue(t.Context(), large, nil), protocol.ErrMessageTooLarge, producer.ErrNotWritten, "1048655 bytes", "1048588")
	for n := 1; n < 3000; n++ {
		must(t, f.Enqueue(t.Context(), f.padded(n, 1000), nil))
	}
	largest := ottla.Record{Topic: f.topic, Value: fmt.Appendf(bytes.Repeat([]byte(" "), 1048588-72-4), "%d", 3000)}
	must(t, f.Enqueue(t.Context(), largest, nil))
	must(t, f.Flush(t.Context()))
	if !slices.Equal(numbersIn(readLog(t, f.client, f.topic, 0)), upTo(3001)) {
		t.Error("the other records did not all arrive in order")
	}
}

// oneBadRecord enqueues 300 records in one batch, and wants only those that spoil changes to fail.
func oneBadRecord(t *testing.T, f fixture, cause error, spoil func(n int, r *ottla.Record) bool) {
	var got outcomes
	var good []int
	for n := range 300 {
		record := f.padded(n, 100)
		if !spoil(n, &record) {
			good = append(good, n)
		}
		must(t, f.Enqueue(t.Context(), record, got.note))
	}
	must(t, f.Flush(t.Context()))
	for n, err := range got.errs {
		if offset, isGood := slices.BinarySearch(good, n); !isGood {
			wantError(t, err, cause, producer.ErrNotWritten, f.topic)
		} else if err != nil || got.receipts[n].Offset != int64(offset) {
			t.Fatalf("record %d got offset %d and error %v, want offset %d", n, got.receipts[n].Offset, err, offset)
		}
	}
	if log := numbersIn(readLog(t, f.client, f.topic, 0)); len(got.errs) != 300 || !slices.Equal(log, good) {
		t.Errorf("%d callbacks ran and the log holds %v", len(got.errs), log)
	}
}

func TestBehaviourABatchTooLargeForTheTopicIsSplit(t *testing.T) {
	for _, codec := range []compress.Codec{compress.None, compress.Snappy} {
		t.Run(codec.String(), func(t *testing.T) {
			f := setUp(t, producer.Config{Linger: time.Hour, Compression: codec}, 1, "max.message.bytes=1500")
			oneBadRecord(t, f, protocol.ErrMessageTooLarge, func(n int, r *ottla.Record) bool {
				if n == 150 {
					*r = f.padded(n, 100_000)
				}
				return n == 150
			})
		})
	}
}

func TestBehaviourARecordWithoutAKeyFailsAloneOnACompactedTopic(t *testing.T) {
	f := setUp(t, producer.Config{Linger: time.Hour}, 1, "cleanup.policy=compact")
	oneBadRecord(t, f, protocol.ErrInvalidRecord, func(n int, r *ottla.Record) bool {
		if n == 0 || n == 100 || n == 101 {
			r.Key = nil
		}
		return r.Key == nil
	})
}

func TestBehaviourARecordFromTheFutureFailsAlone(t *testing.T) {
	f := setUp(t, producer.Config{Linger: time.Hour}, 1, "message.timestamp.after.max.ms=3600000") // the default from Kafka 4
	oneBadRecord(t, f, protocol.ErrInvalidTimestamp, func(n int, r *ottla.Record) bool {
		if n == 7 {
			r.Time = time.Now().Add(48 * time.Hour)
		}
		return n == 7
	})
}

func TestBehaviourAnInvalidTopicFailsOnlyItsOwnCalls(t *testing.T) {
	f := setUp(t, producer.Config{}, 1)
	for _, name := range []string{"", "a b", string(make([]byte, 40_000))} {
		_, err := f.Send(t.Context(), ottla.Record{Topic: name})
		wantError(t, err, protocol.ErrInvalidTopic, producer.ErrNotWritten)
	}
	_, err := f.Send(t.Context(), f.padded(0, 0))
	must(t, err)
	if invalid := f.client.Cluster().InvalidTopics(); len(invalid) != 3 {
		t.Errorf("%d topics are recorded as invalid, want 3", len(invalid))
	}
}

func TestBehaviourNamedPartitionsAndNewOnes(t *testing.T) {
	f := setUp(t, producer.Config{Partitioner: producer.RoundRobin()}, 2)
	for range 2 { // once from the waiting queue, and once directly
		_, err := f.SendTo(t.Context(), 3, f.padded(0, 0))
		wantError(t, err, protocol.ErrUnknownTopicOrPartition, producer.ErrNotWritten, "partition 3")
	}
	grow := kmsg.NewPtrCreatePartitionsRequest()
	grow.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: f.topic, Count: 4}}
	f.cluster.Do(t, grow)
	f.cluster.AwaitTopic(t, f.topic, 4)
	_, err := f.client.Refresh(t.Context())
	must(t, err)

	if receipt, err := f.SendTo(t.Context(), 3, f.padded(0, 0)); err != nil || receipt.Partition != 3 {
		t.Fatalf("got %+v, %v", receipt, err)
	}
	var got outcomes
	for n := range 8 {
		must(t, f.Enqueue(t.Context(), f.padded(n, 0), got.note))
	}
	must(t, f.Flush(t.Context()))
	var counts [4]int
	for _, receipt := range got.receipts {
		counts[receipt.Partition]++
	}
	if counts != [4]int{2, 2, 2, 2} {
		t.Errorf("round robin gave the partitions %v records", counts)
	}
}

func TestBehaviourATopicMadeAnewIsFollowed(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	f := fixture{cluster: cluster, topic: cluster.Topic(t, 1), client: connect(t, cluster.Config())}
	f.Producer = newProducer(t, f.client, producer.Config{})
	for n := range 3 {
		_, err := f.Send(t.Context(), f.padded(n, 0))
		must(t, err)
	}
	remove := kmsg.NewPtrDeleteTopicsRequest()
	remove.TopicNames, remove.Topics = []string{f.topic}, []kmsg.DeleteTopicsRequestTopic{{Topic: &f.topic}}
	must(t, protocol.ErrorFor(cluster.Do(t, remove).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode))
	cluster.CreateTopic(t, f.topic, 2)
	for n := range 3 {
		if receipt, err := f.SendTo(t.Context(), 0, f.padded(n, 0)); err != nil || receipt.Offset != int64(n) {
			t.Fatalf("record %d got %+v, %v", n, receipt, err)
		}
	}
}

type byHeader struct{}

func (byHeader) Partition(record ottla.Record, cluster *metadata.Cluster) int32 {
	if len(record.Headers) == 0 {
		return producer.AnyPartition
	}
	return cluster.PartitionCount(record.Topic) - int32(record.Headers[0].Value[0])
}

func TestBehaviourAUsersPartitionerSeesTheRecord(t *testing.T) {
	f := setUp(t, producer.Config{Partitioner: byHeader{}}, 5)
	fromEnd := func(n byte) (producer.Receipt, error) {
		return f.Send(t.Context(), ottla.Record{Topic: f.topic, Headers: []ottla.Header{{Key: "from-end", Value: []byte{n}}}})
	}
	for n := byte(1); n <= 5; n++ {
		if receipt, err := fromEnd(n); err != nil || receipt.Partition != int32(5-n) {
			t.Errorf("got %+v, %v, want partition %d", receipt, err, 5-n)
		}
	}
	_, err := fromEnd(0)
	wantError(t, err, producer.ErrNotWritten, "no partition 5")
	_, err = f.Send(t.Context(), f.padded(0, 0))
	must(t, err)
}

func TestBehaviourKeylessRecordsStickAndSpread(t *testing.T) {
	f := setUp(t, producer.Config{}, 4)
	partitions := make([]int32, 4000)
	for n := range partitions {
		must(t, f.Enqueue(t.Context(), ottla.Record{Topic: f.topic, Value: make([]byte, 300)}, func(r producer.Receipt, _ error) { partitions[n] = r.Partition }))
	}
	must(t, f.Flush(t.Context()))
	runs := slices.Compact(partitions)
	if used := slices.Compact(slices.Sorted(slices.Values(runs))); len(runs) > 100 || len(used) != 4 {
		t.Errorf("4000 records went to partitions %v in %d runs", used, len(runs))
	}
}

func TestBehaviourFlushReportsFailuresWithoutACallback(t *testing.T) {
	f := setUp(t, producer.Config{}, 1, "cleanup.policy=compact")
	for range 20 {
		must(t, f.Enqueue(t.Context(), ottla.Record{Topic: f.topic}, nil))
	}
	must(t, f.Enqueue(t.Context(), ottla.Record{Topic: f.topic}, func(producer.Receipt, error) {}))
	err := f.Flush(t.Context())
	wantError(t, err, protocol.ErrInvalidRecord, "20 records failed")
	var report *producer.FlushError
	var first *producer.Error
	if !errors.As(err, &report) || report.Failed != 20 || !errors.As(err, &first) || first.Topic != f.topic || first.Partition != 0 {
		t.Errorf("got %+v and %+v", report, first)
	}
	must(t, f.Close(t.Context()))
}
