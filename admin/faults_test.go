package admin_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// inMemory runs a test on three nodes, with a topic "t" whose first partition has five records, of which group "g" has read two.
func inMemory(t *testing.T, settings map[string]string, test func(*testing.T, *brokertest.Cluster, *admin.Admin)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{Nodes: 3, InMemory: true, Topics: map[string]int{"t": 3}, Settings: settings})
		client, a := connect(t, cluster.ClientConfig())
		fill(t, client, tp("t", 0), 5, time.Now().Add(-time.Hour))
		must(t, a.SetOffsets(t.Context(), "g", offsets{tp("t", 0): 2}))
		test(t, cluster, a)
	})
}

// useEveryKindOfNode makes a call on the controller, the leaders, a coordinator and all nodes.
func useEveryKindOfNode(t *testing.T, a *admin.Admin, newTopic string) {
	t.Helper()
	must(t, a.CreateTopics(t.Context(), admin.NewTopic{Name: newTopic, Replicas: 2}))
	groups, err := a.DescribeGroups(t.Context(), "g")
	must(t, err)
	same(t, groups[0].Lag(), 3)
	listed, err := a.ListGroups(t.Context())
	must(t, err)
	same(t, len(listed), 1)
}

func TestCallsSucceedAfterTheBrokerClosesIdleConnections(t *testing.T) {
	inMemory(t, map[string]string{"connections.max.idle.ms": "5000"}, func(t *testing.T, _ *brokertest.Cluster, a *admin.Admin) {
		useEveryKindOfNode(t, a, "first")
		time.Sleep(time.Minute)
		useEveryKindOfNode(t, a, "second")
	})
}

func TestCallsFollowANodeThatDiesUnderThem(t *testing.T) {
	for _, api := range []kmsg.Key{kmsg.CreateTopics, kmsg.DescribeGroups, kmsg.OffsetFetch, kmsg.ListOffsets, kmsg.ListGroups} {
		t.Run(api.Name(), func(t *testing.T) {
			inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
				var struck atomic.Bool
				crashed := make(chan struct{})
				cluster.Intercept(func(call *brokertest.Call) {
					if call.Request.Key() == api.Int16() && struck.CompareAndSwap(false, true) {
						go func() { cluster.CrashNode(call.Node); close(crashed) }()
						<-call.Context().Done()
						call.Drop()
					}
				})
				useEveryKindOfNode(t, a, "new")
				<-crashed
			})
		})
	}
}

func TestCallsFollowRefusalsToTheRightNode(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		cluster.FailRequests("CreateTopics", protocol.ErrNotController, 2)
		cluster.FailRequests("ListOffsets", protocol.ErrNotLeaderOrFollower, 2)
		cluster.FailRequests("OffsetFetch", protocol.ErrNotCoordinator, 2)
		cluster.FailRequests("ListGroups", protocol.ErrCoordinatorLoadInProgress, 2)
		useEveryKindOfNode(t, a, "new")
	})
}

func TestAChangeWhoseAnswerIsLostSucceedsOnlyIfItWasMade(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		ctx := t.Context()
		var served atomic.Int32
		cluster.Intercept(func(call *brokertest.Call) {
			switch kmsg.Key(call.Request.Key()) {
			case kmsg.CreateTopics, kmsg.CreatePartitions, kmsg.DeleteTopics, kmsg.DeleteGroups, kmsg.OffsetDelete:
				if call.Serve(); served.Add(1)%2 == 1 {
					call.Drop()
				}
			}
		})
		failedWith(t, a.CreateTopics(ctx, admin.NewTopic{Name: "new"}, admin.NewTopic{Name: "t"}), map[string]error{"t": protocol.ErrTopicAlreadyExists})
		must(t, a.GrowTopic(ctx, "new", 4))
		failedWith(t, a.GrowTopic(ctx, "new", 4), map[string]error{"new": protocol.ErrInvalidPartitions})
		failedWith(t, a.DeleteTopics(ctx, "new", "misspelt"), map[string]error{"misspelt": protocol.ErrUnknownTopicOrPartition})
		must(t, a.DeleteOffsets(ctx, "g", tp("t", 1)))
		failedWith(t, a.DeleteOffsets(ctx, "misspelt", tp("t", 0)), map[string]error{"t-0": protocol.ErrGroupIDNotFound})
		must(t, a.DeleteGroups(ctx, "g"))
		failedWith(t, a.DeleteGroups(ctx, "misspelt"), map[string]error{"misspelt": protocol.ErrGroupIDNotFound})
		same(t, served.Load(), 16)
	})
}

func TestARetriedDeletionSparesANewTopicOfTheSameName(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		_, other := connect(t, cluster.ClientConfig())
		var struck atomic.Bool
		recreated := make(chan error, 1)
		cluster.Intercept(func(call *brokertest.Call) {
			if call.Request.Key() == kmsg.DeleteTopics.Int16() && struck.CompareAndSwap(false, true) {
				call.Serve()
				recreated <- other.CreateTopics(t.Context(), admin.NewTopic{Name: "t", Partitions: 1})
				call.Drop()
			}
		})
		must(t, a.DeleteTopics(t.Context(), "t"))
		must(t, <-recreated)
		partitions, err := a.Partitions(t.Context(), "t")
		must(t, err)
		same(t, partitions, []metadata.TopicPartition{tp("t", 0)})
	})
}

func TestAChangeToTopicsThatRunsOutOfTimeNamesTheCause(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		for node := range int32(3) {
			cluster.CrashNode(node)
		}
		for _, err := range []error{
			a.CreateTopics(t.Context(), admin.NewTopic{Name: "new"}), a.GrowTopic(t.Context(), "t", 4), a.DeleteTopics(t.Context(), "t"),
		} {
			if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "no broker is reachable") {
				t.Errorf("got %v, want the deadline and its cause", err)
			}
		}
	})
}

func TestAnAnswerThatLeavesSomethingOutIsNoSuccess(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		cluster.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.CreateTopicsRequest); ok {
				req.Topics = req.Topics[:1]
			}
		})
		e, _ := errors.AsType[*admin.Error](a.CreateTopics(t.Context(), admin.NewTopic{Name: "a"}, admin.NewTopic{Name: "b"}))
		same(t, fmt.Sprint(e), `create topics: "b": the broker's answer leaves it out`)
	})
}

func TestAPartitionWithoutALeaderCostsOnlyItsOwnResult(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		lone, held := tp("lone", 0), tp("t", 0)
		must(t, a.CreateTopics(t.Context(), admin.NewTopic{Name: "lone", Assignment: [][]int32{{1}}}))
		must(t, a.SetOffsets(t.Context(), "g", offsets{lone: 0}))
		cluster.StopNode(1)

		began := time.Now()
		ranges, err := a.Offsets(context.Background(), lone, held)
		same(t, time.Since(began), time.Minute) // twice the request timeout
		same(t, ranges, map[metadata.TopicPartition]admin.Range{held: {Stable: 5, End: 5}})
		failedWith(t, err, map[string]error{"lone-0": protocol.ErrLeaderNotAvailable})
		same(t, errors.Is(err, context.DeadlineExceeded), true)

		groups, err := a.DescribeGroups(within(t, time.Second), "g")
		failedWith(t, err, map[string]error{"g": protocol.ErrLeaderNotAvailable})
		same(t, groups[0].Offsets[:2], []admin.GroupOffset{{TopicPartition: lone, End: -1, Lag: -1}, {TopicPartition: held, Committed: 2, End: 5, Lag: 3}})
		same(t, groups[0].LagPartial, true)
	})
}

func TestPartitionsAreMovedAndLeadersElected(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		ctx, moving := t.Context(), tp("moving", 0)
		must(t, a.CreateTopics(ctx, admin.NewTopic{Name: "moving", Assignment: [][]int32{{0}}}))
		moves := func() []admin.Reassignment {
			moves, err := a.ListReassignments(ctx)
			must(t, err)
			return moves
		}
		cluster.StopNode(2)
		must(t, a.Reassign(ctx, map[metadata.TopicPartition][]int32{moving: {2, 0}}))
		same(t, moves()[0].Adding, []int32{2})
		cluster.StartNode(2)
		eventually(t, 0, func() int { return len(moves()) })
		elected, err := a.ElectPreferredLeaders(ctx, moving)
		must(t, err)
		same(t, []any{elected, cluster.Partition("moving", 0).Leader}, []any{[]metadata.TopicPartition{moving}, int32(2)})

		cluster.StopNode(0)
		cluster.StopNode(2)
		cluster.StartNode(0)
		elected, err = a.ElectUncleanLeaders(ctx, moving)
		must(t, err)
		same(t, []any{elected, cluster.Partition("moving", 0).Leader}, []any{[]metadata.TopicPartition{moving}, int32(0)})
	})
}

func TestACallOnMoreThingsThanOneRequestHolds(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, _ *brokertest.Cluster, a *admin.Admin) {
		ids := []string{"g"}
		for i := range 1600 {
			ids = append(ids, fmt.Sprint("absent-", i))
		}
		groups, err := a.DescribeGroups(t.Context(), ids...)
		e, _ := errors.AsType[*admin.Error](err)
		same(t, []any{len(groups), len(e.Failed), errors.Is(err, protocol.ErrGroupIDNotFound), len(err.Error()) < 1000}, []any{1, 1600, true, true})
	})
}

func TestCloseEndsCallsUnderWayAndLaterOnes(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, a *admin.Admin) {
		cluster.Intercept(func(call *brokertest.Call) {
			if call.Request.Key() == kmsg.DeleteGroups.Int16() {
				<-call.Context().Done()
			}
		})
		time.AfterFunc(time.Second, func() { a.Close() })
		failedWith(t, a.DeleteGroups(t.Context(), "g"), map[string]error{"g": ottla.ErrClosed})
		_, err := a.ListTopics(t.Context())
		same(t, errors.Is(err, ottla.ErrClosed), true)
		must(t, a.Close())
	})
}

func TestGroupsAreManagedAtTheVersionsOfKafka24(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, cluster *brokertest.Cluster, _ *admin.Admin) {
		newest := map[kmsg.Key]int16{
			kmsg.Metadata: 9, kmsg.FindCoordinator: 3, kmsg.ListOffsets: 5, kmsg.OffsetFetch: 6, kmsg.OffsetCommit: 8,
			kmsg.DescribeGroups: 5, kmsg.ListGroups: 3, kmsg.DeleteGroups: 2, kmsg.CreateTopics: 5, kmsg.DeleteTopics: 4, kmsg.ApiVersions: 3,
		}
		cluster.Intercept(func(call *brokertest.Call) {
			if resp, ok := call.Serve().(*kmsg.ApiVersionsResponse); ok {
				resp.ApiKeys = nil
				for key, version := range newest {
					resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: version})
				}
			}
		})
		_, a := connect(t, cluster.ClientConfig())
		useEveryKindOfNode(t, a, "new")
		_, err := a.DescribeGroups(t.Context(), "absent", "g")
		failedWith(t, err, map[string]error{"absent": protocol.ErrGroupIDNotFound})
		must(t, a.DeleteTopics(t.Context(), "new"))
		_, err = a.ListTransactions(t.Context())
		same(t, errors.Is(err, protocol.ErrUnsupportedVersion), true)
	})
}
