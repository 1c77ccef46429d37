package clientconfig_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func TestAFileCanDisableIdempotenceAndTopicCreation(t *testing.T) {
	for value, want := range map[string]bool{"false": true, "true": false} {
		got, err := clientconfig.Load(clientconfig.Map(map[string]string{"enable.idempotence": value, "allow.auto.create.topics": value}))
		if err != nil || got.Producer.DisableIdempotence != want || got.Producer.DisableTopicCreation != want || len(got.Warnings) > 0 {
			t.Errorf("with %s: got %+v, %q and %v", value, got.Producer, got.Warnings, err)
		}
	}
}

// mustConstruct checks that no constructor is left to refuse a loaded value under the name of a Go field.
func mustConstruct(t *testing.T, cfg clientconfig.Config) {
	t.Helper()
	cfg.Client.Brokers = []string{"127.0.0.1:9092"}
	cfg.Client.Logger = slog.New(slog.DiscardHandler)
	cfg.Client.Dial = func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the test has no network")
	}
	client, err := ottla.New(cfg.Client)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := producer.New(client, cfg.Producer); err != nil {
		t.Error(err)
	}
	cfg.Consumer.Group, cfg.Consumer.Topics = "g", []string{"t"}
	c, err := consumer.New(client, cfg.Consumer)
	if err != nil {
		t.Fatal(err)
	}
	must(0, c.Close(t.Context()))
}

func TestEveryNumberThatLoadsIsOneThatTheConstructorsTake(t *testing.T) {
	for _, name := range strings.Fields(`request.timeout.ms socket.connection.setup.timeout.ms retry.backoff.ms metadata.max.age.ms
		topic.metadata.refresh.interval.ms transaction.timeout.ms linger.ms delivery.timeout.ms batch.size max.request.size
		message.max.bytes buffer.memory queue.buffering.max.kbytes auto.commit.interval.ms fetch.min.bytes fetch.max.wait.ms
		max.partition.fetch.bytes queued.max.messages.kbytes session.timeout.ms heartbeat.interval.ms max.poll.interval.ms`) {
		for _, value := range []string{"0", "1", "1000000000", "2147483647", "9223372036854775807"} {
			t.Run(name+"="+value, func(t *testing.T) {
				mustConstruct(t, must(clientconfig.Load(clientconfig.Map(map[string]string{name: value}))))
			})
		}
	}
}

func TestSettingsKeepTheirMeaning(t *testing.T) {
	type config = clientconfig.Config
	resets := func(start consumer.Position, policy consumer.ResetPolicy) func(config) bool {
		return func(c config) bool { return c.Consumer.Start == start && c.Consumer.OutOfRange == policy }
	}
	brokers := func(want ...string) func(config) bool {
		return func(c config) bool { return slices.Equal(c.Client.Brokers, want) }
	}
	for text, holds := range map[string]func(config) bool{
		"auto.offset.reset=none":                                      resets(consumer.RequireCommit(), consumer.NoReset),
		"topic.auto.offset.reset=error":                               resets(consumer.RequireCommit(), consumer.NoReset),
		"auto.offset.reset=by_duration:P1DT2H3M4.5S":                  resets(consumer.Ago(26*time.Hour+3*time.Minute+4500*time.Millisecond), consumer.ResetToStart),
		"auto.offset.reset=by_duration:PT0S":                          resets(consumer.Latest(), consumer.ResetToStart),
		"auto.offset.reset=smallest\ntopic.auto.offset.reset=largest": resets(consumer.Latest(), consumer.ResetToLatest),

		"bootstrap.servers=a:1 b:2,[::1]":              brokers("a:1", "b:2", "[::1]:9092"),
		"bootstrap.servers=CLIENT://a:1,SASL_SSL://b":  brokers("a:1", "SASL_SSL://b:9092"),
		"bootstrap.servers=a 9093":                     brokers("a 9093"),
		"bootstrap.servers=a:1\nmetadata.broker.list=": brokers("a:1"),

		"compression.codec=lz4\ntopic.compression.codec=inherit":              func(c config) bool { return c.Producer.Compression == compress.LZ4 },
		"compression.type=lz4\ncompression.lz4.level=9":                       func(c config) bool { return c.Producer.CompressionLevel == 0 },
		"topic.request.required.acks=1":                                       func(c config) bool { return c.Producer.Acks == producer.AcksLeader },
		"enable.idempotence=0":                                                func(c config) bool { return c.Producer.DisableIdempotence },
		"message.max.bytes=50000000":                                          func(c config) bool { return c.Producer.BufferBytes > 50_000_000 },
		"topic.metadata.refresh.interval.ms=10000\nmetadata.max.age.ms=30000": func(c config) bool { return c.Client.Metadata.Expiry == 10*time.Second },
		"socket.connection.setup.timeout.ms=20000":                            func(c config) bool { return c.Client.ConnectTimeout == 20*time.Second },
		"partitioner.ignore.keys=true": func(c config) bool {
			return c.Producer.Partitioner.Partition(ottla.Record{Key: []byte("k")}, nil) == producer.AnyPartition
		},
	} {
		if got, err := load(t, text); err != nil || len(got.Warnings) > 0 || !holds(got) {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestWarningsAboutSecurityAreLogged(t *testing.T) {
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	file := clientconfig.File(write(t, withTLS+"enable.ssl.certificate.verification=false\nmax.poll.records=1"))
	if got := must(clientconfig.LoadWithLogger(logger, file)); got.Client.Logger != logger || len(got.Warnings) != 2 {
		t.Errorf("got %+v", got)
	}
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(logger)
	must(clientconfig.Load(file))
	if text := log.String(); strings.Count(text, "level=WARN") != 2 || strings.Count(text, "certificates are not checked") != 2 {
		t.Errorf("the log has:\n%s", text)
	}
}

func TestTheProducerKeepsToTheClientsRackOnlyIfAsked(t *testing.T) {
	for aware, want := range map[string]string{"true": "east", "false": ""} {
		got, err := clientconfig.Load(clientconfig.Map(map[string]string{"client.rack": "east", "partitioner.rack.aware": aware}))
		if err != nil || got.Producer.Rack != want || got.Consumer.Rack != "east" || len(got.Warnings) > 0 {
			t.Errorf("with %s: got the racks %q and %q, %q and %v", aware, got.Producer.Rack, got.Consumer.Rack, got.Warnings, err)
		}
	}
	if _, err := clientconfig.Load(clientconfig.Map(map[string]string{"partitioner.rack.aware": "true"})); err == nil {
		t.Error("there is no error without a rack")
	}
}
