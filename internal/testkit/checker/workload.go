package checker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

const readerName, transactorName = "reader", "transactor"

func copierNames() []string { return []string{"copier1", "copier2"} }

func (r *run) hire() {
	r.start("writer1", true, (*life).write)
	r.start("writer2", true, (*life).write)
	r.start(transactorName, true, (*life).transact)
	for _, name := range copierNames() {
		r.start(name, false, (*life).copyAll)
	}
	r.start("runner", false, (*life).bill)
	r.start("poller", false, (*life).billByHand)
	r.start(readerName, false, (*life).readAll)
}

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
	return event{
		place: place{metadata.TopicPartition{Topic: eventsTopic, Partition: l.dice.Int32N(eventsPartitions)}, -1},
		key:   pick(l.dice, "a", "b", "c"), value: fmt.Sprintf("%s#%d", l.id, l.count), txn: txn,
	}
}

// send records a write and its fate, which it also passes to done unless that is nil.
func (l *life) send(ctx context.Context, to enqueuer, e event, done chan<- error) {
	e.kind = sent
	l.add(e)
	settle := func(receipt producer.Receipt, err error) {
		switch e.kind = acked; {
		case err == nil:
			e.offset = receipt.Offset
		case errors.Is(err, producer.ErrMaybeWritten):
			e.kind, e.text = unsure, err.Error()
		default:
			e.kind, e.text = refused, err.Error()
		}
		if l.add(e); done != nil {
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
		for range 1 + l.dice.IntN(3) {
			l.send(l.ctx, p, l.makeUp(""), nil)
			time.Sleep(pick(l.dice, 0, l.dice.upTo(30*time.Millisecond)))
		}
	}
	l.prove(func() (err error) {
		done := make(chan error, 1)
		for partition := range int32(eventsPartitions) {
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

func (l *life) consumerConfig(group string) consumer.Config {
	config := consumer.Config{
		Group: group, Standalone: group == "", Topics: []string{eventsTopic},
		Fetch: consumer.FetchConfig{MaxWait: 3 * time.Second}, CommitInterval: 2 * time.Second,
		Hooks: consumer.Hooks{
			Assigned: func(_ context.Context, partitions []metadata.TopicPartition) error {
				for _, tp := range partitions {
					l.add(event{kind: assigned, place: place{tp, -1}})
				}
				return nil
			},
			Reset: func(_ context.Context, reset consumer.Reset) error {
				l.giveUp(fmt.Errorf("its position had to move: %v", reset))
				return nil
			},
		},
	}
	if group == billingGroup {
		config.Topics = append(config.Topics, copiesTopic)
	}
	if group != "" {
		config.Membership = l.run.plan.membership()
	}
	if l.run.plan.ReadFromRacks {
		config.Rack = rack(l.dice.Int32N(int32(l.run.plan.Nodes)))
	}
	return config
}

func (l *life) consume(config consumer.Config, use func(*consumer.Consumer) error) {
	c, err := consumer.New(l.client, config)
	if err != nil {
		l.giveUp(err)
		return
	}
	defer l.close(c.Close)
	l.ended(use(c))
}

// handle takes a while over a message, and now and then a long one.
func (l *life) handle(ctx context.Context, m consumer.Message, byKey bool) error {
	e := event{kind: read, group: billingGroup, place: placeOf(m), value: string(m.Value)}
	if byKey {
		e.key = string(m.Key)
	}
	l.add(e)
	d := newDice(l.run.seed, uint64(m.Offset)<<8|uint64(m.Partition)) // handlers run side by side
	took := d.upTo(50 * time.Millisecond)
	if d.oneIn(25) {
		took = d.upTo(3 * time.Second)
	}
	select {
	case <-time.After(took):
	case <-ctx.Done():
		return ctx.Err()
	}
	e.kind = handled
	l.add(e)
	return nil
}

// bill is a member that leaves commits to Run.
func (l *life) bill() {
	config := l.consumerConfig(billingGroup)
	config.Concurrency = l.run.plan.Concurrency
	l.consume(config, func(c *consumer.Consumer) error {
		return c.Run(l.ctx, func(ctx context.Context, m consumer.Message) error { return l.handle(ctx, m, config.Concurrency > 1) })
	})
}

// billByHand is a member with a loop of its own, which commits after each batch.
func (l *life) billByHand() {
	l.consume(l.consumerConfig(billingGroup), func(c *consumer.Consumer) error {
		for {
			batch, err := c.Poll(l.ctx)
			if err != nil {
				return err
			}
			for m := range batch.All() {
				if err := l.handle(l.ctx, m, false); err != nil {
					return err
				}
			}
			if err := c.Commit(l.ctx, batch); errors.Is(err, consumer.ErrNotOwned) {
				l.run.say(l.id, noted, "%v", err)
			} else if err != nil {
				return err
			}
		}
	})
}

// readAll reads every partition from its start, as fast as it can.
func (l *life) readAll() {
	l.consume(l.consumerConfig(""), func(c *consumer.Consumer) error {
		return c.Run(l.ctx, func(_ context.Context, m consumer.Message) error {
			l.add(event{kind: read, place: placeOf(m), value: string(m.Value)})
			return nil
		})
	})
}

// awaitReader waits until the reader has been through the whole log.
func (r *run) awaitReader(log []consumer.Message) {
	r.await(func() string {
		seen := map[place]bool{}
		for _, e := range r.all() {
			if e.kind == read && strings.HasPrefix(e.actor, readerName) {
				seen[e.place] = true
			}
		}
		for _, m := range log {
			if !seen[placeOf(m)] {
				return fmt.Sprintf("the reader has not read %s at %v", m.Value, placeOf(m))
			}
		}
		return ""
	})
}

// watchCommits looks at the group's offsets from time to time, until stop is called.
func (r *run) watchCommits() (stop func()) {
	stopped := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for known := map[metadata.TopicPartition]int64(nil); ; known = r.noteCommits(known) {
			select {
			case <-stopped:
				return
			case <-time.After(700 * time.Millisecond):
			}
		}
	})
	return func() { close(stopped); watching.Wait() }
}

func (r *run) noteCommits(known map[metadata.TopicPartition]int64) map[metadata.TopicPartition]int64 {
	offsets := r.cluster.Committed(billingGroup)
	for tp, offset := range offsets {
		if offset != known[tp] {
			r.add(event{actor: billingGroup, kind: stored, group: billingGroup, place: place{tp, offset}})
		}
	}
	return offsets
}
