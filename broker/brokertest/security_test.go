package brokertest_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func sendAs(t *testing.T, config ottla.Config) error {
	client, err := ottla.Connect(t.Context(), config)
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return err
	}
	_, err = p.Send(t.Context(), ottla.Record{Topic: "orders", Value: make([]byte, 100_000)})
	return errors.Join(err, p.Close(t.Context()))
}

func TestASecuredClusterReplicatesAndServesItsOwnClientConfig(t *testing.T) {
	for _, config := range []brokertest.Config{
		{TLS: true},
		{MutualTLS: true, ACLs: true},
		{SASL: "PLAIN"},
		{SASL: "SCRAM-SHA-256", ACLs: true},
		{SASL: "SCRAM-SHA-512", TLS: true},
		{SASL: "OAUTHBEARER", MutualTLS: true, ACLs: true},
	} {
		t.Run(fmt.Sprintf("TLS=%t,mutual=%t,%s", config.TLS, config.MutualTLS, config.SASL), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				config.Nodes, config.InMemory, config.Topics = 3, true, map[string]int{"orders": 1}
				config.Settings = map[string]string{"min.insync.replicas": "3"} // so a receipt shows that the followers got in
				if config.ACLs {
					config.Users = map[string]string{"eve": `a "quoted\ one`}
				}
				cluster := brokertest.Start(t, config)
				if err := sendAs(t, cluster.ClientConfig()); err != nil {
					t.Fatal(err)
				}
				cluster.StopNode(1)
				cluster.StartNode(1) // with a new key
				if err := sendAs(t, cluster.ClientConfig()); err != nil {
					t.Fatal(err)
				}
				expectInGroup(t, cluster.ClientConfig())
				if !config.ACLs {
					return
				}
				err := sendAs(t, cluster.ClientConfigAs("eve"))
				if !errors.Is(err, protocol.ErrTopicAuthorizationFailed) && !errors.Is(err, protocol.ErrClusterAuthorizationFailed) {
					t.Fatalf("a user without ACLs got %v", err)
				}
			})
		})
	}
}

func expectInGroup(t *testing.T, config ottla.Config) {
	client, err := ottla.Connect(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	c, err := consumer.New(client, consumer.Config{Group: "billing", Topics: []string{"orders"}})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close(t.Context())
	batch, err := c.Poll(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for m := range batch.All() {
		if len(m.Value) != 100_000 {
			t.Fatalf("read a value of %d bytes", len(m.Value))
		}
	}
	if err := c.Commit(t.Context(), batch); err != nil {
		t.Fatal(err)
	}
}
