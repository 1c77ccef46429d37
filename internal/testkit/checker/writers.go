package checker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// hotKey is the key of most records where the plan has one.
const hotKey = "a"

func keys() []string { return []string{hotKey, "b", "c", "d"} }

func (l *life) producerConfig() producer.Config {
	return producer.Config{Compression: l.run.plan.Compression, DeliveryTimeout: l.run.plan.DeliveryTimeout, BatchBytes: 4 << 10}
}

// enqueuer is a producer or a transaction.
type enqueuer interface {
	EnqueueTo(context.Context, int32, ottla.Record, func(producer.Receipt, error)) error
}

// makeUp returns the event of a record that is about to be sent.
func (l *life) makeUp(txn string) event {
	l.count++
	key := pick(l.dice, keys()...)
	if l.run.plan.HotKey && l.dice.oneIn(2) {
		key = hotKey
	}
	return event{
		place: place{metadata.TopicPartition{Topic: l.writes.Name, Partition: l.dice.Int32N(int32(l.writes.Partitions))}, -1},
		key:   key, value: fmt.Sprintf("%s#%d", l.id, l.count), txn: txn,
	}
}

// send records a write and its fate, which it also passes to done unless that is nil.
func (l *life) send(ctx context.Context, to enqueuer, e event, done chan<- error) {
	e.kind = sent
	l.add(e)
	settle := func(receipt producer.Receipt, err error) {
		switch {
		case err == nil:
			e.kind, e.offset = acked, receipt.Offset
		case errors.Is(err, producer.ErrMaybeWritten):
			e.kind, e.text = unsure, err.Error()
		default:
			e.kind, e.text = refused, err.Error()
		}
		l.add(e)
		if done != nil {
			done <- err
		}
	}
	if err := to.EnqueueTo(ctx, e.Partition, ottla.Record{Topic: e.Topic, Key: []byte(e.key), Value: []byte(e.value)}, settle); err != nil {
		settle(producer.Receipt{}, err)
	}
}

// write sends bursts of records, without waiting for answers.
func (l *life) write() {
	p, err := producer.New(l.client, l.producerConfig())
	if err != nil {
		l.giveUp(err)
		return
	}
	defer l.close(p.Close)
	for l.rest(4 * time.Second) {
		for range pick(l.dice, l.writes.bursts...) {
			l.send(l.ctx, p, l.makeUp(""), nil)
			time.Sleep(pick(l.dice, 0, l.dice.upTo(30*time.Millisecond)))
		}
	}
	l.prove(func() (err error) {
		done := make(chan error, 1)
		for partition := range int32(l.writes.Partitions) {
			e := l.makeUp("")
			e.Partition = partition
			l.send(context.Background(), p, e, done)
			err = errors.Join(err, <-done)
		}
		return err
	})
}

// prove shows, as a writer retires, that the faults have left it able to write.
func (l *life) prove(write func() error) {
	for began := time.Now(); l.retiring(); time.Sleep(time.Second) {
		if err := write(); err == nil || errors.Is(err, ottla.ErrClosed) { // killed by the last fault
			return
		} else if time.Since(began) > patience {
			l.giveUp(fmt.Errorf("it still cannot write: %w", err))
			return
		}
	}
}
