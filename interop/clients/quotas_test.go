package clients_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ottla/ottla/broker/brokertest"
)

// throttles receives each wait that a broker asks of franz-go.
type throttles chan time.Duration

func (c throttles) OnBrokerThrottle(_ kgo.BrokerMetadata, wait time.Duration, _ bool) {
	select {
	case c <- wait:
	default:
	}
}

// A quota of 1 KB a second allows a burst of 10 KB. The test reads the waits, and does not sit them out.
func TestQuotasThrottleAClientAsOnKafka(t *testing.T) {
	t.Parallel()
	for name, addrs := range map[string][]string{"kafka": sharedKafka(t), "ottla": brokertest.Start(t, brokertest.Config{}).Addrs()} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			heard := make(throttles, 1)
			connect := func(id string) *kgo.Client {
				client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ClientID(id), kgo.WithHooks(heard), kgo.DefaultProduceTopic("limited"),
					kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxVersions(kversion.V2_8_0()))
				check(t, err)
				t.Cleanup(client.Close)
				return client
			}
			free := connect("free")
			admin := kadm.NewClient(free)
			_, err := admin.CreateTopic(ctx, 1, 1, nil, "limited")
			check(t, err)
			// Kafka describes a quota a moment before it enforces it, but has done so by the next change.
			limit(t, ctx, admin, "writer", "producer_byte_rate")
			limit(t, ctx, admin, "reader", "consumer_byte_rate")
			limit(t, ctx, admin, "nobody", "consumer_byte_rate")
			for range 3 {
				check(t, free.ProduceSync(ctx, &kgo.Record{Value: make([]byte, 3000)}).FirstErr())
			}
			wantThrottle := func(what string, least, most time.Duration) {
				t.Helper()
				var wait time.Duration
				if len(heard) > 0 {
					wait = <-heard
				}
				if wait < least || wait > most {
					t.Errorf("%s is throttled for %v, want %v to %v", what, wait, least, most)
				}
			}
			wantThrottle("a client without a quota", 0, 0)

			reader := connect("reader").SeedBrokers()[0]
			asked := kmsg.NewFetchRequestTopicPartition()
			asked.PartitionMaxBytes = 1 << 20
			fetch := kmsg.NewPtrFetchRequest()
			fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "limited", Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
			first, err := fetch.RequestWith(ctx, reader)
			check(t, err)
			wantThrottle("a fetch of 9 KB", 0, 0)
			second, err := fetch.RequestWith(ctx, reader)
			check(t, err)
			wantThrottle("another", time.Millisecond, 9*time.Second)
			if records, _ := decode(&first.Topics[0].Partitions[0], 0, false, false); len(records) != 3 || len(second.Topics) != 0 {
				t.Errorf("the first fetch has %d records, and the second %d topics", len(records), len(second.Topics))
			}

			check(t, connect("writer").ProduceSync(ctx, &kgo.Record{Value: make([]byte, 30_000)}).FirstErr())
			wantThrottle("a write of 30 KB", 19*time.Second, 21*time.Second)
		})
	}
}

func limit(t *testing.T, ctx context.Context, admin *kadm.Client, clientID, key string) {
	altered, err := admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}}, Ops: []kadm.AlterClientQuotaOp{{Key: key, Value: 1000}},
	}})
	check(t, err)
	check(t, altered[0].Err)
	await(t, ctx, "the quota", func() bool {
		found, err := admin.DescribeClientQuotas(ctx, true, []kadm.DescribeClientQuotaComponent{{Type: "client-id", MatchName: &clientID}})
		return err == nil && len(found) == 1
	})
}
