package interop_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// operatedKafka has what the shared one lacks: two log directories, tokens, and no check of transactional writes.
type operatedKafka struct {
	*testcluster.Cluster
	admin    *admin.Admin
	dirs     []string
	saslAddr string
	binary   string
}

func TestOperationsThatOnlyKafkaServes(t *testing.T) {
	k := &operatedKafka{dirs: []string{filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b")}}
	listener := &kafkatest.Listener{Protocol: "SASL_PLAINTEXT"}
	k.Cluster, _ = privateKafka(t, kafkatest.Config{
		Listeners:  map[string]*kafkatest.Listener{"SASL": listener},
		ScramUsers: map[string]string{"alice": alicePassword},
		Settings: map[string]string{
			"log.dirs":                    filepath.ToSlash(strings.Join(k.dirs, ",")),
			"delegation.token.secret.key": "made-up-for-this-test",

			"transaction.partition.verification.enable":         "false",
			"listener.name.sasl.sasl.enabled.mechanisms":        "SCRAM-SHA-512",
			"listener.name.sasl.scram-sha-512.sasl.jaas.config": securityPrefix + "scram.ScramLoginModule required;",
		},
	})
	k.admin, k.saslAddr = admin.New(connectOttla(t, k.Cluster)), listener.Addr
	k.binary = ottlaCommand.path(t)
	t.Run("tokens", k.testTokens)
	t.Run("log directories", k.testLogDirs)
	t.Run("hung transactions", k.testHungTransactions)
	t.Run("features", k.testFeatures)
}

// ottla runs a command as alice.
func (k *operatedKafka) ottla(t *testing.T, args ...string) (string, error) {
	args = append(args, "--brokers", k.saslAddr, "-X", "security.protocol=SASL_PLAINTEXT",
		"-X", "sasl.mechanism=SCRAM-SHA-512", "-X", "sasl.username=alice", "-X", "sasl.password="+alicePassword)
	return child.Output(testContext(t), exec.Command(k.binary, args...))
}

func (k *operatedKafka) mustRun(t *testing.T, args ...string) string {
	t.Helper()
	out, err := k.ottla(t, args...)
	if err != nil {
		t.Fatalf("ottla %s: %v", strings.Join(args, " "), err)
	}
	return out
}

// awaitState is for what Kafka shows a moment after it has agreed to it.
func awaitState(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := testContext(t); !holds(); time.Sleep(20 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

func (k *operatedKafka) testTokens(t *testing.T) {
	ctx := testContext(t)
	if _, err := k.admin.CreateToken(ctx, admin.NewToken{}); !errors.Is(err, protocol.ErrDelegationTokenRequestNotAllowed) {
		t.Errorf("without a login: %v", err)
	}
	var token struct {
		ID, Password, Owner string
		Expires             time.Time
	}
	decode := func(text string) {
		if err := json.Unmarshal([]byte(text), &token); err != nil {
			t.Fatalf("%v in %s", err, text)
		}
	}
	decode(k.mustRun(t, "tokens", "create", "--owner", "User:bob", "--renewer", "User:carol", "--renewer", "User:alice", "--max-lifetime", "2h", "--json"))
	if token.Owner != "User:bob" || time.Until(token.Expires).Round(time.Hour) != 2*time.Hour {
		t.Errorf("the token is %s's until %v", token.Owner, token.Expires)
	}
	logIn := func() error {
		client, err := kgo.NewClient(kgo.SeedBrokers(k.saslAddr), kgo.SASL(scram.Auth{User: token.ID, Pass: token.Password, IsToken: true}.AsSha512Mechanism()))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		return client.Ping(ctx)
	}
	if err := logIn(); err != nil {
		t.Errorf("franz-go cannot log in with the token: %v", err)
	}
	if listed := k.mustRun(t, "tokens"); !strings.Contains(listed, token.ID) || !strings.Contains(listed, "User:carol") || strings.Contains(listed, token.Password) {
		t.Errorf("the list is\n%s", listed)
	}
	decode(k.mustRun(t, "tokens", "renew", token.ID, "--for", "1h", "--json"))
	if time.Until(token.Expires).Round(time.Hour) != time.Hour {
		t.Errorf("renewed for an hour, it lasts until %v", token.Expires)
	}
	k.mustRun(t, "tokens", "expire", token.ID, "--yes")
	awaitState(t, "the token is refused", func() bool { return logIn() != nil })
	if _, err := k.ottla(t, "tokens", "renew", token.ID); err == nil || !strings.Contains(err.Error(), "DELEGATION_TOKEN_NOT_FOUND") {
		t.Errorf("renewing an expired token: %v", err)
	}
}

func (k *operatedKafka) testLogDirs(t *testing.T) {
	ctx, moved := testContext(t), metadata.TopicPartition{Topic: k.Topic(t, 1)}
	if err := k.admin.MoveToLogDir(ctx, 0, "/nowhere", moved); !errors.Is(err, protocol.ErrLogDirNotFound) {
		t.Errorf("to a directory that is not there: %v", err)
	}
	for _, to := range k.dirs {
		k.mustRun(t, "cluster", "move", moved.Topic, "--partition", "0", "--node", "0", "--dir", to)
		awaitState(t, "the replica is in "+to+" alone", func() bool {
			dirs, err := k.admin.DescribeLogDirs(ctx)
			dirs = slices.DeleteFunc(dirs, func(dir admin.LogDir) bool {
				_, holds := dir.Sizes[moved]
				return !holds
			})
			return err == nil && len(dirs) == 1 && dirs[0].Path == to && len(dirs[0].Arriving) == 0
		})
	}
}

// testHungTransactions has a producer's batch arrive once more after its transaction has ended, under the protocol before KIP-890.
func (k *operatedKafka) testHungTransactions(t *testing.T) {
	ctx, partition := testContext(t), metadata.TopicPartition{Topic: k.Topic(t, 1)}
	other := k.Topic(t, 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Addrs()...), kgo.TransactionalID(other), kgo.MaxVersions(kversion.V3_6_0()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	err = errors.Join(client.BeginTransaction(), client.ProduceSync(ctx, &kgo.Record{Topic: other}).FirstErr(), client.EndTransaction(ctx, kgo.TryCommit))
	if err != nil {
		t.Fatal(err)
	}
	k.copyFirstBatch(ctx, t, other, partition.Topic)
	stable := func() int64 {
		ranges, err := k.admin.Offsets(ctx, partition)
		if err != nil {
			t.Fatal(err)
		}
		return ranges[partition].Stable
	}

	if found := k.mustRun(t, "transactions", "hung", "--json"); found != "[]\n" {
		t.Errorf("idle for a quarter of an hour: %s", found)
	}
	want := fmt.Sprintf(`[{"topic":%q,"partition":0,"start":0,`, partition.Topic)
	if found := k.mustRun(t, "transactions", "hung", "--idle", "0s", "--json"); !strings.HasPrefix(found, want) || stable() != 0 {
		t.Fatalf("found %s, and the stable offset is %d", found, stable())
	}
	k.mustRun(t, "transactions", "abort", partition.Topic, "--idle", "0s", "--yes")
	awaitState(t, "readers can go on", func() bool { return stable() == 2 })
}

func (k *operatedKafka) copyFirstBatch(ctx context.Context, t *testing.T, from, to string) {
	fetch, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	asked.PartitionMaxBytes = 1 // The first batch comes whole all the same.
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: from, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	fetched, err := k.admin.Request(ctx, fetch)
	if err != nil {
		t.Fatal(err)
	}
	batch := fetched.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches
	produced, err := k.admin.Request(ctx, &kmsg.ProduceRequest{
		Version: 9, TransactionID: &from, Acks: -1, TimeoutMillis: 30_000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: to, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}},
	})
	if err == nil {
		err = protocol.ErrorFor(produced.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (k *operatedKafka) testFeatures(t *testing.T) {
	const name = "transaction.version"
	ctx := testContext(t)
	level := func() int16 {
		features, err := k.admin.ListFeatures(ctx)
		i := slices.IndexFunc(features, func(f admin.Feature) bool { return f.Name == name })
		if err != nil || i < 0 || features[i].MaxLevel < 2 {
			t.Fatalf("the features are %v: %v", features, err)
		}
		return features[i].Level
	}
	if err := k.admin.UpdateFeatures(ctx, admin.FeatureChange{Name: name, Level: 1}); !errors.Is(err, protocol.ErrInvalidUpdateVersion) {
		t.Errorf("a downgrade that was not asked for: %v", err)
	}
	// Had the dry run been made, going to level 1 would be an upgrade, which a downgrade may not be.
	k.mustRun(t, "cluster", "set-features", name+"=0", "--downgrade", "--dry-run")
	k.mustRun(t, "cluster", "set-features", name+"=1", "--downgrade", "--yes")
	awaitState(t, "the level is 1", func() bool { return level() == 1 })
	k.mustRun(t, "cluster", "set-features", name+"=2", "--yes")
	awaitState(t, "the level is 2", func() bool { return level() == 2 })
}
