package interop_test

import (
	"maps"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

func TestSaramaAndKafkaGoReplaceATopicsSettings(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, cluster *testcluster.Cluster) {
		ctx, topic := testContext(t), cluster.Topic(t, 1, "segment.ms=3600000")
		client, err := ottla.Connect(ctx, cluster.Config())
		requireError(t, "connecting", err, nil)
		defer client.Close()
		a, scope := admin.New(client), admin.TopicScope(topic)
		awaitOnly := func(name, value string) {
			awaitBroker(t, name+" to be the topic's only setting", func() bool {
				configs, err := a.DescribeConfigs(ctx, scope)
				requireError(t, "describing", err, nil)
				own := map[string]string{}
				for _, c := range configs[scope] {
					if c.Source == "topic" {
						own[c.Name] = c.Value
					}
				}
				return maps.Equal(own, map[string]string{name: value})
			})
		}

		saramaAdmin, err := sarama.NewClusterAdmin(cluster.Addrs(), sarama.NewConfig())
		requireError(t, "sarama", err, nil)
		defer saramaAdmin.Close()
		err = saramaAdmin.AlterConfig(sarama.TopicResource, topic, map[string]*string{"retention.ms": new("1234567")}, false)
		requireError(t, "sarama's AlterConfig", err, nil)
		awaitOnly("retention.ms", "1234567")

		transport := &kafkago.Transport{}
		defer transport.CloseIdleConnections()
		resp, err := (&kafkago.Client{Addr: kafkago.TCP(cluster.Addrs()...), Transport: transport}).AlterConfigs(ctx, &kafkago.AlterConfigsRequest{
			Resources: []kafkago.AlterConfigRequestResource{{
				ResourceType: kafkago.ResourceTypeTopic, ResourceName: topic, Configs: []kafkago.AlterConfigRequestConfig{{Name: "retention.bytes", Value: "7654321"}},
			}},
		})
		requireError(t, "kafka-go's AlterConfigs", err, nil)
		for _, err := range resp.Errors {
			requireError(t, "kafka-go's result", err, nil)
		}
		awaitOnly("retention.bytes", "7654321")
	})
}
