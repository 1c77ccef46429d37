package producer_test

import (
	"context"
	"errors"
	"flag"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500") // the command line can still choose others
	goleak.VerifyTestMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError fails unless err matches each error and contains each string.
func wantError(t testing.TB, err error, wants ...any) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %v", wants)
	}
	for _, want := range wants {
		if target, ok := want.(error); ok && !errors.Is(err, target) {
			t.Errorf("error %q does not match %q", err, target)
		} else if text, ok := want.(string); ok && !strings.Contains(err.Error(), text) {
			t.Errorf("error %q does not contain %q", err, text)
		}
	}
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func connect(t testing.TB, cfg ottla.Config) *ottla.Client {
	t.Helper()
	client, err := ottla.Connect(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func newProducer(t testing.TB, client *ottla.Client, cfg producer.Config) *producer.Producer {
	t.Helper()
	p, err := producer.New(client, cfg)
	must(t, err)
	return p // closing the client stops it
}

// rig is a producer and a cluster in a synctest bubble.
type rig struct {
	*standin.Cluster
	*producer.Producer
	t      *testing.T
	client *ottla.Client
}

func inBubble(t *testing.T, nodes, partitions int, cfg producer.Config, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, nodes, map[string]int{"t": partitions})
		client := connect(t, cluster.Config())
		test(t, &rig{cluster, newProducer(t, client, cfg), t, client})
	})
}

// onProduce calls hook with each Produce request and its number, from 1.
func (r *rig) onProduce(hook func(n int, call *brokertest.Call)) (remove func()) {
	var mu sync.Mutex
	count := 0
	return r.Intercept(func(call *brokertest.Call) {
		if _, ok := call.Request.(*kmsg.ProduceRequest); ok {
			mu.Lock()
			count++
			n := count
			mu.Unlock()
			hook(n, call)
		}
	})
}

// warm has each partition acknowledge record 0, so that five requests can be in flight.
func (r *rig) warm(partitions ...int32) {
	r.t.Helper()
	for _, partition := range partitions {
		_, err := r.SendTo(r.t.Context(), partition, numbered(0))
		must(r.t, err)
	}
}

func (r *rig) wantLog(partition int32, want []int) {
	r.t.Helper()
	if got := numbersIn(readLog(r.t, r.client, "t", partition)); !slices.Equal(got, want) {
		r.t.Errorf("partition %d holds %v, want %v", partition, got, want)
	}
}

func numbered(n int) ottla.Record { return ottla.Record{Topic: "t", Value: []byte(strconv.Itoa(n))} }

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func stall(call *brokertest.Call) {
	<-call.Context().Done()
	call.Drop()
}

func batchesOf(call *brokertest.Call) map[int32]wire.Batch {
	batches := map[int32]wire.Batch{}
	for _, p := range call.Request.(*kmsg.ProduceRequest).Topics[0].Partitions {
		batches[p.Partition] = p.Records
	}
	return batches
}

// outcomes collects what callbacks are told.
type outcomes struct {
	mu       sync.Mutex
	receipts []producer.Receipt
	errs     []error
}

func (o *outcomes) note(receipt producer.Receipt, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.receipts, o.errs = append(o.receipts, receipt), append(o.errs, err)
}

func (o *outcomes) wantOffsetsFrom(t *testing.T, first, count int) {
	t.Helper()
	if len(o.receipts) != count {
		t.Fatalf("%d callbacks ran, want %d", len(o.receipts), count)
	}
	for i, receipt := range o.receipts {
		if o.errs[i] != nil || receipt.Offset != int64(first+i) {
			t.Fatalf("callback %d got offset %d and error %v, want offset %d", i, receipt.Offset, o.errs[i], first+i)
		}
	}
}

type logged struct {
	ottla.Record
	offset int64
	batch  wire.BatchHeader
}

func numbersIn(log []logged) []int {
	var numbers []int
	for _, r := range log {
		n, _ := strconv.Atoi(strings.TrimSpace(string(r.Value)))
		numbers = append(numbers, n)
	}
	return numbers
}

// readLog reads a partition with bare requests, so that it sees the batches too.
func readLog(t testing.TB, client *ottla.Client, topic string, partition int32) []logged {
	t.Helper()
	cluster, err := client.Refresh(t.Context(), topic)
	must(t, err)
	leader, _, _ := cluster.Leader(metadata.TopicPartition{Topic: topic, Partition: partition})
	pool := (*core.Client)(client).NewPool("")
	defer pool.Close()
	var log []logged
	for {
		from := kmsg.NewFetchRequestTopicPartition()
		from.Partition, from.FetchOffset, from.PartitionMaxBytes = partition, int64(len(log)), 8<<20
		req := kmsg.NewPtrFetchRequest()
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
		resp, err := pool.Do(t.Context(), leader, req, conn.Options{MaxVersion: 12})
		must(t, err)
		got := resp.(*kmsg.FetchResponse).Topics[0].Partitions[0]
		must(t, protocol.ErrorFor(got.ErrorCode))
		if log = appendRecords(t, log, topic, got.RecordBatches); int64(len(log)) >= got.HighWatermark {
			return log
		}
	}
}

func appendRecords(t testing.TB, log []logged, topic string, data []byte) []logged {
	t.Helper()
	for {
		batch, rest, err := wire.NextBatch(data)
		if must(t, err); batch == nil {
			return log
		}
		must(t, batch.CheckCRC())
		header := batch.Header()
		records, err := batch.Records(nil)
		for must(t, err); len(records) > 0; {
			var r wire.Record
			records, err = r.Decode(records)
			must(t, err)
			record := ottla.Record{Topic: topic, Key: r.Key, Value: r.Value, Headers: r.AppendHeaders(nil), Time: time.UnixMilli(header.RecordTime(&r))}
			log = append(log, logged{record, header.BaseOffset + int64(r.OffsetDelta), header})
		}
		data = rest
	}
}
