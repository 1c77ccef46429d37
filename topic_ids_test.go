package ottla_test

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestBehaviourNothingMeantForADeletedTopicReachesItsNamesake(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	cluster.Need(t, testcluster.OffsetsByTopicID)
	succeed := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, name, id := t.Context(), cluster.Topic(t, 1), cluster.Group(t)
	client, err := ottla.Connect(ctx, cluster.Config())
	succeed(err)
	defer client.Close()
	p, err := producer.New(client, producer.Config{DisableTopicCreation: true})
	succeed(err)
	transactional, err := producer.NewTransactional(ctx, client, id, producer.Config{})
	succeed(err)
	member, err := membership.NewMember(client, id, group.Config{})
	succeed(err)
	partition := metadata.TopicPartition{Topic: name}
	offsets := map[metadata.TopicPartition]ottla.Offset{partition: {Offset: 1}}
	idsNow := func() map[string]metadata.TopicID {
		topicID, _ := client.Cluster().TopicID(name)
		return map[string]metadata.TopicID{name: topicID}
	}
	inTransaction := func(ids map[string]metadata.TopicID) error {
		return transactional.Transact(ctx, func(_ context.Context, tx *producer.Tx) error {
			return tx.AddOffsets(producer.GroupOffsets{Group: id, Offsets: offsets, TopicIDs: ids})
		})
	}
	recreate := func() {
		succeed(admin.New(client).DeleteTopics(ctx, name))
		cluster.CreateTopic(t, name, 1)
	}
	_, err = p.Send(ctx, ottla.Record{Topic: name})
	succeed(err)
	old := idsNow()
	succeed(member.CommitUnjoined(ctx, offsets, old))

	recreate()
	if found, err := member.Committed(ctx, []metadata.TopicPartition{partition}); err != nil || len(found) > 0 {
		t.Fatalf("the new topic has the commits %v: %v", found, err)
	}
	if err := member.CommitUnjoined(ctx, offsets, old); !errors.Is(err, protocol.ErrUnknownTopicID) {
		t.Fatalf("a commit for the old topic gave %v", err)
	}
	if err := inTransaction(old); !errors.Is(err, protocol.ErrUnknownTopicID) || !errors.Is(err, producer.ErrAborted) {
		t.Fatalf("a transaction with offsets of the old topic gave %v", err)
	}
	succeed(inTransaction(idsNow()))
	if found, err := member.Committed(ctx, []metadata.TopicPartition{partition}); err != nil || found[partition].Offset != 1 {
		t.Fatalf("after a transaction the commits are %v: %v", found, err)
	}

	// By name, the record would be stored at once, and the producer would not learn of the new topic.
	old = idsNow()
	recreate()
	receipt, err := p.Send(ctx, ottla.Record{Topic: name})
	if err != nil || receipt.Offset != 0 || maps.Equal(old, idsNow()) {
		t.Fatalf("a record got %+v and %v, and the topic's id went from %v to %v", receipt, err, old, idsNow())
	}
}

func TestRecordsAndOffsetsGoByTopicID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"in": 1, "out": 1}})
		cluster.Seed(ottla.Record{Topic: "in"})
		var mu sync.Mutex
		oldest := map[kmsg.Key]int16{}
		want := map[kmsg.Key]int16{kmsg.Produce: 13, kmsg.OffsetCommit: 10, kmsg.OffsetFetch: 10, kmsg.TxnOffsetCommit: 6}
		cluster.Intercept(func(call *brokertest.Call) {
			mu.Lock()
			defer mu.Unlock()
			key, version := kmsg.Key(call.Request.Key()), call.Request.GetVersion()
			if want[key] > 0 && (oldest[key] == 0 || version < oldest[key]) {
				oldest[key] = version
			}
		})
		ctx := t.Context()
		client, err := ottla.Connect(ctx, cluster.ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		p, producerErr := producer.NewTransactional(ctx, client, "copier", producer.Config{})
		c, err := consumer.New(client, consumer.Config{Group: "g", Topics: []string{"in"}, Stop: consumer.Latest()})
		if err := errors.Join(err, producerErr); err != nil {
			t.Fatal(err)
		}
		err = c.RunTransactions(ctx, p, func(ctx context.Context, tx *producer.Tx, _ consumer.Message) error {
			return tx.Enqueue(ctx, ottla.Record{Topic: "out"}, nil)
		})
		if err := errors.Join(err, c.Close(ctx)); err != nil {
			t.Fatal(err)
		}
		mu.Lock()
		defer mu.Unlock()
		if !maps.Equal(oldest, want) {
			t.Errorf("the oldest versions sent were %v, want %v", oldest, want)
		}
	})
}
