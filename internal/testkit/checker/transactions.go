package checker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// claim takes the actor's name as its transactional id, which fences its earlier lives.
func (l *life) claim(ctx context.Context) (*producer.Transactional, error) {
	config := l.producerConfig()
	config.TransactionTimeout = transactionTimeout
	p, err := producer.NewTransactional(ctx, l.client, l.name, config)
	if err != nil {
		l.run.say(l.id, noted, "%v", err)
	}
	return p, err
}

// transact writes in transactions, some of which it aborts or leaves open for too long.
func (l *life) transact() {
	p, err := l.claim(l.ctx)
	closeProducer := func() {
		if p != nil {
			l.close(p.Close)
		}
	}
	defer closeProducer()
	for err == nil && l.rest(4*time.Second) {
		dawdle := l.dice.upTo(pick(l.dice, 0, 100*time.Millisecond, 100*time.Millisecond, time.Second))
		if l.dice.oneIn(20) {
			dawdle = transactionTimeout + l.dice.upTo(time.Second) - 500*time.Millisecond
		}
		if err = l.transactOnce(l.ctx, p, dawdle, !l.dice.oneIn(4)); !errors.Is(err, producer.ErrFenced) {
			err = nil
		}
	}
	l.prove(func() error {
		if p == nil || errors.Is(err, producer.ErrFenced) {
			closeProducer()
			if p, err = l.claim(context.Background()); err != nil {
				return err
			}
		}
		err = l.transactOnce(context.Background(), p, 0, true)
		return err
	})
}

func (l *life) transactOnce(ctx context.Context, p *producer.Transactional, dawdle time.Duration, commit bool) error {
	tx, err := p.Begin(ctx)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%s/%d", l.id, l.count+1)
	for range 1 + l.dice.IntN(3) {
		l.send(ctx, tx, l.makeUp(name), nil)
	}
	select {
	case <-time.After(dawdle):
	case <-ctx.Done():
	}
	if !commit {
		l.add(event{kind: aborted, txn: name})
		return tx.Abort(ctx)
	}
	l.add(event{kind: committing, txn: name})
	switch err = tx.Commit(ctx); {
	case err == nil:
		l.add(event{kind: committed, txn: name})
	case errors.Is(err, producer.ErrOutcomeUnknown):
		l.add(event{kind: undecided, txn: name, text: err.Error()})
	case errors.Is(err, producer.ErrAborted), errors.Is(err, producer.ErrFenced):
		l.add(event{kind: aborted, txn: name, text: err.Error()})
	default:
		l.giveUp(fmt.Errorf("a commit failed without saying what became of it: %w", err))
	}
	return err
}

// copyAll makes exactly one copy of each event, with the other members of its group.
func (l *life) copyAll() {
	p, err := l.claim(l.ctx)
	if err != nil {
		return
	}
	defer l.close(p.Close)
	config := l.consumerConfig(copyingGroup)
	config.Concurrency, config.Hooks.Assigned = l.run.plan.Concurrency, nil // it goes back after an abort
	var mu sync.Mutex
	names := map[*producer.Tx]string{}
	l.consume(config, func(c *consumer.Consumer) error {
		err := c.RunTransactions(l.ctx, p, func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
			mu.Lock()
			if l.count++; names[tx] == "" {
				names[tx] = fmt.Sprintf("%s/%d", l.id, l.count)
			}
			e := event{
				place: place{metadata.TopicPartition{Topic: copiesTopic, Partition: int32(m.Offset % copiesPartitions)}, -1},
				key:   string(m.Key), value: fmt.Sprintf("%s#%d%s%s", l.id, l.count, copySeparator, m.Value), txn: names[tx],
			}
			mu.Unlock()
			l.add(event{kind: read, place: placeOf(m), value: string(m.Value)})
			l.send(ctx, tx, e, nil)
			return nil
		})
		if errors.Is(err, producer.ErrFenced) {
			l.stop() // its next life claims the id again
		}
		return err
	})
}

// usurp claims the id of an actor that is still running, as a second copy of its program would.
func (r *run) usurp(id string) {
	impostor := &actor{run: r, name: id, uplink: &uplink{cluster: r.cluster}, work: func(l *life) {
		if p, err := l.claim(l.ctx); err == nil {
			l.close(p.Close)
		}
	}}
	impostor.live(context.Background(), dice{}, 0)
}
