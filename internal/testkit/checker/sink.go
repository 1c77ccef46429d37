package checker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
)

// database outlives the sink that writes to it. Its rows are the sink's "has handled" events.
// It does nothing to guard itself: it takes any row again, and any position, however old.
type database struct {
	mu   sync.Mutex
	next map[metadata.TopicPartition]ottla.Offset
}

// behind returns a look that complains until the positions are past every message.
func (db *database) behind(log []consumer.Message) func() string {
	return func() string {
		db.mu.Lock()
		defer db.mu.Unlock()
		for _, m := range log {
			if next := db.next[m.TopicPartition()].Offset; next <= m.Offset {
				return fmt.Sprintf("the database's position is %d, which is not past %s at %v", next, m.Value, placeOf(m))
			}
		}
		return ""
	}
}

// sink is a member that keeps its offsets in a database, in the transactions that insert its rows.
type sink struct{ *member }

var (
	errDatabaseBusy = errors.New("the database is busy")
	errBadRow       = errors.New("the database refuses the row")
)

// runSink leaves Order unset, as a user of the manual would.
func runSink(l *life) {
	s := sink{l.newMember(accounting, pick(l.dice, byRun, byRunBatch))}
	s.config.Order = 0
	s.config.Offsets = s
	s.config.Failure.Attempts, s.config.Failure.Skip = 2, true
	s.consume(func(c *consumer.Consumer) error { return s.serve(c, s.insert) })
}

// transact takes a while and sometimes fails. Like a real transaction, it has no
// effect once its context has ended or its process has been killed.
func (s sink) transact(ctx context.Context, change func(next map[metadata.TopicPartition]ottla.Offset)) error {
	if err := sleep(ctx, time.Duration(rand.IntN(40))*time.Millisecond); err != nil {
		return err
	}
	db := &s.run.database
	db.mu.Lock()
	defer db.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.killed.Load() || rand.IntN(15) == 0:
		return consumer.Outage(errDatabaseBusy)
	case db.next == nil:
		db.next = map[metadata.TopicPartition]ottla.Offset{}
	}
	change(db.next)
	return nil
}

func (s sink) insert(ctx context.Context, messages []consumer.Message) error {
	if err := s.hinder(ctx, messages...); err != nil {
		return err
	}
	for _, m := range messages {
		s.note(read, m)
		if diceFor(s.run.seed, "row "+string(m.Value)).oneIn(15) {
			s.note(rejected, m)
			return errBadRow
		}
	}
	return s.transact(ctx, func(next map[metadata.TopicPartition]ottla.Offset) {
		for _, m := range messages {
			s.note(handled, m)
			next[m.TopicPartition()] = m.Next()
		}
	})
}

func (s sink) Load(ctx context.Context, _ []metadata.TopicPartition) (offsets map[metadata.TopicPartition]ottla.Offset, err error) {
	err = s.transact(ctx, func(next map[metadata.TopicPartition]ottla.Offset) { offsets = maps.Clone(next) })
	return offsets, err
}

func (s sink) Save(ctx context.Context, offsets map[metadata.TopicPartition]ottla.Offset) error {
	return s.transact(ctx, func(next map[metadata.TopicPartition]ottla.Offset) {
		for tp, offset := range offsets {
			s.add(event{kind: stored, group: s.duty.group, place: place{tp, offset.Offset}})
			next[tp] = offset
		}
	})
}
