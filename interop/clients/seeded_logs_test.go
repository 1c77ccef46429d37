package clients_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ottla/ottla/broker/brokertest"
)

var logSeed = flag.Uint64("log-seed", 1, "seed of the logs that compaction and retention work on")

// segmentBytes is so small that a log of a few dozen batches has many segments.
const segmentBytes = 400

// quickCleaning makes both brokers compact and delete without a pause.
func quickCleaning() map[string]string {
	return map[string]string{"log.initial.task.delay.ms": "0", "log.cleaner.backoff.ms": "50", "log.retention.check.interval.ms": "100"}
}

// The same seeded logs go to Kafka and to our broker, which then compact them or delete their oldest
// segments. From every offset both must lead a consumer to the same record, and every client must read ours to the end.
func TestWhatCleaningLeavesIsReadAsOnKafka(t *testing.T) {
	t.Parallel()
	ours := &cluster{Cluster: brokertest.Start(t, brokertest.Config{Settings: quickCleaning(), Patience: patience})}
	kafkaAddrs := sharedKafka(t)
	for i, kind := range []string{"compacted", "retained"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			logs := &seededLogs{t: t, ctx: ctx, topic: kind, random: rand.New(rand.NewPCG(*logSeed, uint64(i))), now: time.Now()}
			// Kafka takes segments below 1 MiB only under a name that is meant for tests.
			logs.brokers = []*seededBroker{logs.connect(kafkaAddrs, "internal.segment.bytes"), logs.connect(ours.Addrs(), "segment.bytes")}
			for range 40 {
				for partition := range int32(seededPartitions) {
					logs.appendRandomBatch(partition)
				}
			}
			if kind == "compacted" {
				logs.compact()
			} else {
				logs.deleteOldest()
			}
			logs.compareAtEveryOffset()
			for name, c := range everyClient() {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					want := logs.values(c.readsCommitted)
					read := c.run(t, ctx, job{cluster: ours, topic: kind, group: kind + "-" + name, count: len(want)})
					slices.Sort(read)
					if !slices.Equal(read, want) {
						t.Errorf("it read\n%.30q, want\n%.30q", read, want)
					}
				})
			}
		})
	}
}

// Each partition has one kind of producer besides a plain one.
const (
	plainOnly = iota
	withIdempotent
	withTransactions
	seededPartitions
)

type seededRecord struct {
	offset     int64
	key, value string // An empty value is a tombstone.
	aborted    bool
}

type seededLogs struct {
	t       *testing.T
	ctx     context.Context
	topic   string
	random  *rand.Rand
	now     time.Time
	brokers []*seededBroker // Kafka comes first.

	records [seededPartitions][]seededRecord // These are the records that should be left.
	ends    [seededPartitions]int64
}

type seededBroker struct {
	admin     *kadm.Client
	fetcher   *kgo.Client
	producers [seededPartitions]*kgo.Client
}

func (l *seededLogs) connect(addrs []string, segmentSetting string) *seededBroker {
	client := func(options ...kgo.Opt) *kgo.Client {
		c, err := kgo.NewClient(append(options, kgo.SeedBrokers(addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing())...)
		check(l.t, err)
		l.t.Cleanup(c.Close)
		return c
	}
	none, gzip := kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchCompression(kgo.GzipCompression())
	b := &seededBroker{
		admin:     kadm.NewClient(client()),
		fetcher:   client(kgo.MaxVersions(kversion.V2_8_0())), // This version still names topics.
		producers: [...]*kgo.Client{client(kgo.DisableIdempotentWrite(), none), client(gzip), client(kgo.TransactionalID(l.topic), none)},
	}
	_, err := b.admin.CreateTopic(l.ctx, seededPartitions, 1, map[string]*string{segmentSetting: new(fmt.Sprint(segmentBytes))}, l.topic)
	check(l.t, err)
	await(l.t, l.ctx, "the topic", func() bool {
		ends, err := b.admin.ListEndOffsets(l.ctx, l.topic)
		return err == nil && ends.Error() == nil && len(ends[l.topic]) == seededPartitions
	})
	return b
}

func (l *seededLogs) appendRandomBatch(partition int32) {
	producer := []int32{plainOnly, partition}[l.random.IntN(2)]
	aborted := producer == withTransactions && l.random.IntN(2) == 0
	batch := make([]seededRecord, 1+l.random.IntN(4))
	for i := range batch {
		offset := l.ends[partition] + int64(i)
		r := seededRecord{offset, fmt.Sprint("key-", l.random.IntN(6)), fmt.Sprintf("value-%d-%d-%s", partition, offset, strings.Repeat("x", l.random.IntN(45))), aborted}
		switch choice := l.random.IntN(10); {
		case choice < 2:
			r.key = fmt.Sprint("once-", offset)
		case choice < 4 && l.topic == "compacted":
			r.value = ""
		}
		batch[i] = r
	}
	l.append(partition, producer, batch)
}

func (l *seededLogs) append(partition, producer int32, batch []seededRecord) {
	l.records[partition] = append(l.records[partition], batch...)
	l.ends[partition] += int64(len(batch))
	if producer == withTransactions {
		l.ends[partition]++
	}
	for _, b := range l.brokers {
		client := b.producers[producer]
		if producer == withTransactions {
			check(l.t, client.BeginTransaction())
		}
		promise := kgo.AbortingFirstErrPromise(client)
		for _, r := range batch {
			record := &kgo.Record{Topic: l.topic, Partition: partition, Key: []byte(r.key), Timestamp: l.now}
			if r.value != "" {
				record.Value = []byte(r.value)
			}
			client.Produce(l.ctx, record, promise.Promise())
		}
		check(l.t, client.Flush(l.ctx))
		check(l.t, promise.Err())
		if producer == withTransactions {
			check(l.t, client.EndTransaction(l.ctx, kgo.TransactionEndTry(!batch[0].aborted)))
			await(l.t, l.ctx, "the marker", func() bool {
				return l.fetch(b, partition, l.ends[partition]-1, true, 1).LastStableOffset == l.ends[partition]
			})
		}
	}
}

func (l *seededLogs) set(settings map[string]string) {
	var changes []kadm.AlterConfig
	for name, value := range settings {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	for _, b := range l.brokers {
		results, err := b.admin.AlterTopicConfigs(l.ctx, changes, l.topic)
		check(l.t, err)
		check(l.t, results[0].Err)
	}
}

// compact returns once neither broker has a superseded record, an aborted one or a tombstone.
func (l *seededLogs) compact() {
	for partition, records := range l.records {
		last := map[string]seededRecord{}
		for _, r := range records {
			if !r.aborted {
				last[r.key] = r
			}
		}
		l.records[partition] = slices.DeleteFunc(records, func(r seededRecord) bool { return last[r.key] != r || r.value == "" })
	}
	l.set(map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"})
	for partition := range int32(seededPartitions) {
		// Tombstones go in a second pass, for which Kafka needs another closed segment.
		await(l.t, l.ctx, "compaction", func() bool {
			name := fmt.Sprintf("filler-%d-%d-", partition, l.ends[partition])
			l.append(partition, plainOnly, []seededRecord{{offset: l.ends[partition], key: name, value: name + strings.Repeat("x", segmentBytes/2)}})
			time.Sleep(100 * time.Millisecond)
			return !slices.ContainsFunc(l.brokers, func(b *seededBroker) bool { return l.count(b, partition) != len(l.records[partition]) })
		})
	}
}

// deleteOldest lets retention take whole segments, and then moves each start into a batch or a transaction, as it may fall.
func (l *seededLogs) deleteOldest() {
	l.set(map[string]string{"retention.bytes": fmt.Sprint(10 * segmentBytes)})
	starts := kadm.Offsets{}
	for partition := range int32(seededPartitions) {
		var start int64
		await(l.t, l.ctx, "retention to take the same segments from both", func() bool {
			start = l.fetch(l.brokers[0], partition, l.ends[partition], false, 1).LogStartOffset
			return start > 0 && start == l.fetch(l.brokers[1], partition, l.ends[partition], false, 1).LogStartOffset
		})
		start += 1 + l.random.Int64N(8)
		starts.Add(kadm.Offset{Topic: l.topic, Partition: partition, At: start})
		l.records[partition] = slices.DeleteFunc(l.records[partition], func(r seededRecord) bool { return r.offset < start })
	}
	for _, b := range l.brokers {
		results, err := b.admin.DeleteRecords(l.ctx, starts)
		check(l.t, err)
		check(l.t, results.Error())
	}
}

func (l *seededLogs) fetch(b *seededBroker, partition int32, offset int64, committed bool, maxBytes int32) *kmsg.FetchResponseTopicPartition {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset = partition, offset
	asked.PartitionMaxBytes = maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: l.topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	if committed {
		req.IsolationLevel = 1
	}
	resp, err := req.RequestWith(l.ctx, b.fetcher.SeedBrokers()[0])
	check(l.t, err)
	return &resp.Topics[0].Partitions[0]
}

// decode has franz-go say which records a reply has from an offset on, and where the next fetch starts.
func decode(reply *kmsg.FetchResponseTopicPartition, offset int64, committed, withMarkers bool) ([]*kgo.Record, int64) {
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, KeepControlRecords: withMarkers, IsolationLevel: kgo.ReadUncommitted()}
	if committed {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	partition, next := kgo.ProcessFetchPartition(options, reply, kgo.DefaultDecompressor(), nil)
	return partition.Records, next
}

func (l *seededLogs) count(b *seededBroker, partition int32) (count int) {
	for offset := int64(0); offset < l.ends[partition] && l.ctx.Err() == nil; {
		records, next := decode(l.fetch(b, partition, offset, false, math.MaxInt32), offset, false, false)
		count += len(records)
		offset = next
	}
	return count
}

// outcome describes the answer to a fetch, and the first record that a consumer gets by going on from there.
func (l *seededLogs) outcome(b *seededBroker, partition int32, offset int64, committed bool, maxBytes int32) string {
	reply := l.fetch(b, partition, offset, committed, maxBytes)
	text := fmt.Sprintf("error %d, start %d, stable %d, high watermark %d", reply.ErrorCode, reply.LogStartOffset, reply.LastStableOffset, reply.HighWatermark)
	for reply.ErrorCode == 0 && offset < reply.HighWatermark {
		records, next := decode(reply, offset, committed, false)
		if len(records) > 0 {
			return fmt.Sprintf("%s, then %d: %s=%.20s", text, records[0].Offset, records[0].Key, records[0].Value)
		} else if next <= offset {
			return fmt.Sprintf("%s, then stuck at %d", text, offset)
		}
		offset = next
		reply = l.fetch(b, partition, offset, committed, maxBytes)
	}
	return text
}

func (l *seededLogs) compareAtEveryOffset() {
	kafka, ours := l.brokers[0], l.brokers[1]
	for partition, end := range l.ends {
		partition := int32(partition)
		for offset := range end + 2 {
			for _, maxBytes := range []int32{1, math.MaxInt32} {
				for _, committed := range []bool{false, true} {
					want, got := l.outcome(kafka, partition, offset, committed, maxBytes), l.outcome(ours, partition, offset, committed, maxBytes)
					if got != want {
						l.t.Fatalf("partition %d from offset %d, %d bytes, committed %t:\nKafka: %s\nOttla: %s", partition, offset, maxBytes, committed, want, got)
					}
				}
				// Many clients move on only by the records and markers that a reply has.
				reply := l.fetch(ours, partition, offset, false, maxBytes)
				if records, _ := decode(reply, offset, false, true); reply.ErrorCode == 0 && offset < end && len(records) == 0 {
					l.t.Fatalf("partition %d: a fetch of %d bytes from offset %d has no record", partition, maxBytes, offset)
				}
			}
		}
	}
}

// values returns, sorted, what a consumer should read.
func (l *seededLogs) values(committed bool) []string {
	found := map[string]bool{}
	for _, r := range slices.Concat(l.records[:]...) {
		if !r.aborted || !committed {
			found[r.value] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}
