package interop_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
)

// wireCodecs is in the order of the codec numbers in a batch's attributes.
var wireCodecs = []struct {
	name  string
	ottla compress.Codec
	franz kgo.CompressionCodec
}{
	{"none", compress.None, kgo.NoCompression()},
	{"gzip", compress.Gzip, kgo.GzipCompression()},
	{"snappy", compress.Snappy, kgo.SnappyCompression()},
	{"lz4", compress.LZ4, kgo.Lz4Compression()},
	{"zstd", compress.Zstd, kgo.ZstdCompression()},
}

// sampleLines returns "key<TAB>value" lines. Each compresses well, since some
// clients skip a codec that does not pay, and the last spans several of the
// blocks that snappy and lz4 are framed in.
func sampleLines(label string) []string {
	var lines []string
	for i := range 300 {
		lines = append(lines, fmt.Sprintf("%s-%d\tčaj %d %s", label, i, i, strings.Repeat("ab", 200+i)))
	}
	return append(lines, label+"-long\t"+strings.Repeat("0123456789", 20_000))
}

func recordsFromLines(topic string, lines []string) []ottla.Record {
	var records []ottla.Record
	for _, line := range lines {
		key, value, _ := strings.Cut(line, "\t")
		records = append(records, ottla.Record{Topic: topic, Key: []byte(key), Value: []byte(value)})
	}
	return records
}

func linesFromRecords(records []ottla.Record) []string {
	var lines []string
	for _, r := range records {
		lines = append(lines, string(r.Key)+"\t"+string(r.Value))
	}
	return lines
}

func joinLines(lines []string) string { return strings.Join(lines, "\n") + "\n" }

func splitLines(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }

func sortedLines(lines []string) []string { return slices.Sorted(slices.Values(lines)) }

func requireLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: %d lines, want %d (-want +got):\n%.2000s", what, len(got), len(want), cmp.Diff(want, got))
	}
}

func connectOttla(t *testing.T, cluster *testcluster.Cluster) *ottla.Client {
	t.Helper()
	client, err := ottla.Connect(testContext(t), cluster.Config())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

// sendWithOttla returns the receipts in the order of the records.
func sendWithOttla(t *testing.T, cluster *testcluster.Cluster, cfg producer.Config, records []ottla.Record) []producer.Receipt {
	t.Helper()
	ctx := testContext(t)
	p, err := producer.New(connectOttla(t, cluster), cfg)
	if err != nil {
		t.Fatal(err)
	}
	receipts, errs := make([]producer.Receipt, len(records)), make([]error, len(records))
	for i, record := range records {
		if err := p.Enqueue(ctx, record, func(r producer.Receipt, err error) { receipts[i], errs[i] = r, err }); err != nil {
			t.Fatalf("record %d: %v", i, err)
		}
	}
	if err := p.Close(ctx); err != nil {
		t.Fatal(err)
	}
	for i, err := range errs {
		if err != nil {
			t.Fatalf("record %d: %v", i, err)
		}
	}
	return receipts
}

// readWithOttla reads at least count records in a new group.
func readWithOttla(t *testing.T, cluster *testcluster.Cluster, topic string, count int) []ottla.Record {
	t.Helper()
	ctx := testContext(t)
	c, err := consumer.New(connectOttla(t, cluster), consumer.Config{Group: cluster.Group(t), Topics: []string{topic}})
	if err != nil {
		t.Fatal(err)
	}
	var records []ottla.Record
	for len(records) < count {
		batch, err := c.Poll(ctx)
		if err != nil {
			t.Fatalf("after %d of %d records: %v", len(records), count, err)
		}
		for m := range batch.All() {
			records = append(records, m.Record)
		}
	}
	if err := c.Close(ctx); err != nil {
		t.Fatal(err)
	}
	return records
}

func connectFranz(t *testing.T, cluster *testcluster.Cluster, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(cluster.Addrs()...))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// pollFranzFor polls until it has at least count records.
func pollFranzFor(ctx context.Context, t *testing.T, client *kgo.Client, count int) []*kgo.Record {
	t.Helper()
	var records []*kgo.Record
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("franz-go, after %d of %d records: %v", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

// requireStoredCodec checks how sampleLines are stored. Without it, a producer
// that quietly gave up on a codec would pass for one that speaks it.
func requireStoredCodec(t *testing.T, cluster *testcluster.Cluster, topic string, count int) {
	t.Helper()
	for _, r := range pollFranzFor(testContext(t), t, connectFranz(t, cluster, kgo.ConsumeTopics(topic)), count) {
		if stored := wireCodecs[r.Attrs.CompressionType()].name; !strings.HasPrefix(string(r.Key), stored+"-") {
			t.Fatalf("record %s is stored with codec %s", r.Key, stored)
		}
	}
}
