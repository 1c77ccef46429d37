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

// mode is the call with which a member reads.
type mode string

const (
	byPoll            mode = "Poll"
	byRun             mode = "Run"
	byRunBatch        mode = "RunBatch"
	byRunTransactions mode = "RunTransactions"
)

// member is one consumer of a life.
type member struct {
	*life
	duty   duty
	mode   mode
	config consumer.Config
}

func (l *life) newMember(d duty, by mode) *member {
	p := l.run.plan
	m := &member{life: l, duty: d, mode: by}
	m.config = consumer.Config{
		Group: d.group, Standalone: d.group == "",
		Fetch: consumer.FetchConfig{MaxWait: 3 * time.Second}, CommitInterval: 2 * time.Second,
		Failure: consumer.FailurePolicy{MaxBackoff: time.Second},
		Hooks:   consumer.Hooks{Assigned: m.onAssigned, Reset: m.onReset},
	}
	for _, t := range d.topics {
		m.config.Topics = append(m.config.Topics, t.Name)
	}
	if d.group != "" {
		m.config.Membership = p.membership()
	}
	if d.promise == handledSinceReady {
		m.config.Start = consumer.Latest()
	}
	if by == byPoll {
		m.config.MaxPollRecords = pick(l.dice, 0, 0, 3)
	} else {
		m.config.Concurrency = p.Concurrency
	}
	if by != byPoll && l.dice.oneIn(5) {
		m.config.Order = consumer.ByPartition
	}
	if p.ReadFromRacks {
		m.config.Rack = rack(l.dice.Int32N(int32(p.Nodes)))
	}
	return m
}

// onAssigned begins a tenure, except for a member that may read a record again after an abort or a failure.
func (m *member) onAssigned(_ context.Context, partitions []metadata.TopicPartition) error {
	if m.mode == byRunTransactions || m.duty.promise == insertedOnce {
		return nil
	}
	for _, tp := range partitions {
		m.add(event{kind: assigned, group: m.duty.group, place: place{tp, -1}})
	}
	return nil
}

func (m *member) onReset(_ context.Context, reset consumer.Reset) error {
	if isLossy(reset.Topic) {
		m.run.say(m.id, noted, "%v", reset)
	} else {
		m.giveUp(fmt.Errorf("its position had to move: %v", reset))
	}
	return nil
}

// note adds an event about a message. It has the key if the member keeps order only within keys.
func (m *member) note(k kind, message consumer.Message) {
	e := event{kind: k, group: m.duty.group, place: placeOf(message), value: string(message.Value)}
	if m.mode != byPoll && m.config.Order != consumer.ByPartition {
		e.key = string(message.Key)
	}
	m.add(e)
}

// consume makes the consumer for a call that lasts as long as the life.
func (m *member) consume(use func(*consumer.Consumer) error) {
	m.run.say(m.id, noted, "it calls %s for %q, in the order %v", m.mode, m.duty.group, m.config.Order)
	c, err := consumer.New(m.client, m.config)
	if err != nil {
		m.giveUp(err)
		return
	}
	defer m.close(c.Close)
	if m.duty.promise == handledSinceReady {
		ctx, stop := context.WithCancel(m.ctx)
		var watching sync.WaitGroup
		watching.Go(func() { m.watchStatus(ctx, c) })
		defer watching.Wait()
		defer stop()
	}
	m.ended(use(c))
}

// watchStatus notes when the member is first ready on each partition.
func (m *member) watchStatus(ctx context.Context, c *consumer.Consumer) {
	seen := map[metadata.TopicPartition]bool{}
	for sleep(ctx, 200*time.Millisecond) == nil {
		status := c.Status()
		for _, p := range status.Partitions {
			if status.Ready && !seen[p.TopicPartition] {
				seen[p.TopicPartition] = true
				m.add(event{kind: ready, group: m.duty.group, place: place{p.TopicPartition, p.Position}})
			}
		}
	}
}

// serve reads in the member's mode until the life ends. Only RunBatch gives handle more than one message.
func (m *member) serve(c *consumer.Consumer, handle consumer.BatchHandler) error {
	one := func(ctx context.Context, message consumer.Message) error {
		return handle(ctx, []consumer.Message{message})
	}
	switch m.mode {
	case byPoll:
		return m.poll(c, one)
	case byRunBatch:
		return c.RunBatch(m.ctx, consumer.BatchLimits{Size: 4}, handle)
	case byRunTransactions:
		return m.runTransactions(c, func(ctx context.Context, _ *producer.Tx, message consumer.Message) error { return one(ctx, message) })
	}
	return c.Run(m.ctx, one)
}

// poll is the loop of the manual, which commits after each batch. It hands back a record whose key is stuck.
func (m *member) poll(c *consumer.Consumer, handle consumer.Handler) error {
	for {
		batch, err := c.Poll(m.ctx)
		if err != nil {
			return err
		}
		for message := range batch.All() {
			err = handle(m.ctx, message)
			if errors.Is(err, errKeyStuck) {
				if err := batch.Unread(message); err != nil {
					return err
				}
				_ = sleep(m.ctx, 300*time.Millisecond)
				break
			} else if err != nil {
				return err
			}
		}
		if err := c.Commit(m.ctx, batch); errors.Is(err, consumer.ErrNotOwned) {
			m.run.say(m.id, noted, "%v", err)
		} else if err != nil {
			return err
		}
	}
}

// handle takes a while over each message, and now and then a long one.
func (m *member) handle(ctx context.Context, messages []consumer.Message) error {
	if err := m.hinder(ctx, messages...); err != nil {
		return err
	}
	var took time.Duration
	for _, message := range messages {
		m.note(read, message)
		d := diceFor(m.run.seed, string(message.Value))
		switch {
		case d.oneIn(25):
			took += d.upTo(3 * time.Second)
		case m.run.plan.HotKey && string(message.Key) == hotKey:
			took += d.upTo(200 * time.Millisecond)
		default:
			took += d.upTo(50 * time.Millisecond)
		}
	}
	if err := sleep(ctx, took); err != nil {
		return err
	}
	for _, message := range messages {
		m.note(handled, message)
	}
	return nil
}

// stuckKey is a key whose records no handler can finish for now.
type stuckKey struct{ topic, key string }

// hindrance is how a key is stuck.
type hindrance struct {
	until time.Time
	hangs bool // Its handlers wait, where otherwise they would fail.
}

var errKeyStuck = errors.New("the key is stuck")

// hinder waits or fails if any of the messages has a key that is stuck.
func (m *member) hinder(ctx context.Context, messages ...consumer.Message) error {
	for _, message := range messages {
		found, _ := m.run.stuck.Load(stuckKey{message.Topic, string(message.Key)})
		h, _ := found.(hindrance)
		if !h.hangs && time.Now().Before(h.until) {
			return consumer.Outage(errKeyStuck)
		}
		if err := sleep(ctx, time.Until(h.until)); err != nil {
			return err
		}
	}
	return nil
}
