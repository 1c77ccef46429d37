package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, cfg ottla.Config) (*ottla.Client, *admin.Admin) {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	client, err := ottla.Connect(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client, admin.New(client)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

// failedWith checks that exactly these things failed, each for its cause.
func failedWith(t *testing.T, err error, want map[string]error) {
	t.Helper()
	e, ok := errors.AsType[*admin.Error](err)
	if !ok || len(e.Failed) != len(want) {
		t.Fatalf("got %v, want failures %v", err, want)
	}
	for name, cause := range want {
		if !errors.Is(e.Failed[name], cause) {
			t.Fatalf("%s: got %v, want %v", name, e.Failed[name], cause)
		}
	}
}

// eventually is for what a cluster shows some time after it has agreed to it.
func eventually[T any](t *testing.T, want T, look func() T) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !cmp.Equal(look(), want); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			same(t, look(), want)
		}
	}
}

func tp(topic string, number int32) metadata.TopicPartition {
	return metadata.TopicPartition{Topic: topic, Partition: number}
}

// fill writes count records to a partition, a minute apart from first.
func fill(t *testing.T, client *ottla.Client, to metadata.TopicPartition, count int, first time.Time) {
	t.Helper()
	p, err := producer.New(client, producer.Config{})
	must(t, err)
	for i := range count {
		record := ottla.Record{Topic: to.Topic, Value: fmt.Append(nil, i), Time: first.Add(time.Duration(i) * time.Minute)}
		must(t, p.EnqueueTo(t.Context(), to.Partition, record, nil))
	}
	must(t, p.Close(t.Context()))
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// setting returns a setting's value and source.
func setting(t *testing.T, a *admin.Admin, scope admin.Scope, name string) string {
	t.Helper()
	configs, err := a.DescribeConfigs(t.Context(), scope)
	must(t, err)
	for _, c := range configs[scope] {
		if c.Name == name {
			return c.Value + " from " + c.Source
		}
	}
	return "absent"
}
