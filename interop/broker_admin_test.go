package interop_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

func requireError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// awaitBroker waits for a change that Kafka applies some time after it has answered, or that runs on a schedule.
func awaitBroker(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ctx := testContext(t); !done(); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("waiting in vain for %s", what)
		}
	}
}

func TestKadmManagesTopics(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, cluster *testcluster.Cluster) {
		admin, ctx, topic := kadm.NewClient(connectFranz(t, cluster, kgo.MetadataMinAge(10*time.Millisecond))), testContext(t), cluster.Name(t)
		created, err := admin.CreateTopic(ctx, 2, -1, map[string]*string{"retention.ms": kadm.StringPtr("86400000")}, topic)
		requireError(t, "create", err, nil)
		if retention := created.Configs["retention.ms"]; created.NumPartitions != 2 || retention.MaybeValue() != "86400000" || retention.Source != kmsg.ConfigSourceDynamicTopicConfig {
			t.Fatalf("created %+v", created)
		}
		cluster.AwaitTopic(t, topic, 2)
		_, err = admin.CreateTopic(ctx, 1, 1, nil, topic)
		requireError(t, "create again", err, kerr.TopicAlreadyExists)
		_, err = admin.CreateTopic(ctx, 1, 9, nil, topic+"-2")
		requireError(t, "too many replicas", err, kerr.InvalidReplicationFactor)
		_, err = admin.CreateTopic(ctx, 1, 1, map[string]*string{"no.such": kadm.StringPtr("1")}, topic+"-2")
		requireError(t, "unknown setting", err, kerr.InvalidConfig)
		_, err = admin.CreateTopic(ctx, 1, 1, nil, "bad name")
		requireError(t, "bad name", err, kerr.InvalidTopicException)

		grown, err := admin.UpdatePartitions(ctx, 5, topic)
		requireError(t, "grow", errors.Join(err, grown.Error()), nil)
		cluster.AwaitTopic(t, topic, 5)
		shrunk, _ := admin.UpdatePartitions(ctx, 4, topic)
		requireError(t, "shrink", shrunk.Error(), kerr.InvalidPartitions)

		dirs, err := admin.DescribeAllLogDirs(ctx, kadm.TopicsSet{topic: {4: {}}})
		requireError(t, "describe log directories", err, nil)
		var described []int32
		dirs.Each(func(d kadm.DescribedLogDir) {
			d.Topics.Each(func(p kadm.DescribedLogDirPartition) { described = append(described, p.Partition) })
		})
		if !slices.Equal(described, []int32{4}) {
			t.Fatalf("log directories hold partitions %v", described)
		}

		_, err = admin.DeleteTopic(ctx, topic)
		requireError(t, "delete", err, nil)
		_, err = admin.DeleteTopic(ctx, topic)
		requireError(t, "delete again", err, kerr.UnknownTopicOrPartition)
	})
}

func TestKadmChangesALimitThatAProducerThenMeets(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, cluster *testcluster.Cluster) {
		client, ctx, topic := connectFranz(t, cluster, kgo.ProducerBatchCompression(kgo.NoCompression())), testContext(t), cluster.Topic(t, 1)
		admin := kadm.NewClient(client)
		send := func() error {
			return client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: make([]byte, 2000)}).FirstErr()
		}
		requireError(t, "before", send(), nil)
		altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "max.message.bytes", Value: kadm.StringPtr("1000")}}, topic)
		requireError(t, "alter", errors.Join(err, altered[0].Err), nil)
		awaitBroker(t, "the limit", func() bool { return errors.Is(send(), kerr.MessageTooLarge) })

		described, err := admin.DescribeTopicConfigs(ctx, topic)
		requireError(t, "describe", err, nil)
		values := map[string]string{}
		for _, c := range described[0].Configs {
			values[c.Key] = c.MaybeValue()
		}
		for name, want := range map[string]string{"max.message.bytes": "1000", "cleanup.policy": "delete", "segment.ms": "604800000", "compression.type": "producer"} {
			if values[name] != want {
				t.Errorf("%s is %q, want %q", name, values[name], want)
			}
		}
	})
}

func TestKadmFindsOffsetsByTimeAndEpochAndDeletesRecords(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, cluster *testcluster.Cluster) {
		client, ctx, topic := connectFranz(t, cluster), testContext(t), cluster.Topic(t, 1, "retention.ms=-1")
		admin := kadm.NewClient(client)
		for _, millis := range []int64{100, 200, 200, 300, 150} {
			requireError(t, "produce", client.ProduceSync(ctx, &kgo.Record{Topic: topic, Timestamp: time.UnixMilli(millis)}).FirstErr(), nil)
		}
		var got []int64
		note := func(listed kadm.ListedOffsets, err error) {
			t.Helper()
			requireError(t, "list offsets", errors.Join(err, listed.Error()), nil)
			got = append(got, listed[topic][0].Offset)
		}
		note(admin.ListOffsetsAfterMilli(ctx, 150, topic))
		note(admin.ListOffsetsAfterMilli(ctx, 300, topic))
		note(admin.ListMaxTimestampOffsets(ctx, topic))
		note(admin.ListCommittedOffsets(ctx, topic))

		deleteTo := func(offset int64) error {
			deleted, err := admin.DeleteRecords(ctx, kadm.Offsets{topic: {0: {Topic: topic, At: offset}}})
			return errors.Join(err, deleted.Error())
		}
		requireError(t, "delete records", deleteTo(2), nil)
		requireError(t, "delete past the end", deleteTo(6), kerr.OffsetOutOfRange)
		note(admin.ListStartOffsets(ctx, topic))

		epochs, err := admin.OffsetForLeaderEpoch(ctx, kadm.OffsetForLeaderEpochRequest{topic: {0: 0}})
		requireError(t, "end of an epoch", err, nil)
		if got, want := append(got, epochs[topic][0].EndOffset), []int64{1, 3, 3, 5, 2, 5}; !slices.Equal(got, want) {
			t.Fatalf("offsets %v, want %v", got, want)
		}
	})
}

func TestFranzWorksAtTheVersionsOfOlderKafkas(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{
		"0.11": kversion.V0_11_0(), "1.1": kversion.V1_1_0(), "2.1": kversion.V2_1_0(), "2.8": kversion.V2_8_0(), "3.5": kversion.V3_5_0(),
	} {
		t.Run(name, func(t *testing.T) {
			cluster, ctx := ottlaBroker(t), testContext(t)
			client := connectFranz(t, cluster, kgo.MaxVersions(versions), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("first-use"))
			large := strings.Repeat("0123456789", 50_000)
			requireError(t, "produce", client.ProduceSync(ctx, &kgo.Record{Topic: "first-use", Value: []byte(large)}).FirstErr(), nil)
			if got := pollFranzFor(ctx, t, client, 1); string(got[0].Value) != large {
				t.Fatalf("read %d bytes", len(got[0].Value))
			}
		})
	}
}

func TestFranzSeesRetentionAndCompactionAndCarriesOnThroughARestart(t *testing.T) {
	ours := brokertest.Start(t, brokertest.Config{Settings: map[string]string{
		"log.initial.task.delay.ms": "0", "log.retention.check.interval.ms": "10", "log.cleaner.backoff.ms": "10",
	}})
	cluster, ctx := testcluster.At(ours.Addrs()), testContext(t)
	expiring := cluster.Topic(t, 1, "retention.ms=1")
	compacted := cluster.Topic(t, 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
	client := connectFranz(t, cluster, kgo.MetadataMinAge(10*time.Millisecond))
	for i, key := range []string{"a", "b", "a", "last"} {
		for _, topic := range []string{expiring, compacted} {
			record := &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte("v"), Timestamp: time.UnixMilli(int64(1000 * (i + 1)))}
			requireError(t, "produce", client.ProduceSync(ctx, record).FirstErr(), nil)
		}
		if i == 1 {
			ours.Restart()
		}
	}
	awaitBroker(t, "retention", func() bool {
		starts, _ := kadm.NewClient(client).ListStartOffsets(ctx, expiring)
		return starts[expiring][0].Offset == 4
	})
	awaitBroker(t, "compaction", func() bool {
		reader := connectFranz(t, cluster, kgo.ConsumeTopics(compacted))
		defer reader.Close()
		first := pollFranzFor(ctx, t, reader, 1)[0]
		return first.Offset == 1 && string(first.Key) == "b"
	})
}
