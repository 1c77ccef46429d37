package brokertest_test

import (
	"testing"
	"testing/synctest"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/producer"
)

// An order is stored once, though the response to its write is lost and its leader then loses power.
func Example() {
	var t *testing.T // that of your test
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{Nodes: 3, InMemory: true, Topics: map[string]int{"orders": 1}})
		cluster.DropResponses("Produce", 1)

		client, err := ottla.Connect(t.Context(), cluster.ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		p, err := producer.New(client, producer.Config{})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.Send(t.Context(), ottla.Record{Topic: "orders", Value: []byte("pizza")}); err != nil {
			t.Fatal(err)
		}

		cluster.CutPower(cluster.Partition("orders", 0).Leader)
		if stored := cluster.Read("orders"); len(stored) != 1 {
			t.Fatalf("the order is stored %d times", len(stored))
		}
	})
}
