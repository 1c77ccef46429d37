package interop_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/interop/librdkafka"
	"github.com/ottla/ottla/producer"
)

// The lists come from the clients themselves, so a newer one that adds a setting fails this test.
func TestEverySettingOfOtherClientsLoadsAtItsDefault(t *testing.T) {
	cluster := realKafka(t)
	version, _ := kafka.LibraryVersion()
	defaults := map[string]map[string]string{
		fmt.Sprintf("librdkafka %x", version): librdkafkaDefaults(librdkafka.Settings()),
		"kcat":                                librdkafkaDefaults(runKcat(t, cluster, "", "-X", "list")),
	}
	for line := range strings.Lines(runJava(t, "", "testdata/ClientDefaults.java")) {
		client, setting, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, value, _ := strings.Cut(setting, "=")
		if defaults["Java's "+client] == nil {
			defaults["Java's "+client] = map[string]string{}
		}
		defaults["Java's "+client][name] = value
	}
	secured := map[string]string{"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": "al", "sasl.password": "secret"}
	for client, settings := range defaults {
		t.Run(client, func(t *testing.T) {
			if len(settings) < 80 {
				t.Fatalf("it lists only %d settings", len(settings))
			}
			for name, value := range settings {
				loadKnown(t, map[string]string{name: value})
				loadKnown(t, map[string]string{name: value}, secured)
			}
			loadKnown(t, settings, secured)
			cfg := loadKnown(t, settings, map[string]string{"bootstrap.servers": bootstrap(cluster), "group.id": cluster.Group(t)})
			sendAndRead(t, cfg, cluster.Topic(t, 1))
		})
	}
}

// librdkafkaDefaults reads librdkafka's two tables, without the settings that only code can make.
func librdkafkaDefaults(tables string) map[string]string {
	settings := map[string]string{}
	for i, table := range strings.SplitN(tables, "## Topic configuration properties", 2) {
		for row := range strings.Lines(table) {
			if cells := strings.Split(row, " | "); strings.Contains(row, "*Type: ") && !strings.Contains(row, "see dedicated API") {
				settings[strings.Repeat("topic.", i)+strings.TrimSpace(cells[0])] = strings.TrimSpace(cells[3])
			}
		}
	}
	return settings
}

// loadKnown fails for an error, and for a setting that is taken for a misspelling or is not known.
func loadKnown(t *testing.T, layers ...map[string]string) clientconfig.Config {
	t.Helper()
	var sources []clientconfig.Source
	for _, layer := range layers {
		sources = append(sources, clientconfig.Map(layer))
	}
	cfg, err := clientconfig.LoadWithLogger(slog.New(slog.DiscardHandler), sources...)
	if err != nil {
		t.Error(err)
	}
	for _, warning := range cfg.Warnings {
		if !strings.Contains(warning, "does not implement") && !strings.HasPrefix(warning, "enable.auto.commit") {
			t.Error(warning)
		}
	}
	return cfg
}

func sendAndRead(t *testing.T, cfg clientconfig.Config, topic string) {
	ctx := testContext(t)
	client, err := ottla.Connect(ctx, cfg.Client)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	p, err := producer.New(client, cfg.Producer)
	if err == nil {
		_, err = p.Send(ctx, ottla.Record{Topic: topic})
	}
	if err != nil {
		t.Fatal(err)
	}
	cfg.Consumer.Topics, cfg.Consumer.Start = []string{topic}, consumer.Earliest()
	c, err := consumer.New(client, cfg.Consumer)
	if err == nil {
		_, err = c.Poll(ctx)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachOfLibrdkafkasPartitionersKeepsItsMeaning(t *testing.T) {
	const partitions = 7
	cluster := realKafka(t)
	client := connectOttla(t, cluster)
	topic := cluster.Topic(t, partitions)
	keys := [][]byte{nil, {}}
	for n := range 40 {
		keys = append(keys, fmt.Appendf(nil, "clé-%d", n*n))
	}
	for _, name := range []string{"consistent", "consistent_random", "murmur2", "murmur2_random", "fnv1a", "fnv1a_random"} {
		t.Run(name, func(t *testing.T) {
			theirs, err := kafka.NewProducer(&kafka.ConfigMap{"bootstrap.servers": bootstrap(cluster), "partitioner": name, "sticky.partitioning.linger.ms": 0})
			if err != nil {
				t.Fatal(err)
			}
			defer theirs.Close()
			cfg := loadKnown(t, map[string]string{"topic.partitioner": name})
			ours, err := producer.New(client, cfg.Producer)
			if err != nil {
				t.Fatal(err)
			}
			for _, key := range keys {
				receipt, err := ours.Send(testContext(t), ottla.Record{Topic: topic, Key: key})
				if err != nil {
					t.Fatal(err)
				}
				// Thirty records that are placed at random all land together about once in 10^24 times.
				want := placedByLibrdkafka(t, theirs, topic, key, 30)
				atRandom := cfg.Producer.Partitioner.Partition(ottla.Record{Topic: topic, Key: key}, client.Cluster()) == producer.AnyPartition
				if atRandom != (len(want) > 1) || !atRandom && !want[receipt.Partition] {
					t.Errorf("the key %#v went to partition %d (at random: %v), and librdkafka uses %v", key, receipt.Partition, atRandom, want)
				}
			}
		})
	}
}

func placedByLibrdkafka(t *testing.T, p *kafka.Producer, topic string, key []byte, count int) map[int32]bool {
	delivered := make(chan kafka.Event, count)
	for range count {
		if err := p.Produce(&kafka.Message{TopicPartition: kafka.TopicPartition{Topic: &topic, Partition: kafka.PartitionAny}, Key: key}, delivered); err != nil {
			t.Fatal(err)
		}
	}
	used := map[int32]bool{}
	for range count {
		at := (<-delivered).(*kafka.Message).TopicPartition
		if at.Error != nil {
			t.Fatal(at.Error)
		}
		used[at.Partition] = true
	}
	return used
}
