package admin_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/protocol"
)

func request[R kmsg.Response](t *testing.T, a *admin.Admin, req kmsg.Request) R {
	t.Helper()
	resp, err := a.Request(t.Context(), req)
	must(t, err)
	return resp.(R)
}

func TestBehaviourRequestSendsWhatNoCallCovers(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	client, a := connect(t, cluster.Config())
	ctx, topic, group := t.Context(), cluster.Topic(t, 1), cluster.Group(t)
	fill(t, client, tp(topic, 0), 3, time.Now())
	must(t, a.SetOffsets(ctx, group, offsets{tp(topic, 0): 2}))

	versions := request[*kmsg.ApiVersionsResponse](t, a, &kmsg.ApiVersionsRequest{})
	same(t, []any{versions.ErrorCode, len(versions.ApiKeys) > 20}, []any{int16(0), true})

	// The SDK itself never sends AlterConfigs.
	alter := &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("86400123")}},
	}}}
	same(t, request[*kmsg.AlterConfigsResponse](t, a, alter).Resources[0].ErrorCode, 0)
	same(t, alter.Version, 0)
	eventually(t, "86400123 from topic", func() string { return setting(t, a, admin.TopicScope(topic), "retention.ms") })

	committed := request[*kmsg.OffsetFetchResponse](t, a, &kmsg.OffsetFetchRequest{Group: group})
	same(t, []any{committed.Topics[0].Topic, committed.Topics[0].Partitions[0].Offset}, []any{topic, int64(2)})

	fetch, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1 << 20
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	fetched, err := a.RequestTo(ctx, admin.ToLeader(tp(topic, 0)), fetch)
	must(t, err)
	same(t, fetched.(*kmsg.FetchResponse).Topics[0].Partitions[0].HighWatermark, 3)

	same(t, request[*kmsg.MetadataResponse](t, a, &kmsg.MetadataRequest{Version: 5, Topics: []kmsg.MetadataRequestTopic{}}).Version, 5)
	_, err = a.Request(ctx, kmsg.NewPtrVoteRequest())
	same(t, errors.Is(err, protocol.ErrUnsupportedVersion), true)
}

func TestRequestsReachTheirTargets(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		var reached atomic.Int32
		cluster.Intercept(func(call *brokertest.Call) {
			if kmsg.Key(call.Request.Key()) == kmsg.ListConfigResources {
				reached.Store(call.Node)
			}
		})
		nodeOf := func(to admin.Target) int32 {
			_, err := a.RequestTo(t.Context(), to, kmsg.NewPtrListConfigResourcesRequest())
			must(t, err)
			return reached.Load()
		}
		for range 3 {
			coordinator, leader := cluster.MoveCoordinator("g"), cluster.MoveLeader("t", 1)
			same(t, nodeOf(admin.ToNode(leader)), leader)
			same(t, nodeOf(admin.ToLeader(tp("t", 1))), leader)
			same(t, nodeOf(admin.ToGroupCoordinator("g")), coordinator)
			same(t, nodeOf(admin.ToController()), cluster.Controller())
			same(t, request[*kmsg.DescribeGroupsResponse](t, a, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).Groups[0].State, "Empty")
		}
		for _, id := range []string{"a", "b", "c", "d"} {
			eventually(t, protocol.ErrTransactionalIDNotFound, func() protocol.Error {
				code := request[*kmsg.DescribeTransactionsResponse](t, a, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}).TransactionStates[0].ErrorCode
				same(t, protocol.Error(code) == protocol.ErrNotCoordinator, false)
				return protocol.Error(code)
			})
		}
	})
}

func TestARequestThatMayHaveArrivedIsNotSentAgain(t *testing.T) {
	inMemory(t, map[string]string{"connections.max.idle.ms": "5000"}, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		for _, lose := range []func(string, int) *brokertest.Fault{cluster.DropResponses, cluster.SilenceResponses} {
			fault := lose("ListConfigResources", 5)
			_, err := a.Request(t.Context(), kmsg.NewPtrListConfigResourcesRequest())
			same(t, []any{errors.Is(err, admin.ErrMaybeApplied), fault.Hits()}, []any{true, 1})
			fault.End()
		}
		time.Sleep(time.Minute) // A connection that the broker has closed meanwhile is no reason to fail.
		request[*kmsg.ListConfigResourcesResponse](t, a, kmsg.NewPtrListConfigResourcesRequest())

		for _, refused := range []kmsg.Request{nil, (*kmsg.MetadataRequest)(nil), &kmsg.ProduceRequest{}, &kmsg.SASLHandshakeRequest{}} {
			_, err := a.Request(t.Context(), refused)
			same(t, errors.Is(err, protocol.ErrInvalidRequest), true)
		}
	})
}
