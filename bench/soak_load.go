package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

const (
	soakProducers = 2
	soakMembers   = 3
	soakKeys      = 100 // of each producer, which writes one record of each at every tick
	soakTick      = 100 * time.Millisecond
	soakValueSize = 200
)

// soakLoad is producers and a group, whose clients are all closed and replaced in turn.
// The records of each key are numbered, so that fixed memory is enough to see a gap.
type soakLoad struct {
	addrs []string
	topic string
	turn  time.Duration // between one member's leaving and the next one's

	sent, handled        [soakProducers * soakKeys]atomic.Uint64 // by key
	repeats, memberships atomic.Int64
}

// during keeps the load up while watch runs, and then waits for every record to be handled.
func (l *soakLoad) during(ctx context.Context, watch func(context.Context)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	producing, stopProducing := context.WithCancel(ctx)
	consuming, stopConsuming := context.WithCancel(ctx)
	var producers, members sync.WaitGroup
	// keep fills one place with a client after another.
	keep := func(until context.Context, place int, work func(life context.Context, client *ottla.Client, place int) error) {
		for span := time.Duration(place+1) * l.turn; until.Err() == nil; span = soakMembers * l.turn {
			if err := l.live(until, span, func(life context.Context, c *ottla.Client) error { return work(life, c, place) }); err != nil {
				fail(err)
			}
		}
	}
	for place := range soakProducers {
		producers.Go(func() { keep(producing, place, l.produce) })
	}
	for place := range soakMembers {
		members.Go(func() { keep(consuming, place, l.consume) })
	}
	watch(ctx)
	stopProducing()
	producers.Wait()
	for deadline := time.Now().Add(2 * time.Minute); total(l.handled[:]) < total(l.sent[:]) && sleep(ctx, soakTick); {
		if time.Now().After(deadline) {
			fail(fmt.Errorf("only %d of %d records arrived", total(l.handled[:]), total(l.sent[:])))
		}
	}
	stopConsuming()
	members.Wait()
	return context.Cause(ctx)
}

func (l *soakLoad) live(ctx context.Context, span time.Duration, work func(context.Context, *ottla.Client) error) error {
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	client, err := ottla.Connect(context.WithoutCancel(ctx), ottla.Config{Brokers: l.addrs, Logger: logger})
	if err != nil {
		return err
	}
	life, cancel := context.WithTimeout(ctx, span)
	defer cancel()
	return errors.Join(work(life, client), client.Close())
}

func (l *soakLoad) produce(life context.Context, client *ottla.Client, place int) error {
	p, err := producer.New(client, producer.Config{Compression: [soakProducers]compress.Codec{compress.None, compress.LZ4}[place]})
	if err != nil {
		return err
	}
	ctx, value := context.WithoutCancel(life), letters(soakValueSize)
	for tick := time.Now(); sleep(life, time.Until(tick)); tick = tick.Add(soakTick) {
		for key := place * soakKeys; key < (place+1)*soakKeys; key++ {
			binary.BigEndian.PutUint64(value, l.sent[key].Add(1))
			if err := p.Enqueue(ctx, ottla.Record{Topic: l.topic, Key: []byte{byte(key)}, Value: value}, nil); err != nil {
				return err
			}
		}
	}
	return p.Close(ctx)
}

func (l *soakLoad) consume(life context.Context, client *ottla.Client, place int) error {
	c, err := consumer.New(client, consumer.Config{Group: "soak", Topics: []string{l.topic}, Concurrency: 1 + place})
	if err != nil {
		return err
	}
	l.memberships.Add(1)
	return c.Run(life, func(_ context.Context, m consumer.Message) error {
		handled, number := &l.handled[m.Key[0]], binary.BigEndian.Uint64(m.Value)
		if handled.CompareAndSwap(number-1, number) {
			return nil
		}
		if last := handled.Load(); number > last {
			return fmt.Errorf("record %d of key %d came after record %d", number, m.Key[0], last)
		}
		l.repeats.Add(1)
		return nil
	})
}

func (l *soakLoad) summary() string {
	return fmt.Sprintf("All %d records arrived in the order of their keys, %d of them twice; %d members joined and left",
		total(l.handled[:]), l.repeats.Load(), l.memberships.Load())
}

func total(counts []atomic.Uint64) (sum uint64) {
	for i := range counts {
		sum += counts[i].Load()
	}
	return sum
}
