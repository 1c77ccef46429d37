package interop_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/producer"
)

func TestKeysLandWhereLibrdkafkaAndSaramaPutThem(t *testing.T) {
	const partitions = 7
	cluster := realKafka(t)
	topic := cluster.Topic(t, partitions)
	client, err := ottla.Connect(testContext(t), cluster.Config())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	var keys []string
	for n := range 200 {
		keys = append(keys, fmt.Sprintf("clé-%d", n*n))
	}

	runKcat(t, cluster, strings.Join(keys, ":v\n")+":v\n", "-P", "-K:", "-t", topic)
	byLibrdkafka, bySarama := map[string]int32{}, map[string]int32{}
	for line := range strings.Lines(runKcat(t, cluster, "", "-C", "-e", "-q", "-t", topic, "-f", `%k %p\n`)) {
		var key string
		var partition int32
		if _, err := fmt.Sscan(line, &key, &partition); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		byLibrdkafka[key] = partition
	}
	for _, key := range append(keys, "") {
		message := &sarama.ProducerMessage{Key: sarama.StringEncoder(key)}
		if bySarama[key], err = sarama.NewConfig().Producer.Partitioner(topic).Partition(message, partitions); err != nil {
			t.Fatal(err)
		}
	}

	for partitioner, want := range map[producer.Partitioner]map[string]int32{producer.CRC32(): byLibrdkafka, producer.FNV1a(): bySarama} {
		p, err := producer.New(client, producer.Config{Partitioner: partitioner})
		if err != nil || len(want) < len(keys) {
			t.Fatalf("the peer placed %d keys; %v", len(want), err)
		}
		for key, partition := range want {
			if receipt, err := p.Send(testContext(t), ottla.Record{Topic: topic, Key: []byte(key)}); err != nil || receipt.Partition != partition {
				t.Fatalf("key %q got %+v, %v, want partition %d", key, receipt, err, partition)
			}
		}
	}
}
