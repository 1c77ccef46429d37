package interop_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestTheSDKWorksOnOlderBrokers(t *testing.T) {
	before44 := []testcluster.Feature{testcluster.OffsetsByTopicID, testcluster.ShareGroups}
	before40 := append([]testcluster.Feature{testcluster.ConsumerProtocol, testcluster.KIP890}, before44...)
	before25 := append([]testcluster.Feature{
		testcluster.TransactionalOffsets, testcluster.EpochBumps, testcluster.TopicIDs, testcluster.TransactionAdmin,
		testcluster.ClientQuotas, testcluster.TieredOffsets,
	}, before40...)
	// The broker's own behaviour tests hold it to Kafka 4.4.
	sdk := slices.DeleteFunc(behaviourPackages(t), func(dir string) bool { return strings.HasPrefix(dir, "./broker") })

	t.Run("kafka-4.0", func(t *testing.T) { runBehaviourTests(t, olderKafka(t, kafkatest.Version40), sdk, before44) })
	t.Run("kafka-3.9", func(t *testing.T) {
		cluster := olderKafka(t, kafkatest.Version39)
		runBehaviourTests(t, cluster, sdk, before40)
		wantConsumerProtocolRefused(t, cluster)
	})
	t.Run("ottla-as-2.4", func(t *testing.T) {
		cluster := startAsKafka24(t)
		runBehaviourTests(t, cluster, sdk, before25)
		wantConsumerProtocolRefused(t, cluster)
		wantNewerCallsRefused(t, cluster)
	})
}

func olderKafka(t *testing.T, version string) *testcluster.Cluster {
	if _, err := kafkatest.JarsOf(t.Context(), version); err != nil { // which may take minutes
		t.Fatalf("fetching Apache Kafka: %v", err)
	}
	cluster, _ := privateKafka(t, kafkatest.Config{Version: version})
	return cluster
}

func wantUnsupported(t *testing.T, err error, hint string) {
	t.Helper()
	if !errors.Is(err, protocol.ErrUnsupportedVersion) || !strings.Contains(err.Error(), hint) {
		t.Errorf("got %v, want UNSUPPORTED_VERSION and %q", err, hint)
	}
}

func wantConsumerProtocolRefused(t *testing.T, cluster *testcluster.Cluster) {
	ctx := testContext(t)
	c, err := consumer.New(connectOttla(t, cluster), consumer.Config{
		Group: cluster.Group(t), Topics: []string{cluster.Topic(t, 1)}, Membership: group.Config{Protocol: group.Consumer},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close(ctx)
	_, err = c.Poll(ctx)
	wantUnsupported(t, err, "group.Classic")
}

func wantNewerCallsRefused(t *testing.T, cluster *testcluster.Cluster) {
	ctx, client, topic := testContext(t), connectOttla(t, cluster), cluster.Topic(t, 1)
	_, err := admin.New(client).ListTransactions(ctx)
	wantUnsupported(t, err, "does not offer ListTransactions")

	p, err := producer.NewTransactional(ctx, client, topic, producer.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close(ctx)
	if err := p.Transact(ctx, func(ctx context.Context, tx *producer.Tx) error {
		return tx.Enqueue(ctx, ottla.Record{Topic: topic}, nil)
	}); err != nil {
		t.Fatal(err)
	}
	c, err := consumer.New(client, consumer.Config{Group: topic, Topics: []string{topic}})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close(ctx)
	wantUnsupported(t, c.RunTransactions(ctx, p, func(context.Context, *producer.Tx, consumer.Message) error { return nil }), "2.5")
}

// startAsKafka24 starts our broker with the API versions of Kafka 2.4. A request beyond them fails the test.
func startAsKafka24(t *testing.T) *testcluster.Cluster {
	old := kversion.V2_4_0()
	nodes := brokertest.Start(t, brokertest.Config{Settings: map[string]string{"group.min.session.timeout.ms": "100"}})
	nodes.Intercept(func(call *brokertest.Call) {
		key, version := call.Request.Key(), call.Request.GetVersion()
		newest, known := old.LookupMaxKeyVersion(key)
		if kmsg.Key(key) != kmsg.ApiVersions {
			if !known || version > newest {
				t.Errorf("%s sent %s v%d, which Kafka 2.4 lacks", call.ClientID, kmsg.NameForKey(key), version)
				call.Drop()
			}
			return
		}
		resp := call.Serve().(*kmsg.ApiVersionsResponse)
		resp.SupportedFeatures, resp.FinalizedFeatures, resp.FinalizedFeaturesEpoch = nil, nil, -1
		resp.ApiKeys = slices.DeleteFunc(resp.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
			return !old.HasKey(api.ApiKey) || version > newest && api.ApiKey != key
		})
		for i, api := range resp.ApiKeys {
			limit, _ := old.LookupMaxKeyVersion(api.ApiKey)
			resp.ApiKeys[i].MaxVersion = min(api.MaxVersion, limit)
		}
		if version > newest {
			resp.Version, resp.ErrorCode = 0, int16(protocol.ErrUnsupportedVersion)
		}
	})
	return testcluster.At(nodes.Addrs())
}
