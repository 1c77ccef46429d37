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
		err = l.transactOnce(l.ctx, p, dawdle, !l.dice.oneIn(4))
		if !errors.Is(err, producer.ErrFenced) {
			err = nil
		}
	}
	l.prove(func() error {
		if p == nil || errors.Is(err, producer.ErrFenced) {
			closeProducer()
			p, err = l.claim(context.Background())
			if err != nil {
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
	_ = sleep(ctx, dawdle)
	if !commit {
		l.add(event{kind: aborted, txn: name})
		return tx.Abort(ctx)
	}
	l.add(event{kind: committing, txn: name})
	err = tx.Commit(ctx)
	switch {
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

// runTransactions is RunTransactions under the actor's own transactional id.
func (l *life) runTransactions(c *consumer.Consumer, handle consumer.TxHandler) error {
	p, err := l.claim(l.ctx)
	if err != nil {
		l.stop()
		return nil
	}
	defer l.close(p.Close)
	err = c.RunTransactions(l.ctx, p, handle)
	if errors.Is(err, producer.ErrFenced) {
		l.stop() // Its next life claims the id again.
	}
	return err
}

// copyAll makes exactly one copy of each event, with the other members of its group.
func (l *life) copyAll() {
	m := l.newMember(copying, byRunTransactions)
	var mu sync.Mutex
	names := map[*producer.Tx]string{}
	copyOne := func(ctx context.Context, tx *producer.Tx, source consumer.Message) error {
		if err := m.hinder(ctx, source); err != nil {
			return err
		}
		mu.Lock()
		l.count++
		if names[tx] == "" {
			names[tx] = fmt.Sprintf("%s/%d", l.id, l.count)
		}
		e := event{
			place: place{metadata.TopicPartition{Topic: copies.Name, Partition: int32(int(source.Offset) % copies.Partitions)}, -1},
			key:   string(source.Key), value: fmt.Sprintf("%s#%d%s%s", l.id, l.count, copySeparator, source.Value), txn: names[tx],
		}
		mu.Unlock()
		m.note(read, source)
		l.send(ctx, tx, e, nil)
		m.note(handled, source)
		return nil
	}
	m.consume(func(c *consumer.Consumer) error { return l.runTransactions(c, copyOne) })
}

// usurp claims the id of an actor that is still running, as a second copy of its program would.
func (r *run) usurp(id string) {
	claim := func(l *life) {
		if p, err := l.claim(l.ctx); err == nil {
			l.close(p.Close)
		}
	}
	impostor := &actor{role: role{name: id, work: claim}, run: r, uplink: &uplink{cluster: r.cluster}}
	impostor.live(context.Background(), dice{}, 0)
}
