package consumer_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func (s sim) runAcross(cfg consumer.Config, size int, handle consumer.BatchHandler) *background {
	c := s.member(cfg)
	return s.start(func(ctx context.Context) error {
		return c.RunBatch(ctx, consumer.BatchLimits{Size: size, Wait: time.Second, AcrossPartitions: true}, handle)
	})
}

func TestABatchCanSpanPartitions(t *testing.T) {
	simulate(t, 24, func(s sim) {
		s.fill(orders, 24, 10, 3)
		var sizes diary
		var handled tally
		began := time.Now()
		s.runAcross(consumer.Config{}, 100, func(ctx context.Context, batch []consumer.Message) error {
			sizes.add("%d at %ds", len(batch), time.Since(began)/time.Second)
			for _, m := range batch {
				_ = handled.handle(ctx, m)
			}
			return nil
		})
		s.pass(6 * time.Second)
		expectEqual(s.rig, "batches", sizes.all(), "100 at 0s", "100 at 0s", "40 at 1s")
		s.expectOnceInKeyOrder(&handled, 24, 10)
		s.expectCommitted(billing, tp(orders, 23), 10)
	})
}

func TestOnlyTheBadRecordOfABatchAcrossPartitionsIsSetAside(t *testing.T) {
	simulate(t, 3, func(s sim) {
		s.fill(orders, 3, 1, 1)
		var handled tally
		s.runAcross(consumer.Config{Failure: consumer.FailurePolicy{DeadLetterTopic: "dead"}}, 100, func(ctx context.Context, batch []consumer.Message) error {
			if slices.ContainsFunc(batch, func(m consumer.Message) bool { return m.Partition == 1 }) {
				return errBoom
			}
			return handled.handle(ctx, batch[0])
		})
		s.pass(2 * time.Second)
		if letters := s.deadLetters(); len(letters) != 1 || letters[0].Partition != 1 || handled.len() != 2 {
			s.Errorf("%d records were handled, and the dead letters are %+v", handled.len(), letters)
		}
	})
}

func TestAResultOfABatchAcrossPartitionsHoldsThemAll(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.fill(orders, 2, 3, 1)
		p := s.producer(producer.Config{})
		s.failAll(kmsg.Produce, protocol.ErrInvalidRecord)
		running := s.runAcross(consumer.Config{}, 100, func(ctx context.Context, _ []consumer.Message) error {
			return p.Enqueue(ctx, ottla.Record{Topic: "dead"}, nil)
		})
		s.expectMatches(running.wait(), protocol.ErrInvalidRecord)
		s.expectCommitted(billing, tp(orders, 0), 0)
		s.expectCommitted(billing, tp(orders, 1), 0)
	})
}

// fenced is a store that remembers who has claimed its one partition.
type fenced struct {
	ledger
	owner, strangers atomic.Int64
}

func (f *fenced) check(ctx context.Context) {
	if owner := consumer.Ownership(ctx, tp(orders, 0)); owner == 0 || owner != f.owner.Load() {
		f.strangers.Add(1)
	}
}

func (f *fenced) Load(ctx context.Context, partitions []metadata.TopicPartition) (offsets, error) {
	if owner := consumer.Ownership(ctx, partitions[0]); owner != 0 {
		f.owner.Store(owner)
	}
	return f.ledger.Load(ctx, partitions)
}

func (f *fenced) Save(ctx context.Context, saved offsets) error {
	f.check(ctx)
	return f.ledger.Save(ctx, saved)
}

func TestAStoreCanTellAMemberThatHasLostItsPartition(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		store := &fenced{ledger: ledger{offsets: offsets{}}}
		var stalled atomic.Bool
		c := s.member(consumer.Config{Offsets: store, MirrorOffsets: true, Concurrency: 2})
		s.run(c, func(ctx context.Context, m consumer.Message) error {
			if m.Offset == 1 && !stalled.Swap(true) {
				time.Sleep(10 * time.Second)
			}
			store.check(ctx)
			return nil
		})
		s.pass(time.Second)
		s.evict(c)
		if s.pass(time.Minute); store.strangers.Load() != 1 || c.Status().Partitions[0].Ownership != store.owner.Load() {
			s.Errorf("%d writes were refused, and the status is %+v", store.strangers.Load(), c.Status())
		}
		s.expectCommitted(billing, tp(orders, 0), 3)
	})
}

func TestOffsetsThatAStoreAlreadyHasAreMirroredToo(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		s.run(s.member(consumer.Config{Offsets: &ledger{offsets: offsets{tp(orders, 0): {Offset: 3}}}, MirrorOffsets: true}), new(tally).handle)
		s.pass(25 * time.Second)
		s.expectCommitted(billing, tp(orders, 0), 3)
	})
}
