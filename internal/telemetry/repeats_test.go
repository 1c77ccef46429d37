package telemetry_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

// logbook counts the lines of each message that a default logger would print.
type logbook struct {
	mu    sync.Mutex
	lines map[string]int
}

func (b *logbook) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (b *logbook) WithAttrs([]slog.Attr) slog.Handler               { return b }
func (b *logbook) WithGroup(string) slog.Handler                    { return b }

func (b *logbook) Handle(_ context.Context, record slog.Record) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines[record.Message]++
	return nil
}

// after lets time pass, and returns what was logged since the last call.
func (b *logbook) after(d time.Duration) map[string]int {
	time.Sleep(d)
	b.mu.Lock()
	defer b.mu.Unlock()
	lines := b.lines
	b.lines = map[string]int{}
	return lines
}

func TestTheLogIsQuietWhenAllIsWellAndHasOneLineForAFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"orders": 6}})
		book, cfg := &logbook{lines: map[string]int{}}, cluster.ClientConfig()
		cfg.Logger = slog.New(book)
		r := newRig(t, cfg)
		ctx, stop := context.WithCancel(t.Context())
		var service sync.WaitGroup
		defer service.Wait()
		defer stop()
		var databaseDown atomic.Bool
		p, c := r.producer(producer.Config{}), r.consumer(consumer.Config{Group: "billing", Topics: []string{"orders"}, Concurrency: 4})
		service.Go(func() {
			_ = c.Run(ctx, func(context.Context, consumer.Message) error {
				if databaseDown.Load() {
					return consumer.Outage(errors.New("the database is down"))
				}
				return nil
			})
		})
		service.Go(func() {
			for n := int32(0); ctx.Err() == nil; n++ {
				_ = p.EnqueueTo(ctx, n%6, ottla.Record{Topic: "orders"}, func(producer.Receipt, error) {})
				time.Sleep(10 * time.Second)
			}
		})
		wantOnce := func(lines map[string]int, among string) {
			t.Helper()
			for _, count := range lines {
				if count > 1 {
					t.Fatalf("a fault was logged again and again: %v", lines)
				}
			}
			if lines[among] == 0 {
				t.Errorf("%q is not among %v", among, lines)
			}
		}

		if lines := book.after(6 * time.Minute); len(lines) > 0 {
			t.Errorf("all is well, and the log has %v", lines)
		}
		for range 2 { // a later outage is a new fault
			databaseDown.Store(true)
			wantOnce(book.after(4*time.Minute), "consumer will retry a record")
			databaseDown.Store(false)
			book.after(4 * time.Minute)
		}
		cluster.Stop()
		wantOnce(book.after(10*time.Minute), "records cannot be delivered to Kafka; still trying")
	})
}

func TestConnectionsThatAreRefusedOnAndOffAreOneFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		book, cfg := &logbook{lines: map[string]int{}}, brokertest.Start(t, brokertest.Config{InMemory: true}).ClientConfig()
		var refusing atomic.Bool
		var last atomic.Pointer[net.Conn]
		dial := cfg.Dial
		cfg.Logger, cfg.Dial = slog.New(book), func(ctx context.Context, network, addr string) (net.Conn, error) {
			if refusing.Load() {
				return nil, errors.New("connection refused")
			}
			c, err := dial(ctx, network, addr)
			last.Store(&c)
			return c, err
		}
		client, err := ottla.Connect(t.Context(), cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		for range 3 {
			refusing.Store(true)
			_ = (*last.Load()).Close()
			time.AfterFunc(10*time.Second, func() { refusing.Store(false) })
			if _, err := client.Refresh(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if lines := book.after(time.Second); len(lines) != 1 || lines["cannot refresh Kafka metadata; still trying"] != 1 {
			t.Errorf("the log has %v, want one warning", lines)
		}
	})
}
