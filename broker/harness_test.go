package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/memnet"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func hasCode(t testing.TB, what string, got int16, want protocol.Error) {
	t.Helper()
	if got != int16(want) {
		t.Fatalf("%s: got %v, want %v", what, protocol.ErrorFor(got), protocol.ErrorFor(int16(want)))
	}
}

func mentions(t testing.TB, text any, parts ...string) {
	t.Helper()
	if p, ok := text.(*string); ok && p != nil {
		text = *p
	}
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(text), part) {
			t.Fatalf("%q is missing from: %v", part, text)
		}
	}
}

type sharedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// rig is a broker on a disk and a network in memory, which the test can reach into.
type rig struct {
	*broker.Broker
	t       *testing.T
	config  broker.Config
	disk    *vfs.Mem
	network *memnet.Network
	logged  *sharedBuffer
}

// newRig takes settings as name=value, and does not start the broker.
func newRig(t *testing.T, settings ...string) *rig {
	r := &rig{t: t, disk: vfs.NewMem(), network: &memnet.Network{}, logged: &sharedBuffer{}}
	r.config = broker.Config{DataDir: "/data", Settings: pairs(settings), Logger: slog.New(slog.NewTextHandler(r.logged, nil))}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the broker's log:\n%s", r.logged)
		}
	})
	return r
}

func pairs(settings []string) map[string]string {
	parsed := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		parsed[name] = value
	}
	return parsed
}

// startRig returns a running broker and a connection to it.
func startRig(t *testing.T, settings ...string) (*rig, *rawClient) {
	t.Helper()
	r := newRig(t, settings...)
	return r, r.start()
}

// build makes a new Broker, as a new process would, and returns the context to start it with.
func (r *rig) build() context.Context {
	r.t.Helper()
	b, err := broker.New(r.config)
	check(r.t, err)
	r.Broker = b
	r.t.Cleanup(func() { _ = b.Shutdown(context.Background()) })
	return seam.With(r.t.Context(), seam.Seams{Disk: r.disk, Listen: r.network.Listen, Dial: r.network.Dial})
}

func (r *rig) tryStart() error {
	ctx := r.build()
	return r.Start(ctx)
}

func (r *rig) start() *rawClient {
	r.t.Helper()
	check(r.t, r.tryStart())
	return r.connect()
}

func (r *rig) stop() {
	r.t.Helper()
	check(r.t, r.Shutdown(r.t.Context()))
}

func (r *rig) restart() *rawClient {
	r.t.Helper()
	r.stop()
	return r.start()
}

// kill ends the broker as SIGKILL would: nothing that it does from now on reaches the disk.
func (r *rig) kill() {
	r.disk = r.disk.Kill()
	_ = r.Shutdown(r.t.Context())
}

func (r *rig) cutPower(seed uint64) {
	r.disk = r.disk.Crash(seed)
	_ = r.Shutdown(r.t.Context())
}

func (r *rig) connect() *rawClient { return connect(r.t, r.network.Dial, r.Addrs()[0]) }

func (r *rig) files(dir string) (names []string) {
	entries, _ := r.disk.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

// rawClient is a client that sends requests exactly as they are given.
type rawClient struct {
	net.Conn
	t              testing.TB
	sent, received int32
}

func connect(t testing.TB, dial func(context.Context, string, string) (net.Conn, error), address string) *rawClient {
	t.Helper()
	socket, err := dial(context.Background(), "tcp", address)
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	return &rawClient{Conn: socket, t: t}
}

func (w *rawClient) send(req kmsg.Request) {
	w.t.Helper()
	w.sent++
	frame, err := wire.AppendRequest(nil, req, w.sent, "test")
	check(w.t, err)
	_, err = w.Write(frame)
	check(w.t, err)
}

func (w *rawClient) frame() []byte {
	w.t.Helper()
	w.received++
	frame, err := wire.ReadFrame(w, nil, math.MaxInt32)
	check(w.t, err)
	return frame
}

func receive[R kmsg.Response](w *rawClient, req kmsg.Request) R {
	w.t.Helper()
	resp := req.ResponseKind()
	frame := w.frame()
	check(w.t, wire.ParseResponse(frame, resp, w.received))
	return resp.(R)
}

func do[R kmsg.Response](w *rawClient, req kmsg.Request) R {
	w.t.Helper()
	w.send(req)
	return receive[R](w, req)
}

func (w *rawClient) expectClosed() {
	w.t.Helper()
	if n, err := w.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		w.t.Fatalf("read %d bytes and %v from a connection that should be closed", n, err)
	}
}

func topicRequest(name string, partitions int32, configs ...string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for name, value := range pairs(configs) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return topic
}

func (w *rawClient) tryCreate(topics ...kmsg.CreateTopicsRequestTopic) kmsg.CreateTopicsResponseTopic {
	w.t.Helper()
	return do[*kmsg.CreateTopicsResponse](w, &kmsg.CreateTopicsRequest{Version: 7, Topics: topics}).Topics[0]
}

func (w *rawClient) create(name string, partitions int32, configs ...string) (id [16]byte) {
	w.t.Helper()
	created := w.tryCreate(topicRequest(name, partitions, configs...))
	hasCode(w.t, "create "+name, created.ErrorCode, 0)
	return created.TopicID
}

func (w *rawClient) delete(name string) int16 {
	w.t.Helper()
	return do[*kmsg.DeleteTopicsResponse](w, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{name}}).Topics[0].ErrorCode
}

func metadataRequest(version int16, names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Version: version}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func (w *rawClient) describe(name string) kmsg.MetadataResponseTopic {
	w.t.Helper()
	return do[*kmsg.MetadataResponse](w, metadataRequest(13, name)).Topics[0]
}

type record struct {
	key, value string
	time       int64 // 0: now
}

// encode gives header the fields that follow from the records.
func encode(header wire.BatchHeader, records ...record) wire.Batch {
	var body []byte
	for i, r := range records {
		if r.time == 0 {
			r.time = time.Now().UnixMilli()
		}
		if i == 0 {
			header.BaseTime = r.time
		}
		header.MaxTime = max(header.MaxTime, r.time)
		body = wire.AppendRecord(body, int32(i), r.time-header.BaseTime, []byte(r.key), []byte(r.value), nil)
	}
	if codec := header.Attributes.Codec(); codec != compress.None {
		compressor, _ := compress.NewCompressor(codec, 0)
		body, _ = compressor.Compress(nil, body)
	}
	header.Count, header.LastOffsetDelta = int32(len(records)), int32(len(records)-1)
	batch := wire.Batch(append(make([]byte, wire.BatchHeaderSize), body...))
	batch.Seal(header)
	return batch
}

func anonymous(codec compress.Codec) wire.BatchHeader {
	return wire.BatchHeader{Attributes: wire.Attributes(codec), ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1}
}

func batchOf(values ...string) wire.Batch {
	records := make([]record, len(values))
	for i, value := range values {
		records[i].value = value
	}
	return encode(anonymous(compress.None), records...)
}

func produceRequest(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

func (w *rawClient) tryProduce(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	w.t.Helper()
	return do[*kmsg.ProduceResponse](w, req).Topics[0].Partitions[0]
}

// produce appends to partition 0 and returns the batch's offset.
func (w *rawClient) produce(topic string, batch []byte) int64 {
	w.t.Helper()
	result := w.tryProduce(produceRequest(topic, 0, batch))
	hasCode(w.t, "produce", result.ErrorCode, 0)
	return result.BaseOffset
}

// fetchRequest asks for partitions 0, 1 and so on from the given offsets, without waiting.
func fetchRequest(topic string, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.Topics = 12, 1, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, math.MaxInt32
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

func (w *rawClient) fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	w.t.Helper()
	return do[*kmsg.FetchResponse](w, req).Topics[0].Partitions[0]
}

// decode returns the values in some batches, and the offset after them.
func decode(t testing.TB, data []byte) (values []string, next int64) {
	t.Helper()
	for len(data) > 0 {
		batch, rest, err := wire.NextBatch(data)
		check(t, err)
		check(t, batch.CheckCRC())
		records, err := batch.Records(nil)
		for err == nil && len(records) > 0 {
			var r wire.Record
			records, err = r.Decode(records)
			values = append(values, string(r.Value))
		}
		check(t, err)
		header := batch.Header()
		data, next = rest, header.LastOffset()+1
	}
	return values, next
}

// values returns all that partition 0 holds.
func (w *rawClient) values(topic string) (all []string) {
	w.t.Helper()
	for offset := w.listOffset(topic, -2).Offset; ; {
		got := w.fetch(fetchRequest(topic, offset))
		hasCode(w.t, "fetch", got.ErrorCode, 0)
		if len(got.RecordBatches) == 0 {
			return all
		}
		values, next := decode(w.t, got.RecordBatches)
		all, offset = append(all, values...), next
	}
}

func (w *rawClient) listOffset(topic string, millis int64) kmsg.ListOffsetsResponseTopicPartition {
	w.t.Helper()
	return do[*kmsg.ListOffsetsResponse](w, &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: millis}}},
	}}).Topics[0].Partitions[0]
}

func (w *rawClient) producerID() int64 {
	w.t.Helper()
	req := kmsg.NewPtrInitProducerIDRequest()
	req.Version = 5
	resp := do[*kmsg.InitProducerIDResponse](w, req)
	hasCode(w.t, "InitProducerId", resp.ErrorCode, 0)
	return resp.ProducerID
}

func (w *rawClient) brokers() []kmsg.MetadataResponseBroker {
	w.t.Helper()
	return do[*kmsg.MetadataResponse](w, metadataRequest(13)).Brokers
}

func (w *rawClient) brokerSettings() (names []string) {
	w.t.Helper()
	req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: ofBroker, ResourceName: "0"}}}
	for _, config := range do[*kmsg.DescribeConfigsResponse](w, req).Resources[0].Configs {
		names = append(names, config.Name)
	}
	return names
}
