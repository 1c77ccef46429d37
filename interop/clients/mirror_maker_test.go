package clients_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// The few partitions, the short intervals and the way to find plug-ins only save time. MirrorMaker
// translates a group's offset exactly only with no lag allowed, and after it has flushed its own.
const mirrorSettings = `clusters = kafka, ottla
kafka.bootstrap.servers = %s
ottla.bootstrap.servers = %s
kafka->ottla.enabled = true
kafka->ottla.topics = mirrored
kafka->ottla.groups = billing
kafka->ottla.sync.group.offsets.enabled = true
ottla->kafka.emit.heartbeats.enabled = false
offset-syncs.topic.location = target
offset.lag.max = 0
sync.topic.acls.enabled = false
emit.checkpoints.interval.seconds = 1
sync.group.offsets.interval.seconds = 1
offset.storage.partitions = 1
status.storage.partitions = 1
ottla.plugin.discovery = service_load
ottla.offset.flush.interval.ms = 500
`

func TestMirrorMakerMovesATopicAndAGroupFromKafka(t *testing.T) {
	t.Parallel()
	ours := brokertest.Start(t, brokertest.Config{Nodes: 3, Patience: patience})
	kafkaAddrs := sharedKafka(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	connect := func(addrs []string) (*kgo.Client, *kadm.Client) {
		client, err := kgo.NewClient(kgo.SeedBrokers(addrs...))
		check(t, err)
		t.Cleanup(client.Close)
		return client, kadm.NewClient(client)
	}
	source, sourceAdmin := connect(kafkaAddrs)
	_, targetAdmin := connect(ours.Addrs())

	// MirrorMaker copies nothing of a topic if the target refuses one of its settings.
	settings := map[string]*string{"retention.ms": new("86400000"), "file.delete.delay.ms": new("1000"), "segment.jitter.ms": new("5")}
	_, err := sourceAdmin.CreateTopic(ctx, 3, 1, settings, "mirrored")
	check(t, err)
	var records []*kgo.Record
	for i := range 300 {
		records = append(records, &kgo.Record{
			Topic: "mirrored", Key: fmt.Append(nil, "key-", i), Value: fmt.Append(nil, "value-", i),
			Headers: []kgo.RecordHeader{{Key: "trace", Value: fmt.Append(nil, i)}}, Timestamp: time.Now().Add(-time.Duration(i) * time.Second),
		})
	}
	check(t, source.ProduceSync(ctx, records...).FirstErr())
	const form = "%d/%d at %d: %s=%s, %s=%s"
	var want []string
	committed, ends := kadm.Offsets{}, map[int32]int64{}
	for _, r := range records {
		want = append(want, fmt.Sprintf(form, r.Partition, r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers[0].Key, r.Headers[0].Value))
		committed.AddOffset(r.Topic, r.Partition, r.Offset+1, -1)
		ends[r.Partition] = r.Offset + 1
	}
	check(t, sourceAdmin.CommitAllOffsets(ctx, "billing", committed))

	startMirrorMaker(t, fmt.Sprintf(mirrorSettings, strings.Join(kafkaAddrs, ","), strings.Join(ours.Addrs(), ",")))
	const copied = "kafka.mirrored"
	await(t, ctx, "the group's offsets", func() bool {
		found := map[int32]int64{}
		for tp, offset := range ours.Committed("billing") {
			if tp.Topic == copied {
				found[tp.Partition] = offset
			}
		}
		return maps.Equal(found, ends)
	})
	var got []string
	for _, m := range ours.Read(copied) {
		for _, h := range m.Headers {
			got = append(got, fmt.Sprintf(form, m.Partition, m.Offset, m.Time.UnixMilli(), m.Key, m.Value, h.Key, h.Value))
		}
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
		t.Errorf("the records (-Kafka +Ottla):\n%s", diff)
	}
	described, err := targetAdmin.DescribeTopicConfigs(ctx, copied)
	check(t, err)
	for name, value := range settings {
		if !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == name && c.MaybeValue() == *value }) {
			t.Errorf("the copy does not have %s=%s", name, *value)
		}
	}
}

func startMirrorMaker(t *testing.T, settings string) {
	dir := t.TempDir()
	settingsFile := filepath.Join(dir, "mirror.properties")
	check(t, os.WriteFile(settingsFile, []byte(settings), 0o600))
	output, err := os.Create(filepath.Join(dir, "output"))
	check(t, err)
	defer output.Close()
	cmd, err := kafkatest.MirrorMaker(t.Context(), settingsFile)
	check(t, err)
	cmd.Stdout, cmd.Stderr = output, output
	process, err := child.Start(cmd)
	check(t, err)
	t.Cleanup(func() {
		process.Kill()
		if logged, _ := os.ReadFile(output.Name()); t.Failed() {
			t.Logf("MirrorMaker's output:\n%s", child.Tail(logged))
		}
	})
}
