package admin_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

type offsets = map[metadata.TopicPartition]int64

func TestBehaviourATopicIsCreatedGrownAndDeleted(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	_, a := connect(t, cluster.Config())
	ctx, name, placed := t.Context(), cluster.Name(t), cluster.Name(t)
	described, err := a.DescribeCluster(ctx)
	must(t, err)
	node := described.Nodes[0].ID

	must(t, a.CreateTopics(ctx,
		admin.NewTopic{Name: name, Partitions: 2, Configs: map[string]string{"retention.ms": "86400000"}},
		admin.NewTopic{Name: placed, Assignment: [][]int32{{node}}}))
	topics, err := a.DescribeTopics(ctx, placed, name, name)
	must(t, err)
	same(t, []any{len(topics), topics[0].Partitions[0].Replicas, topics[1].Name, len(topics[1].Partitions)}, []any{2, []int32{node}, name, 2})
	same(t, setting(t, a, admin.TopicScope(name), "retention.ms"), "86400000 from topic")
	listed, _ := a.ListTopics(ctx) // other tests' topics come and go
	same(t, slices.ContainsFunc(listed, func(topic admin.Topic) bool { return topic.Name == name }), true)

	must(t, a.GrowTopic(ctx, name, 3))
	partitions, err := a.Partitions(ctx, name)
	must(t, err)
	same(t, partitions, []metadata.TopicPartition{tp(name, 0), tp(name, 1), tp(name, 2)})
	failedWith(t, a.GrowTopic(ctx, name, 2), map[string]error{name: protocol.ErrInvalidPartitions})

	must(t, a.DeleteTopics(ctx, name, placed))
	_, err = a.DescribeTopics(ctx, name)
	failedWith(t, err, map[string]error{name: protocol.ErrUnknownTopicOrPartition})
}

func TestBehaviourACallOnManyThingsReportsEachFailure(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	_, a := connect(t, cluster.Config())
	ctx, existing := t.Context(), cluster.Topic(t, 1)
	fresh, wide, odd, twice, negative := cluster.Name(t), cluster.Name(t), cluster.Name(t), cluster.Name(t), cluster.Name(t)

	err := a.CreateTopics(ctx, admin.NewTopic{Name: existing}, admin.NewTopic{Name: fresh}, admin.NewTopic{Name: "no spaces"},
		admin.NewTopic{Name: wide, Replicas: 99}, admin.NewTopic{Name: odd, Configs: map[string]string{"retention.ms": "soon"}},
		admin.NewTopic{Name: twice}, admin.NewTopic{Name: twice, Partitions: 2}, admin.NewTopic{Name: negative, Partitions: -1})
	failedWith(t, err, map[string]error{
		existing: protocol.ErrTopicAlreadyExists, "no spaces": protocol.ErrInvalidTopic, wide: protocol.ErrInvalidReplicationFactor,
		odd: protocol.ErrInvalidConfig, twice: protocol.ErrInvalidRequest, negative: protocol.ErrInvalidPartitions,
	})
	if errors.Is(err, protocol.ErrTopicAlreadyExists) {
		t.Error("forgiving a topic that exists would hide the other failures")
	}
	if err := a.CreateTopics(ctx, admin.NewTopic{Name: existing}, admin.NewTopic{Name: fresh}); !errors.Is(err, protocol.ErrTopicAlreadyExists) {
		t.Errorf("creating two topics that exist: %v", err)
	}

	ranges, err := a.Offsets(ctx, tp(fresh, 0), tp(fresh, 7), tp(wide, 0))
	same(t, ranges, map[metadata.TopicPartition]admin.Range{tp(fresh, 0): {}})
	failedWith(t, err, map[string]error{fresh + "-7": protocol.ErrUnknownTopicOrPartition, wide + "-0": protocol.ErrUnknownTopicOrPartition})
	failedWith(t, a.DeleteTopics(ctx, fresh, wide), map[string]error{wide: protocol.ErrUnknownTopicOrPartition})

	huge := strings.Repeat("g", 40000)
	_, err = a.DescribeGroups(ctx, huge, fresh)
	failedWith(t, err, map[string]error{huge: protocol.ErrInvalidRequest, fresh: protocol.ErrGroupIDNotFound})
}

func TestBehaviourSettingsAreSetAndUnset(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	_, a := connect(t, cluster.Config())
	ctx, topic := t.Context(), admin.TopicScope(cluster.Topic(t, 1, "cleanup.policy=compact"))
	described, err := a.DescribeCluster(ctx)
	must(t, err)
	node := admin.NodeScope(described.Nodes[len(described.Nodes)-1].ID)
	const name = "log.index.interval.bytes" // which other tests on the cluster cannot notice
	change := func(c admin.ConfigChange, scope admin.Scope, name, want string) {
		t.Helper()
		must(t, a.AlterConfigs(ctx, c))
		eventually(t, want, func() string { return setting(t, a, scope, name) })
	}
	change(admin.ConfigChange{Scope: admin.ClusterScope(), Set: map[string]string{name: "4000"}}, node, name, "4000 from cluster")
	change(admin.ConfigChange{Scope: node, Set: map[string]string{name: "4001"}}, node, name, "4001 from node")
	change(admin.ConfigChange{Scope: node, Unset: []string{name}}, topic, "index.interval.bytes", "4000 from cluster")
	change(admin.ConfigChange{Scope: topic, Set: map[string]string{"index.interval.bytes": "4002"}}, topic, "index.interval.bytes", "4002 from topic")
	change(admin.ConfigChange{Scope: admin.ClusterScope(), Unset: []string{name}}, node, name, "4096 from default")

	failedWith(t, a.AlterConfigs(ctx,
		admin.ConfigChange{Scope: topic, Set: map[string]string{"cleanup.policy": "delete", "retention.ms": "soon"}},
		admin.ConfigChange{Scope: node, Set: map[string]string{"log.dirs": "/elsewhere"}},
	), map[string]error{topic.String(): protocol.ErrInvalidConfig, node.String(): protocol.ErrInvalidRequest})
	same(t, setting(t, a, topic, "cleanup.policy"), "compact from topic")
	if _, err := a.DescribeConfigs(ctx, admin.NodeScope(4242)); err == nil || !strings.Contains(err.Error(), "no such node") {
		t.Errorf("the settings of a node that does not exist: %v", err)
	}
}

func TestBehaviourOffsetsAreFoundByTimeAndRecordsDeleted(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	client, a := connect(t, cluster.Config())
	ctx, name := t.Context(), cluster.Topic(t, 2)
	full, empty, first := tp(name, 0), tp(name, 1), time.Now().Add(-time.Hour)
	fill(t, client, full, 10, first)

	for at, want := range map[time.Time]int64{{}: 0, first: 0, first.Add(150 * time.Second): 3, time.Now(): 10} {
		found, err := a.OffsetsAt(ctx, at, full, empty)
		must(t, err)
		same(t, found, offsets{full: want, empty: 0})
	}
	failedWith(t, a.DeleteRecords(ctx, offsets{full: 4, empty: 5}), map[string]error{empty.String(): protocol.ErrOffsetOutOfRange})
	failedWith(t, a.DeleteRecords(ctx, offsets{full: -1}), map[string]error{full.String(): protocol.ErrOffsetOutOfRange})
	ranges, err := a.Offsets(ctx, full)
	must(t, err)
	same(t, ranges[full], admin.Range{Start: 4, Stable: 10, End: 10})

	dirs, err := a.DescribeLogDirs(ctx)
	must(t, err)
	same(t, slices.ContainsFunc(dirs, func(d admin.LogDir) bool { return d.Path != "" && d.Sizes[full] > 0 }), true)
	moved, err := a.ElectPreferredLeaders(ctx, full, tp(name, 9))
	same(t, len(moved), 0)
	failedWith(t, err, map[string]error{name + "-9": protocol.ErrUnknownTopicOrPartition})
	failedWith(t, a.Reassign(ctx, map[metadata.TopicPartition][]int32{full: {4242}, empty: nil}),
		map[string]error{full.String(): protocol.ErrInvalidReplicaAssignment, empty.String(): protocol.ErrNoReassignmentInProgress})
}

func TestBehaviourGroupsShowMembersAndLag(t *testing.T) {
	t.Parallel()
	for kind, membership := range map[string]group.Config{"classic": {Protocol: group.Classic}, "consumer": {Protocol: group.Consumer}} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			cluster := testcluster.Start(t)
			if membership.Protocol == group.Consumer {
				cluster.Need(t, testcluster.ConsumerProtocol)
			}
			cfg := cluster.Config()
			cfg.ClientID = "reader"
			client, a := connect(t, cfg)
			ctx, name, id := t.Context(), cluster.Topic(t, 2), cluster.Group(t)
			p0, p1 := tp(name, 0), tp(name, 1)
			fill(t, client, p0, 10, time.Now().Add(-time.Hour))
			fill(t, client, p1, 3, time.Now().Add(-time.Hour))
			must(t, a.SetOffsets(ctx, id, offsets{p0: 4, p1: 0}))

			c, err := consumer.New(client, consumer.Config{Group: id, Topics: []string{name}, Membership: membership})
			must(t, err)
			defer c.Close(context.Background())
			_, err = c.Poll(ctx)
			must(t, err)
			describe := func() admin.Group {
				groups, err := a.DescribeGroups(ctx, id)
				must(t, err)
				return groups[0]
			}
			eventually(t, "Stable", func() string { return describe().State })
			g := describe()
			member := g.Members[0]
			same(t, []any{g.Type, g.Assignor != "", g.Lag(), member.ClientID, member.Host, member.Partitions},
				[]any{kind, true, int64(9), "reader", "127.0.0.1", []metadata.TopicPartition{p0, p1}})
			same(t, g.Offsets, []admin.GroupOffset{
				{TopicPartition: p0, Committed: 4, End: 10, Lag: 6, Member: member.ID},
				{TopicPartition: p1, Committed: 0, End: 3, Lag: 3, Member: member.ID},
			})
			listed, err := a.ListGroups(ctx)
			must(t, err)
			want := admin.Group{ID: id, Type: kind, Coordinator: g.Coordinator}
			if cluster.Has(t, testcluster.ListedGroupStates) {
				want.State = "Stable"
			}
			same(t, slices.DeleteFunc(listed, func(g admin.Group) bool { return g.ID != id }), []admin.Group{want})

			failedWith(t, a.SetOffsets(ctx, id, offsets{p0: 0}), map[string]error{p0.String(): protocol.ErrNonEmptyGroup})
			failedWith(t, a.DeleteOffsets(ctx, id, p0), map[string]error{p0.String(): protocol.ErrGroupSubscribedToTopic})
			failedWith(t, a.DeleteGroups(ctx, id), map[string]error{id: protocol.ErrNonEmptyGroup})

			must(t, c.Close(ctx))
			must(t, a.SetOffsets(ctx, id, offsets{p1: 1}))
			must(t, a.DeleteOffsets(ctx, id, p0))
			g = describe() // It has no members now, and no commit in p0.
			same(t, g.Offsets, []admin.GroupOffset{{TopicPartition: p0, Committed: -1, End: 10, Lag: 10}, {TopicPartition: p1, Committed: 1, End: 3, Lag: 2}})
			same(t, []any{g.Lag(), g.LagPartial}, []any{int64(12), false})
			must(t, a.DeleteGroups(ctx, id))
			_, err = a.DescribeGroups(ctx, id)
			failedWith(t, err, map[string]error{id: protocol.ErrGroupIDNotFound})
		})
	}
}

func TestBehaviourAnOpenTransactionIsFoundFromItsPartitionAndItsID(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	cluster.Need(t, testcluster.TransactionAdmin)
	client, a := connect(t, cluster.Config())
	ctx, id, written := t.Context(), cluster.Name(t), tp(cluster.Topic(t, 1), 0)
	p, err := producer.NewTransactional(ctx, client, id, producer.Config{})
	must(t, err)
	defer p.Close(context.Background())
	tx, err := p.Begin(ctx)
	must(t, err)
	_, err = tx.Send(ctx, ottla.Record{Topic: written.Topic})
	must(t, err)

	described, err := a.DescribeTransactions(ctx, id, id+"-absent")
	failedWith(t, err, map[string]error{id + "-absent": protocol.ErrTransactionalIDNotFound})
	open := described[0]
	same(t, []any{open.State, open.Partitions, open.Started.IsZero(), open.Timeout > 0}, []any{"Ongoing", []metadata.TopicPartition{written}, false, true})
	listed, err := a.ListTransactions(ctx)
	must(t, err)
	same(t, slices.DeleteFunc(listed, func(other admin.Transaction) bool { return other.ID != id }),
		[]admin.Transaction{{ID: id, State: "Ongoing", ProducerID: open.ProducerID, Coordinator: open.Coordinator}})
	producers, err := a.DescribeProducers(ctx, written)
	must(t, err)
	same(t, []int64{producers[written][0].ID, producers[written][0].TransactionStart}, []int64{open.ProducerID, 0})
	ranges, err := a.Offsets(ctx, written)
	must(t, err)
	same(t, ranges[written], admin.Range{Stable: 0, End: 1})
	must(t, tx.Abort(ctx))
}
