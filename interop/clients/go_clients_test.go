package clients_test

import (
	"bytes"
	"context"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	kafkago "github.com/segmentio/kafka-go"
	kafkagoscram "github.com/segmentio/kafka-go/sasl/scram"
	"github.com/twmb/franz-go/pkg/kgo"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"
)

func franz(t *testing.T, ctx context.Context, j job) (read []string) {
	options := []kgo.Opt{kgo.SeedBrokers(j.Addrs()...), kgo.ConsumerGroup(j.group), kgo.ConsumeTopics(j.topic)}
	if j.tls != nil {
		options = append(options, kgo.DialTLSConfig(j.tls), kgo.SASL(franzscram.Auth{User: j.User, Pass: j.Password}.AsSha512Mechanism()))
	}
	client, err := kgo.NewClient(options...)
	check(t, err)
	defer client.Close()
	var records []*kgo.Record
	for _, value := range j.values {
		records = append(records, &kgo.Record{Topic: j.topic, Key: []byte(value), Value: []byte(value)})
	}
	check(t, client.ProduceSync(ctx, records...).FirstErr())
	for len(read) < j.count {
		fetches := client.PollFetches(ctx)
		check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { read = append(read, string(r.Value)) })
	}
	check(t, client.CommitUncommittedOffsets(ctx))
	return read
}

func kafkaGo(t *testing.T, ctx context.Context, j job) (read []string) {
	writer := &kafkago.Writer{Addr: kafkago.TCP(j.Addrs()...), Topic: j.topic}
	config := kafkago.ReaderConfig{Brokers: j.Addrs(), GroupID: j.group, Topic: j.topic}
	if j.tls != nil {
		login, err := kafkagoscram.Mechanism(kafkagoscram.SHA512, j.User, j.Password)
		check(t, err)
		writer.Transport, config.Dialer = &kafkago.Transport{TLS: j.tls, SASL: login}, &kafkago.Dialer{TLS: j.tls, SASLMechanism: login}
	}
	defer writer.Close()
	var messages []kafkago.Message
	for _, value := range j.values {
		messages = append(messages, kafkago.Message{Key: []byte(value), Value: []byte(value)})
	}
	check(t, writer.WriteMessages(ctx, messages...))
	reader := kafkago.NewReader(config)
	defer reader.Close()
	for len(read) < j.count {
		m, err := reader.ReadMessage(ctx) // which commits
		check(t, err)
		// On any broker, kafka-go delivers transaction markers too. Their keys start with a version of zero.
		if !bytes.HasPrefix(m.Key, []byte{0, 0}) {
			read = append(read, string(m.Value))
		}
	}
	return read
}

func confluent(t *testing.T, ctx context.Context, j job) (read []string) {
	config := kafka.ConfigMap{}
	for name, value := range j.librdkafkaSettings() {
		config[name] = value
	}
	producer, err := kafka.NewProducer(&config)
	check(t, err)
	defer producer.Close()
	delivered := make(chan kafka.Event, len(j.values))
	for _, value := range j.values {
		to := kafka.TopicPartition{Topic: &j.topic, Partition: kafka.PartitionAny}
		check(t, producer.Produce(&kafka.Message{TopicPartition: to, Key: []byte(value), Value: []byte(value)}, delivered))
	}
	for range j.values {
		check(t, (<-delivered).(*kafka.Message).TopicPartition.Error)
	}

	config["group.id"], config["auto.offset.reset"] = j.group, "earliest"
	consumer, err := kafka.NewConsumer(&config)
	check(t, err)
	check(t, consumer.Subscribe(j.topic, nil))
	for len(read) < j.count && ctx.Err() == nil {
		switch event := consumer.Poll(100).(type) {
		case *kafka.Message:
			read = append(read, string(event.Value))
		case kafka.Error:
			t.Error(event)
		}
	}
	check(t, consumer.Close()) // which commits
	return read
}

func saramaClient(t *testing.T, ctx context.Context, j job) []string {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // a SyncProducer demands it
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if j.tls != nil {
		config.Net.TLS.Enable, config.Net.TLS.Config = true, j.tls
		sasl := &config.Net.SASL
		sasl.Enable, sasl.Mechanism, sasl.User, sasl.Password = true, mechanism, j.User, j.Password
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &saramaSCRAM{} }
	}
	producer, err := sarama.NewSyncProducer(j.Addrs(), config)
	check(t, err)
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, value := range j.values {
		messages = append(messages, &sarama.ProducerMessage{Topic: j.topic, Key: sarama.StringEncoder(value), Value: sarama.StringEncoder(value)})
	}
	check(t, producer.SendMessages(messages))

	group, err := sarama.NewConsumerGroup(j.Addrs(), j.group, config)
	check(t, err)
	defer group.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	handler := &saramaHandler{want: j.count, stop: stop}
	for ctx.Err() == nil {
		check(t, group.Consume(ctx, []string{j.topic}, handler)) // commits as it returns
	}
	return handler.read
}

type saramaSCRAM struct{ *scram.ClientConversation }

func (s *saramaSCRAM) Begin(user, password, authorizationID string) error {
	client, err := scram.SHA512.NewClient(user, password, authorizationID)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}

type saramaHandler struct {
	want int
	stop func()
	mu   sync.Mutex
	read []string
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		h.mu.Lock()
		if h.read = append(h.read, string(m.Value)); len(h.read) == h.want {
			h.stop()
		}
		h.mu.Unlock()
	}
	return nil
}
