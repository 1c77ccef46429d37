package checker

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

// runRelay is a service with two consumers, whose handlers enqueue a result for each
// message and do not wait for it. They share a producer, which a third goroutine flushes too.
func runRelay(l *life) {
	p, err := producer.New(l.client, l.producerConfig())
	if err != nil {
		l.giveUp(err)
		return
	}
	defer l.close(p.Close)
	var running sync.WaitGroup
	defer running.Wait()
	for _, d := range []duty{mailing, shipping} {
		m := l.newMember(d, pick(l.dice, byRun, byRun, byRunBatch))
		if l.dice.oneIn(2) {
			m.config.BeforeCommit = p.Flush
		}
		running.Go(func() {
			m.consume(func(c *consumer.Consumer) error { return m.relayAll(c, p) })
		})
	}
	for l.rest(2 * time.Second) {
		_ = p.Flush(l.ctx) // What it is told must not be kept from the consumers.
	}
}

// relayAll starts again whenever a result has failed.
func (m *member) relayAll(c *consumer.Consumer, p *producer.Producer) error {
	enqueue := func(ctx context.Context, messages []consumer.Message) error {
		if err := m.handle(ctx, messages); err != nil {
			return err
		}
		if m.config.BeforeCommit != nil {
			ctx = context.Background() // Now only the hook ties the results to the commit.
		}
		for _, message := range messages {
			if err := p.Enqueue(ctx, m.result(message), nil); err != nil {
				return err
			}
		}
		return nil
	}
	for {
		err := m.serve(c, enqueue)
		if !errors.Is(err, producer.ErrNotWritten) && !errors.Is(err, producer.ErrMaybeWritten) {
			return err
		}
		m.run.say(m.id, noted, "%s starts again after: %v", m.duty.group, err)
		if sleep(m.ctx, 100*time.Millisecond) != nil {
			return err
		}
	}
}

// result returns that of a message. For some messages the first one is too large for its topic.
func (m *member) result(of consumer.Message) ottla.Record {
	value := m.duty.group + resultSeparator + string(of.Value)
	record := ottla.Record{Topic: results.Name, Value: []byte(value)}
	if !diceFor(m.run.seed, value).oneIn(40) {
		return record
	}
	if _, again := m.run.refused.LoadOrStore(value, true); !again {
		record.Key = make([]byte, resultLimit)
		_, _ = rand.Read(record.Key) // No codec makes this smaller.
		m.add(event{kind: noted, group: m.duty.group, value: string(of.Value), text: "gets a result that is too large"})
	}
	return record
}
