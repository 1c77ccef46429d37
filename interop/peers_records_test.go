package interop_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/producer"
)

func TestFranzProducesAndConsumesInAGroupOnOurBroker(t *testing.T) {
	cluster, ctx := ottlaBroker(t), testContext(t)
	topic, group := cluster.Topic(t, 6), cluster.Group(t)
	var all []string
	// Each round has a new member, which must start where the last one committed.
	for _, codec := range wireCodecs {
		want := sampleLines(codec.name)
		all = append(all, want...)
		var records []*kgo.Record
		for _, r := range recordsFromLines(topic, want) {
			records = append(records, &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value})
		}
		sender := connectFranz(t, cluster, kgo.ProducerBatchCompression(codec.franz))
		if err := sender.ProduceSync(ctx, records...).FirstErr(); err != nil {
			t.Fatalf("producing with %s: %v", codec.name, err)
		}

		member := connectFranz(t, cluster, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
		var got []string
		for _, r := range pollFranzFor(ctx, t, member, len(want)) {
			got = append(got, string(r.Key)+"\t"+string(r.Value))
		}
		requireLines(t, "franz-go's records with "+codec.name, sortedLines(got), sortedLines(want))
		if err := member.CommitUncommittedOffsets(ctx); err != nil {
			t.Fatal(err)
		}
		member.Close()
	}
	requireStoredCodec(t, cluster, topic, len(all))

	got := linesFromRecords(readWithOttla(t, cluster, topic, len(all)))
	requireLines(t, "our consumer's records", sortedLines(got), sortedLines(all))
}

// librdkafka turns codecs and groups on by the versions that a broker advertises.
func TestKcatProducesAndConsumesInAGroupOnOurBroker(t *testing.T) {
	cluster := ottlaBroker(t)
	topic, group := cluster.Topic(t, 6), cluster.Group(t)
	if listing := runKcat(t, cluster, "", "-L"); !strings.Contains(listing, `topic "`+topic+`" with 6 partitions`) {
		t.Fatalf("kcat lists:\n%s", listing)
	}
	consume := func(count int) []string {
		return sortedLines(splitLines(runKcat(t, cluster, "", "-G", group, "-X", "auto.offset.reset=earliest",
			"-c", strconv.Itoa(count), "-f", `%k\t%s\n`, topic)))
	}

	var want []string
	for _, codec := range wireCodecs {
		lines := sampleLines(codec.name)
		runKcat(t, cluster, joinLines(lines), "-P", "-t", topic, "-K", "\t",
			"-X", "compression.codec="+codec.name, "-X", "enable.idempotence=true")
		want = append(want, lines...)
	}
	requireStoredCodec(t, cluster, topic, len(want))
	want = sortedLines(want)
	requireLines(t, "kcat's records", consume(len(want)), want)
	requireLines(t, "our consumer's records", sortedLines(linesFromRecords(readWithOttla(t, cluster, topic, len(want)))), want)

	// The group has committed, so it now reads only what our producer adds.
	want = nil
	for _, codec := range wireCodecs {
		lines := sampleLines("ours-" + codec.name)
		sendWithOttla(t, cluster, producer.Config{Compression: codec.ottla}, recordsFromLines(topic, lines))
		want = append(want, lines...)
	}
	requireLines(t, "kcat's records from our producer", consume(len(want)), sortedLines(want))
}
