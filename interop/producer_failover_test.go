package interop_test

import (
	"encoding/binary"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/producer"
)

// Each node is killed in the middle of a burst, with requests in flight, and
// records keep trickling in for as long as it takes to come back.
func TestAMillionRecordsSurviveTheDeathOfEachNode(t *testing.T) {
	const partitions, burst = 6, 250_000
	cluster, nodes := threeNodeKafka(t)
	topic := cluster.Topic(t, partitions, "min.insync.replicas=2")
	client, err := ottla.Connect(testContext(t), cluster.Config())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{BatchBytes: 16 << 10, BufferBytes: 4 << 20, DeliveryTimeout: patience})
	if err != nil {
		t.Fatal(err)
	}

	var sent uint64
	var misplaced atomic.Int64
	send := func(count int) {
		ctx := testContext(t)
		for range count {
			n := sent
			record := ottla.Record{Topic: topic, Value: binary.BigEndian.AppendUint64(nil, n)}
			err := p.EnqueueTo(ctx, int32(n%partitions), record, func(receipt producer.Receipt, err error) {
				if (err != nil || receipt.Offset != int64(n/partitions)) && misplaced.Add(1) == 1 {
					t.Errorf("record %d got %+v, %v", n, receipt, err)
				}
			})
			if sent++; err != nil {
				t.Fatal(err)
			}
		}
	}
	for id := range 3 {
		send(burst / 2)
		nodes.Node(id).Kill()
		send(burst / 2)
		if err := p.Flush(testContext(t)); err != nil {
			t.Fatal(err)
		}
		restarted, ctx := make(chan error, 1), testContext(t)
		go func() { restarted <- nodes.Node(id).Start(ctx) }()
		for len(restarted) == 0 || !allInSync(t, client, topic) {
			send(100)
			time.Sleep(20 * time.Millisecond)
			if ctx.Err() != nil {
				t.Fatalf("node %d did not catch up", id)
			}
		}
		if err := <-restarted; err != nil {
			t.Fatal(err)
		}
	}
	send(burst)
	if err := p.Close(testContext(t)); err != nil || p.Status().LastErr == nil {
		t.Fatalf("Close: %v; the last trouble that it met: %v", err, p.Status().LastErr)
	}
	wantNumbersInOrder(t, cluster.Addrs(), topic, partitions, sent)
}

func allInSync(t *testing.T, client *ottla.Client, topic string) bool {
	snapshot, err := client.Refresh(testContext(t), topic)
	if err != nil {
		return false
	}
	for _, p := range snapshot.Partitions(topic) {
		if len(p.InSync) < len(p.Replicas) {
			return false
		}
	}
	return true
}

// wantNumbersInOrder reads with franz-go, and wants record n at offset n/partitions of partition n%partitions.
func wantNumbersInOrder(t *testing.T, addrs []string, topic string, partitions, count uint64) {
	reader, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ConsumeTopics(topic))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	ctx := testContext(t)
	for read := uint64(0); read < count; {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", read, count, err)
		}
		fetches.EachRecord(func(r *kgo.Record) {
			if read++; binary.BigEndian.Uint64(r.Value) != uint64(r.Offset)*partitions+uint64(r.Partition) {
				t.Fatalf("partition %d holds record %d at offset %d", r.Partition, binary.BigEndian.Uint64(r.Value), r.Offset)
			}
		})
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if want := (count + partitions - 1 - uint64(p.Partition)) / partitions; uint64(p.HighWatermark) > want {
				t.Fatalf("partition %d holds %d records, want %d", p.Partition, p.HighWatermark, want)
			}
		})
	}
	t.Logf("%d records, each once and in order", count)
}
