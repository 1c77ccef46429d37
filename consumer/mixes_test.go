package consumer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func TestAnyMixOfSettingsAndInterruptionsHandlesEachRecordOnce(t *testing.T) {
	for seed := range uint64(16) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, 3, func(s sim) { randomUse(s, seed) })
		})
	}
}

func randomUse(s sim, seed uint64) {
	const count = 200
	rng := rand.New(rand.NewPCG(seed, 1))
	pick := func(xs ...int) int { return xs[rng.IntN(len(xs))] }
	cfg := consumer.Config{Concurrency: pick(1, 2, 8), Order: consumer.Order(pick(1, 1, 2)), Window: pick(0, 0, 8),
		Fetch: consumer.FetchConfig{BufferBytes: pick(0, 1024, 8192, 65536), MaxWait: 2 * time.Second}, CommitInterval: time.Duration(pick(200, 5000)) * time.Millisecond,
		Failure: consumer.FailurePolicy{MinBackoff: 20 * time.Millisecond, MaxBackoff: 300 * time.Millisecond}}
	cfg.Membership.HeartbeatInterval = 500 * time.Millisecond
	mode, keys, slowPct, failPct := pick(0, 1, 2), pick(1, 3, 50), pick(0, 3, 30), pick(0, 2, 8)
	grouped := mode == 2 || pick(0, 1) == 0
	if mode != 2 && pick(0, 0, 1) == 1 {
		cfg.Offsets = &watchedStore{saved: offsets{}, onSave: func(offsets) {}}
		cfg.Order = consumer.ByPartition
	}
	s.Logf("mode %d grouped %v keys %d slow %d fail %d conc %d order %d window %d bytes %d store %v", mode, grouped, keys, slowPct, failPct, cfg.Concurrency, cfg.Order, cfg.Window, cfg.Fetch.BufferBytes, cfg.Offsets != nil)
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(seed, 2))
	work := func() error {
		mu.Lock()
		a, b, d := dice.IntN(100), dice.IntN(100), dice.IntN(100)
		mu.Unlock()
		if a < slowPct {
			time.Sleep(time.Duration(d) * time.Millisecond)
		}
		if b < failPct {
			return consumer.Outage(errBoom)
		}
		return nil
	}
	var handled tally
	type worker struct {
		c   *consumer.Consumer
		p   *producer.Transactional
		run *background
	}
	launch := func(w *worker) {
		w.run = s.start(func(ctx context.Context) error {
			switch mode {
			case 0:
				return w.c.Run(ctx, func(ctx context.Context, m consumer.Message) error {
					if err := work(); err != nil {
						return err
					}
					return handled.handle(ctx, m)
				})
			case 1:
				return w.c.RunBatch(ctx, consumer.BatchLimits{Size: 7}, func(ctx context.Context, ms []consumer.Message) error {
					if err := work(); err != nil {
						return err
					}
					for _, m := range ms {
						_ = handled.handle(ctx, m)
					}
					return nil
				})
			}
			return w.c.RunTransactions(ctx, w.p, func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
				if err := copyTo("dead")(ctx, tx, m); err != nil {
					return err
				}
				return work()
			})
		})
	}
	var workers []*worker
	add := func() {
		w := &worker{}
		if grouped {
			w.c = s.member(cfg)
		} else {
			w.c = s.reader(cfg)
		}
		if mode == 2 {
			w.p = s.transactional(fmt.Sprint("w", len(workers)), producer.Config{})
		}
		launch(w)
		workers = append(workers, w)
	}
	add()
	all := numbered(count, keys)
	for i := 0; i < count; i += 20 {
		for p := range 3 {
			s.write(tp(orders, p), all[i:i+20]...)
		}
		s.pass(time.Duration(rng.IntN(300)) * time.Millisecond)
		w := workers[rng.IntN(len(workers))]
		switch part := tp(orders, rng.IntN(3)); rng.IntN(5) {
		case 0, 1:
			_ = w.c.Pause(part)
			s.pass(time.Duration(pick(0, 30, 1500)) * time.Millisecond)
			_ = w.c.Resume(part)
		case 2:
			s.must(w.run.stop())
			launch(w)
		case 3:
			if grouped && len(workers) < 2 {
				add()
			}
		}
	}
	for range 120 {
		lag := int64(0)
		s.pass(time.Second)
		for _, w := range workers {
			if st := w.c.Status(); !st.Ready || st.Lag > 0 {
				lag++
			}
		}
		if lag == 0 {
			break
		}
	}
	for _, w := range workers {
		if st := w.c.Status(); st.Lag > 0 {
			s.Errorf("stalled: %v", st.Partitions)
		}
		s.must(w.run.stop())
	}
	if mode == 2 {
		s.expectCopies("dead", copies(3, count))
	} else {
		s.expectOnceInKeyOrder(&handled, 3, count)
	}
}
