package broker_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/producer"
)

// commitMany commits transactions that each write one record to orders-0, orders-1 and orders-2.
func commitMany(t testing.TB, config ottla.Config, id string, count int) error {
	ctx := t.Context()
	client, err := ottla.Connect(ctx, config)
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.NewTransactional(ctx, client, id, producer.Config{})
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	for ; count > 0 && err == nil; count-- {
		err = p.Transact(ctx, func(ctx context.Context, tx *producer.Tx) (err error) {
			for i := 0; i < 3 && err == nil; i++ {
				err = tx.Enqueue(ctx, ottla.Record{Topic: fmt.Sprint("orders-", i), Value: []byte(id)}, nil)
			}
			return err
		})
	}
	return err
}

func threeTopics() map[string]int { return map[string]int{"orders-0": 1, "orders-1": 1, "orders-2": 1} }

func TestNodesLogInToEachOtherForMarkersAndVerification(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{Nodes: 3, InMemory: true, Topics: threeTopics(), TLS: true, SASL: "PLAIN", ACLs: true})
		check(t, commitMany(t, c.ClientConfig(), "transfers", 2))
		for topic := range threeTopics() {
			equal(t, "the records of "+topic, len(c.WaitForRecords(topic, 2)), 2)
		}
	})
}

func TestMoreProducersThanConnectionsBetweenNodesAllCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const producers, each = 60, 2
		c := brokertest.Start(t, brokertest.Config{Nodes: 3, InMemory: true, Topics: threeTopics(), Settings: pairs([]string{"transaction.state.log.num.partitions=1"})})
		c.Delay(0, moment)
		c.Delay(1, moment)
		var all sync.WaitGroup
		for i := range producers {
			all.Go(func() {
				if err := commitMany(t, c.ClientConfig(), fmt.Sprint("id-", i), each); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		for topic := range threeTopics() {
			equal(t, "the records of "+topic, len(c.WaitForRecords(topic, producers*each)), producers*each)
		}
	})
}

func BenchmarkCommit(b *testing.B) {
	for _, nodes := range []int{1, 3} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			c := brokertest.Start(b, brokertest.Config{Nodes: nodes, Topics: threeTopics()})
			b.ReportAllocs()
			b.ResetTimer()
			check(b, commitMany(b, c.ClientConfig(), "bench", b.N))
		})
	}
}
