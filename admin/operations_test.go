package admin_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func matches(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func TestBehaviourADryRunIsCheckedAndChangesNothing(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	_, a := connect(t, cluster.Config())
	ctx, dry, existing, fresh := t.Context(), a.DryRun(), cluster.Topic(t, 2), cluster.Name(t)
	scope := admin.TopicScope(existing)

	failedWith(t, dry.CreateTopics(ctx, admin.NewTopic{Name: fresh}, admin.NewTopic{Name: existing}), map[string]error{existing: protocol.ErrTopicAlreadyExists})
	must(t, dry.GrowTopic(ctx, existing, 5))
	matches(t, dry.GrowTopic(ctx, existing, 1), protocol.ErrInvalidPartitions)
	must(t, dry.AlterConfigs(ctx, admin.ConfigChange{Scope: scope, Set: map[string]string{"retention.ms": "1"}}))
	matches(t, dry.AlterConfigs(ctx, admin.ConfigChange{Scope: scope, Set: map[string]string{"retention.ms": "soon"}}), protocol.ErrInvalidConfig)

	// The real changes succeed only if the dry ones were not made, and once they show, those would have too.
	must(t, a.GrowTopic(ctx, existing, 3))
	must(t, a.CreateTopics(ctx, admin.NewTopic{Name: fresh}))
	same(t, strings.HasSuffix(setting(t, a, scope, "retention.ms"), "from topic"), false)
	must(t, a.DeleteTopics(ctx, fresh))
}

func TestBehaviourQuotasAreSetListedAndLifted(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	cluster.Need(t, testcluster.ClientQuotas)
	_, a := connect(t, cluster.Config())
	ctx, name := t.Context(), cluster.Name(t)
	client, pair := admin.QuotaEntity{ClientID: name}, admin.QuotaEntity{User: name, ClientID: admin.DefaultEntity}
	ours := func() []admin.Quota {
		quotas, err := a.ListQuotas(ctx)
		must(t, err)
		return append([]admin.Quota{}, slices.DeleteFunc(quotas, func(q admin.Quota) bool { return !strings.Contains(q.Entity.String(), name) })...)
	}
	const produce, consume = "producer_byte_rate", "consumer_byte_rate"
	both, one := map[string]float64{produce: 1024, consume: 2048}, map[string]float64{produce: 4096}

	must(t, a.DryRun().AlterQuotas(ctx, admin.QuotaChange{Entity: admin.QuotaEntity{User: name}, Set: one}))
	err := a.AlterQuotas(ctx, admin.QuotaChange{Entity: client, Set: both}, admin.QuotaChange{Entity: pair, Set: one}, admin.QuotaChange{Set: one},
		admin.QuotaChange{Entity: admin.QuotaEntity{User: name + "-a"}, Set: map[string]float64{"speed": 1}},
		admin.QuotaChange{Entity: admin.QuotaEntity{User: name + "-b"}, Set: map[string]float64{produce: math.NaN()}})
	failedWith(t, err, map[string]error{"": protocol.ErrInvalidRequest, "user " + name + "-a": protocol.ErrInvalidRequest, "user " + name + "-b": protocol.ErrInvalidRequest})
	eventually(t, []admin.Quota{{Entity: client, Limits: both}, {Entity: pair, Limits: one}}, ours)

	must(t, a.AlterQuotas(ctx, admin.QuotaChange{Entity: client, Unset: []string{produce, consume}}, admin.QuotaChange{Entity: pair, Unset: []string{produce}}))
	eventually(t, []admin.Quota{}, ours)
}

func TestBehaviourTheNewestRecordAndTheTiersAreFound(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	client, a := connect(t, cluster.Config())
	ctx, name, first := t.Context(), cluster.Topic(t, 2), time.Now().Add(-time.Hour).Truncate(time.Second)
	written, empty := tp(name, 0), tp(name, 1)
	fill(t, client, written, 3, first)
	fill(t, client, written, 1, first)
	must(t, a.DeleteRecords(ctx, offsets{written: 1}))

	newest, newestErr := a.OffsetsOfNewest(ctx, written, empty)
	tiers, tiersErr := a.TieredOffsets(ctx, written)
	if !cluster.Has(t, testcluster.TieredOffsets) {
		matches(t, tiersErr, protocol.ErrUnsupportedVersion)
	}
	cluster.Need(t, testcluster.TieredOffsets)
	must(t, errors.Join(newestErr, tiersErr))
	same(t, newest, map[metadata.TopicPartition]admin.DatedOffset{written: {Offset: 2, Time: first.Add(2 * time.Minute)}, empty: {Offset: -1}})
	same(t, tiers[written], admin.Tiers{LocalStart: 1, LastRemote: -1, FirstPending: -1})
}

func TestBehaviourAStaticMemberThatHasGoneIsRemoved(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	for name, kind := range map[string]group.Protocol{"classic": group.Classic, "consumer": group.Consumer} {
		t.Run(name, func(t *testing.T) {
			if kind == group.Consumer {
				cluster.Need(t, testcluster.ConsumerProtocol)
			}
			client, a := connect(t, cluster.Config())
			ctx, topic, id := t.Context(), cluster.Topic(t, 1), cluster.Group(t)
			fill(t, client, tp(topic, 0), 1, time.Now())
			members := func() []admin.Member {
				groups, err := a.DescribeGroups(ctx, id)
				must(t, err)
				return groups[0].Members
			}
			for _, byInstance := range []bool{true, false} {
				c, err := consumer.New(client, consumer.Config{Group: id, Topics: []string{topic}, Membership: group.Config{Protocol: kind, InstanceID: "one"}})
				must(t, err)
				_, err = c.Poll(ctx)
				must(t, errors.Join(err, c.Close(ctx)))
				gone := members()[0].ID
				if byInstance {
					gone = "one"
				}
				failedWith(t, a.RemoveMembers(ctx, id, gone, "two"), map[string]error{"two": protocol.ErrUnknownMemberID})
				same(t, len(members()), 0)
			}
		})
	}
}

// beginWriting leaves a transaction open with one record in a partition.
func beginWriting(t *testing.T, client *ottla.Client, id string, to metadata.TopicPartition) *producer.Tx {
	t.Helper()
	p, err := producer.NewTransactional(t.Context(), client, id, producer.Config{})
	must(t, err)
	t.Cleanup(func() { _ = p.Close(context.Background()) })
	tx, err := p.Begin(t.Context())
	must(t, err)
	_, err = tx.SendTo(t.Context(), to.Partition, ottla.Record{Topic: to.Topic})
	must(t, err)
	return tx
}

func stableOffset(t *testing.T, a *admin.Admin, of metadata.TopicPartition) int64 {
	t.Helper()
	ranges, err := a.Offsets(t.Context(), of)
	must(t, err)
	return ranges[of].Stable
}

func TestBehaviourALiveTransactionIsNotHungAndIsEndedByFencing(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	cluster.Need(t, testcluster.TransactionAdmin)
	client, a := connect(t, cluster.Config())
	ctx, id, written := t.Context(), cluster.Name(t), tp(cluster.Topic(t, 1), 0)
	tx := beginWriting(t, client, id, written)

	hung, err := a.FindHungTransactions(ctx, 0, written)
	must(t, err)
	same(t, len(hung), 0)
	producers, err := a.DescribeProducers(ctx, written)
	must(t, err)
	matches(t, a.AbortHungTransaction(ctx, admin.HungTransaction{TopicPartition: written, ProducerID: producers[written][0].ID}), protocol.ErrInvalidTxnState)
	same(t, stableOffset(t, a, written), 0)

	failedWith(t, a.FenceProducers(ctx, id, id+"-absent"), map[string]error{id + "-absent": protocol.ErrTransactionalIDNotFound})
	eventually(t, 2, func() int64 { return stableOffset(t, a, written) })
	matches(t, tx.Commit(ctx), producer.ErrFenced)
}

func TestATransactionWhoseMarkerWasLostIsFoundAndAborted(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		client, _ := connect(t, cluster.ClientConfig())
		ctx, written := t.Context(), tp("t", 1)
		tx := beginWriting(t, client, "payments", written)
		if cluster.MoveTransactionCoordinator("payments") == cluster.Partition("t", 1).Leader {
			cluster.MoveLeader("t", 1) // Only a marker for another node travels in a request.
		}
		mend := cluster.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.WriteTxnMarkersRequest); ok {
				taken := []kmsg.WriteTxnMarkersResponseMarkerTopic{{Topic: "t", Partitions: []kmsg.WriteTxnMarkersResponseMarkerTopicPartition{{Partition: 1}}}}
				call.Reply(&kmsg.WriteTxnMarkersResponse{Markers: []kmsg.WriteTxnMarkersResponseMarker{{ProducerID: req.Markers[0].ProducerID, Topics: taken}}})
			}
		})
		must(t, tx.Abort(ctx))
		time.Sleep(time.Minute)
		mend()

		hung, err := a.FindHungTransactions(ctx, time.Hour, written)
		must(t, err)
		same(t, len(hung), 0)
		hung, err = a.FindHungTransactions(ctx, time.Minute, tp("t", 0), written)
		must(t, err)
		same(t, []any{len(hung), hung[0].String(), stableOffset(t, a, written)}, []any{1, "t-1 at 0", int64(0)})

		cluster.DropResponses("WriteTxnMarkers", 1)
		must(t, a.AbortHungTransaction(ctx, hung[0]))
		eventually(t, 2, func() int64 { return stableOffset(t, a, written) }) // The retry has added no second marker.
		matches(t, a.AbortHungTransaction(ctx, hung[0]), protocol.ErrResourceNotFound)
	})
}

func TestWhatOurBrokerLacksIsRefusedAtOnce(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, _ *brokertest.Cluster, a *admin.Admin) {
		ctx, began := t.Context(), time.Now()
		_, err := a.CreateToken(ctx, admin.NewToken{})
		matches(t, err, protocol.ErrUnsupportedVersion)
		matches(t, a.UpdateFeatures(ctx, admin.FeatureChange{Name: "group.version", Level: 1}), protocol.ErrUnsupportedVersion)
		matches(t, a.MoveToLogDir(ctx, 0, "/nowhere", tp("t", 0)), protocol.ErrLogDirNotFound)
		matches(t, a.MoveToLogDir(ctx, 7, "/nowhere", tp("t", 0)), protocol.ErrInvalidRequest)
		features, err := a.ListFeatures(ctx)
		must(t, err)
		same(t, slices.Contains(features, admin.Feature{Name: "transaction.version", Level: 2, MinLevel: 1, MaxLevel: 2}), true)
		same(t, time.Since(began) < time.Second, true)
	})
}
