package producer_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// ledger is a transactional producer, and a topic of two partitions for it to write to.
type ledger struct {
	*producer.Transactional
	t      *testing.T
	client *ottla.Client
	topic  string // also the transactional id, and the group
}

func newLedger(t *testing.T, client *ottla.Client, topic string, cfg producer.Config) *ledger {
	t.Helper()
	p, err := producer.NewTransactional(t.Context(), client, topic, cfg)
	must(t, err)
	return &ledger{p, t, client, topic} // closing the client stops it
}

func (l *ledger) record(value string) ottla.Record {
	return ottla.Record{Topic: l.topic, Value: []byte(value)}
}

// write enqueues values, on alternate partitions.
func (l *ledger) write(values ...string) func(context.Context, *producer.Tx) error {
	return func(ctx context.Context, tx *producer.Tx) error {
		for i, value := range values {
			if err := tx.EnqueueTo(ctx, int32(i%2), l.record(value), nil); err != nil {
				return err
			}
		}
		return nil
	}
}

// begin returns an open transaction in which the brokers have stored values.
func (l *ledger) begin(values ...string) *producer.Tx {
	l.t.Helper()
	tx, err := l.Begin(l.t.Context())
	must(l.t, err)
	for i, value := range values {
		_, err := tx.SendTo(l.t.Context(), int32(i%2), l.record(value))
		must(l.t, err)
	}
	return tx
}

// wantCommitted shows that the producer still works, and that a reader gets these values and no others.
func (l *ledger) wantCommitted(want ...string) {
	l.t.Helper()
	ctx := within(l.t, time.Minute)
	must(l.t, l.Transact(ctx, l.write("end", "end")))
	c, err := consumer.New(l.client, consumer.Config{Standalone: true, Topics: []string{l.topic}})
	must(l.t, err)
	defer c.Close(ctx)
	var got []string
	for ends := 0; ends < 2; {
		batch, err := c.Poll(ctx)
		must(l.t, err)
		for m := range batch.All() {
			if string(m.Value) == "end" {
				ends++
			} else {
				got = append(got, string(m.Value))
			}
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		l.t.Errorf("a reader of committed records got %q, want %q", got, want)
	}
}

func (l *ledger) offsets(offset int64) producer.GroupOffsets {
	return producer.GroupOffsets{Group: l.topic, Offsets: map[metadata.TopicPartition]ottla.Offset{{Topic: l.topic}: {Offset: offset, Metadata: "note"}}}
}

func (l *ledger) wantOffset(offset int64) {
	l.t.Helper()
	member, err := membership.NewMember(l.client, l.topic, group.Config{})
	must(l.t, err)
	defer member.Close(l.t.Context())
	tp := metadata.TopicPartition{Topic: l.topic}
	got, err := member.Committed(within(l.t, time.Minute), []metadata.TopicPartition{tp})
	if must(l.t, err); got[tp] != (ottla.Offset{Offset: offset, Metadata: "note"}) {
		l.t.Errorf("the group has %+v, want offset %d", got, offset)
	}
}

// wantClass fails unless err is in that class and no other, and has the other wants of wantError.
func wantClass(t *testing.T, err, class error, wants ...any) {
	t.Helper()
	wantError(t, err, append(wants, class)...)
	for _, other := range []error{producer.ErrAborted, producer.ErrFenced, producer.ErrOutcomeUnknown} {
		if other != class && errors.Is(err, other) {
			t.Errorf("error %q also matches %q", err, other)
		}
	}
}
