package broker_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/producer"
)

// logWatcher closes seen at the first line that has its text.
type logWatcher struct {
	text string
	seen chan struct{}
	once sync.Once
}

func (w *logWatcher) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) {
		w.once.Do(func() { close(w.seen) })
	}
	return len(line), nil
}

func TestADeclaredTopicWaitsForItsReplicasAndKeepsItsShapeOnFirstUse(t *testing.T) {
	quiet, ctx := slog.New(slog.DiscardHandler), t.Context()
	standIn, err := store.OpenEmbedded(vfs.NewMem(), "/store", quiet)
	check(t, err)
	defer standIn.Close()
	waiting := &logWatcher{text: "waiting for more nodes", seen: make(chan struct{})}
	started := make(chan error, 2)
	var addrs func() []string
	for _, logger := range []*slog.Logger{slog.New(slog.NewTextHandler(waiting, nil)), quiet} {
		b, err := broker.New(broker.Config{
			Listen: "127.0.0.1:0", DataDir: "/data", Logger: logger, Topics: []broker.Topic{{Name: "orders", Partitions: 3}},
			Settings: map[string]string{"zookeeper.connect": "zookeeper.invalid:2181", "default.replication.factor": "2"},
		})
		check(t, err)
		defer func() { check(t, b.Shutdown(context.Background())) }()
		addrs = b.Addrs
		go func() {
			started <- b.Start(seam.With(ctx, seam.Seams{
				Disk: vfs.NewMem(), Connect: func(ctx context.Context, _ int, _ store.Store) (store.Session, error) { return standIn.Connect(ctx) },
			}))
		}()
		select {
		case <-waiting.seen:
		case err := <-started:
			if logger != quiet {
				t.Fatalf("the first node did not wait: %v", err)
			}
			started <- err
		}
	}
	check(t, <-started)
	check(t, <-started)

	client, err := ottla.Connect(ctx, ottla.Config{Brokers: addrs(), Logger: quiet})
	check(t, err)
	defer client.Close()
	a := admin.New(client)
	hasItsShape := func() {
		t.Helper()
		topics, err := a.DescribeTopics(ctx, "orders")
		check(t, err)
		equal(t, "partitions and replicas", []int{len(topics[0].Partitions), len(topics[0].Partitions[0].Replicas)}, []int{3, 2})
	}
	hasItsShape()
	check(t, a.DeleteTopics(ctx, "orders"))
	p, err := producer.New(client, producer.Config{})
	check(t, err)
	_, err = p.SendTo(ctx, 2, ottla.Record{Topic: "orders"})
	check(t, err)
	check(t, p.Close(ctx))
}
