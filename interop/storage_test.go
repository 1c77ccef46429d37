package interop_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/interop/ottlaproc"
)

func TestKafkasDumpToolVerifiesOurFiles(t *testing.T) {
	data := t.TempDir()
	cluster, stop := startOnData(t, data)
	cluster.CreateTopic(t, "plain", 1, "segment.bytes=30000", "index.interval.bytes=500")
	cluster.CreateTopic(t, "compacted", 1, "segment.bytes=30000", "index.interval.bytes=500", "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
	written := len(writeRounds(t, cluster, "plain", 0, 100))
	writeRounds(t, cluster, "compacted", 0, 100)
	left := awaitCompaction(t, cluster, "compacted", written/2)
	stop()

	files := func(pattern string) []string {
		found, _ := filepath.Glob(filepath.Join(data, "node-0", pattern))
		if len(found) < 2 {
			t.Fatalf("%s matches only %v", pattern, found)
		}
		return found
	}
	all := slices.Concat(files("*-0/*.log"), files("*-0/*.index"), files("*-0/*.timeindex"), files("*-0/*.snapshot"))
	out, complaints := dumpLogSegments(t, all, "--deep-iteration")
	// The tool remarks on compaction's gaps, and on the first offset of any segment but the first.
	remarks := regexp.MustCompile(`Non-consecutive offsets in (.*compacted-0.*\n(  .* is followed by .*\n)+|.*\n  -1 is followed by .*\n)`)
	complaints = remarks.ReplaceAllString(complaints, "")
	if complaints != "" || strings.Contains(out, "isvalid: false") || strings.Contains(out, "invalid bytes") {
		t.Errorf("Kafka finds fault with our files:\n%s\n%.2000s", complaints, out)
	}
	// Compaction may have gone on after we counted.
	if records := strings.Count(out, "\n| offset: "); records <= written || records > written+left {
		t.Errorf("Kafka found %d records; want the %d of one topic and at most %d of the other", records, written, left)
	}
	for _, want := range []string{"\noffset: ", "\ntimestamp: ", "\nproducerId: ", "compresscodec: zstd", "deleteHorizonMs: OptionalLong["} {
		if !strings.Contains(out, want) {
			t.Errorf("Kafka's dump has no %q", want)
		}
	}

	// The tool's silence means something only if it speaks up about a wrong entry.
	index := files("plain-0/*.index")[0]
	entries, err := os.ReadFile(index)
	requireNoError(t, err)
	binary.BigEndian.PutUint32(entries, binary.BigEndian.Uint32(entries)-1)
	requireNoError(t, os.WriteFile(index, entries, 0o600))
	if _, complaints := dumpLogSegments(t, []string{index}); !strings.Contains(complaints, "Mismatches") {
		t.Errorf("Kafka does not notice a wrong index entry: %s", complaints)
	}
}

// The directories are taken from a killed Kafka, with its indexes still
// preallocated. Ottla appends to them and compacts them, and Kafka gets them back.
func TestPartitionDirectoriesMoveFromKafkaAndBack(t *testing.T) {
	kafka, nodes := privateKafka(t, kafkatest.Config{Settings: map[string]string{"log.cleaner.backoff.ms": "100", "log.initial.task.delay.ms": "0"}})
	kafka.CreateTopic(t, "plain", 1, "internal.segment.bytes=30000")
	kafka.CreateTopic(t, "compacted", 1, "internal.segment.bytes=30000", "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
	kafka.CreateTopic(t, "transactions", 1)
	plain := writeRounds(t, kafka, "plain", 0, 100)
	awaitCompaction(t, kafka, "compacted", len(writeRounds(t, kafka, "compacted", 0, 100))/2)
	writeTransactions(t, kafka, "transactions")
	compacted := readPartition(t, kafka, "compacted")
	nodes.Node(0).Kill()

	data := t.TempDir()
	ottlaDir, kafkaDir := filepath.Join(data, "node-0"), nodes.Node(0).LogDir()
	copyPartitions(t, kafkaDir, ottlaDir)
	ottla, stop := startOnData(t, data)
	requireLines(t, "plain topic on Ottla", readPartition(t, ottla, "plain"), plain)
	requireLines(t, "compacted topic on Ottla", lastOfEachKey(readPartition(t, ottla, "compacted")), lastOfEachKey(compacted))

	plain = append(plain, writeRounds(t, ottla, "plain", 100, 110)...)
	compacted = append(compacted, writeRounds(t, ottla, "compacted", 100, 110)...)
	later := produceLines(t, connectFranz(t, ottla), &kgo.Record{Topic: "transactions", Key: []byte("b"), Value: []byte("later")})
	if got := readPartition(t, ottla, "transactions", kgo.FetchIsolationLevel(kgo.ReadCommitted())); len(got) != 3 || strings.Contains(fmt.Sprint(got), "aborted") {
		t.Errorf("Ottla reads these records as committed: %q", got)
	}
	for _, topic := range []string{"compacted", "transactions"} {
		alterTopic(t, ottla, topic, "cleanup.policy=compact", "max.compaction.lag.ms=1")
	}
	awaitCompaction(t, ottla, "compacted", len(lastOfEachKey(compacted)))
	awaitCompaction(t, ottla, "transactions", 2)
	stop()

	copyPartitions(t, ottlaDir, kafkaDir)
	requireNoError(t, os.WriteFile(filepath.Join(kafkaDir, "plain-0", "00000000000000000000.unflushed"), nil, 0o600)) // as after a kill
	requireNoError(t, nodes.Node(0).Start(testContext(t)))
	for _, topic := range []string{"plain", "compacted", "transactions"} {
		kafka.AwaitTopic(t, topic, 1)
	}
	requireLines(t, "plain topic on Kafka", readPartition(t, kafka, "plain"), plain)
	requireLines(t, "compacted topic on Kafka", readPartition(t, kafka, "compacted"), lastOfEachKey(compacted))
	committed := readPartition(t, kafka, "transactions", kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if len(committed) != 2 || !strings.Contains(committed[0], `a "committed"`) || committed[1] != later[0] {
		t.Errorf("Kafka reads these records as committed: %q", committed)
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startOnData runs `ottla broker --data`. Its stop is a clean one, after which the broker must have logged no error.
func startOnData(t *testing.T, data string) (cluster *testcluster.Cluster, stop func()) {
	t.Helper()
	command := ottlaCommand.path(t)
	broker, err := ottlaproc.Start(testContext(t), command, "--data", data, "--set", "log.initial.task.delay.ms=0", "--set", "log.cleaner.backoff.ms=50")
	requireNoError(t, err)
	t.Cleanup(func() { broker.Close() })
	return testcluster.At(broker.Addrs()), func() {
		t.Helper()
		if err := broker.Stop(testContext(t)); err != nil || strings.Contains(string(broker.Output()), "ERROR") {
			t.Fatalf("stopping the broker: %v\n%s", err, broker.Output())
		}
	}
}

func copyPartitions(t *testing.T, from, to string) {
	t.Helper()
	for _, name := range []string{"plain-0", "compacted-0", "transactions-0"} {
		requireNoError(t, os.RemoveAll(filepath.Join(to, name)))
		requireNoError(t, os.CopyFS(filepath.Join(to, name), os.DirFS(filepath.Join(from, name))))
	}
}

func dumpLogSegments(t *testing.T, files []string, args ...string) (out, complaints string) {
	t.Helper()
	tool := startJava(t, "org.apache.kafka.tools.DumpLogSegments", append(args, "--files", strings.Join(files, ","))...)
	requireNoError(t, tool.Wait(testContext(t)))
	return tool.stdout.String(), tool.stderr.String()
}

// writeRounds writes a batch a round, with every codec, times out of order,
// headers and tombstones. Most keys recur; one in each round does not.
func writeRounds(t *testing.T, cluster *testcluster.Cluster, topic string, from, to int) (lines []string) {
	t.Helper()
	var clients []*kgo.Client
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		clients = append(clients, connectFranz(t, cluster, kgo.ProducerBatchCompression(codec)))
	}
	random := rand.New(rand.NewPCG(uint64(from), 0))
	for round := from; round < to; round++ {
		var records []*kgo.Record
		for i := range 20 {
			record := &kgo.Record{
				Topic: topic, Key: fmt.Append(nil, "key-", random.IntN(60)),
				Value:     fmt.Appendf(nil, "%s %x%x%x", strings.Repeat("value ", 5), random.Uint64(), random.Uint64(), random.Uint64()),
				Headers:   []kgo.RecordHeader{{Key: "round", Value: fmt.Append(nil, round)}},
				Timestamp: time.Now().Add(-time.Duration(random.IntN(50)) * time.Millisecond),
			}
			if i == 7 && round%4 == 0 {
				record.Value = nil
			}
			if i == 7 {
				record.Key = fmt.Append(nil, "once-", round)
			}
			records = append(records, record)
		}
		lines = append(lines, produceLines(t, clients[round%len(clients)], records...)...)
	}
	return lines
}

func writeTransactions(t *testing.T, cluster *testcluster.Cluster, topic string) {
	t.Helper()
	client := connectFranz(t, cluster, kgo.TransactionalID("storage"), kgo.DefaultProduceTopic(topic))
	for _, outcome := range []string{"committed", "aborted"} {
		requireNoError(t, client.BeginTransaction())
		produceLines(t, client, kgo.KeyStringRecord("a", outcome), kgo.KeyStringRecord("b", outcome))
		requireNoError(t, client.EndTransaction(testContext(t), outcome == "committed"))
	}
	// Markers follow the answer.
	awaitStorage(t, "the abort marker", func() bool { return endOffset(t, cluster, topic) == 6 })
}

func produceLines(t *testing.T, client *kgo.Client, records ...*kgo.Record) (lines []string) {
	t.Helper()
	requireNoError(t, client.ProduceSync(testContext(t), records...).FirstErr())
	for _, record := range records {
		lines = append(lines, storedLine(record))
	}
	return lines
}

func storedLine(r *kgo.Record) string {
	return fmt.Sprintf("%s %q null=%t offset=%d time=%d %s", r.Key, r.Value, r.Value == nil, r.Offset, r.Timestamp.UnixMilli(), r.Headers)
}

func lastOfEachKey(lines []string) (kept []string) {
	seen := map[string]bool{}
	for _, line := range slices.Backward(lines) {
		if key, _, _ := strings.Cut(line, " "); !seen[key] {
			seen[key], kept = true, append(kept, line)
		}
	}
	slices.Reverse(kept)
	return kept
}

func endOffset(t *testing.T, cluster *testcluster.Cluster, topic string) int64 {
	t.Helper()
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = -1
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}}
	return cluster.Do(t, req).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset
}

// readPartition reads a topic of one partition to its end, which must be a record.
func readPartition(t *testing.T, cluster *testcluster.Cluster, topic string, opts ...kgo.Opt) (lines []string) {
	t.Helper()
	client := connectFranz(t, cluster, append(opts, kgo.ConsumeTopics(topic))...)
	defer client.Close()
	for next, end := int64(0), endOffset(t, cluster, topic); next < end; {
		for _, record := range pollFranzFor(testContext(t), t, client, 1) {
			lines, next = append(lines, storedLine(record)), record.Offset+1
		}
	}
	return lines
}

func awaitCompaction(t *testing.T, cluster *testcluster.Cluster, topic string, atMost int) (left int) {
	t.Helper()
	awaitStorage(t, "compaction of "+topic, func() bool {
		left = len(readPartition(t, cluster, topic))
		return left <= atMost
	})
	return left
}

func awaitStorage(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ctx := testContext(t); !done(); time.Sleep(50 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("waiting for %s: %v", what, context.Cause(ctx))
		}
	}
}

func alterTopic(t *testing.T, cluster *testcluster.Cluster, topic string, settings ...string) {
	t.Helper()
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	if result := cluster.Do(t, req).(*kmsg.IncrementalAlterConfigsResponse).Resources[0]; result.ErrorCode != 0 {
		t.Fatalf("altering %s: error %d", topic, result.ErrorCode)
	}
}
