package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

// A deployment is one group whose members are replaced one by one, while numbered records come at a steady rate.
type deployment struct {
	w   workload
	run func(ctx context.Context, w *workload, handle func(value []byte)) error

	mu      sync.Mutex
	handled map[uint64]bool
	since   time.Time // Records that were sent earlier do not count, as the group was still forming.
	longest time.Duration
}

// raceReplacement runs every round of every client at once, since they mostly wait.
func raceReplacement(ctx context.Context, e *env, h *heat) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	h.partitions = 12
	members, restart := e.size(3, 1), time.Duration(e.size(1000, 10))*time.Millisecond
	return h.inNewTopic(ctx, &h.workload, func() error {
		ticking, stop := context.WithCancel(ctx)
		defer stop()
		ticked := make(chan error, 1)
		go func() { ticked <- sendTicks(ticking, &h.workload) }()
		var groups sync.WaitGroup
		var mu sync.Mutex
		var failures error
		for round := range e.size(e.rounds, 1) {
			for _, who := range h.field {
				d := &deployment{w: h.workload, run: ottlaMember, handled: map[uint64]bool{}}
				d.w.group = h.cluster.newName()
				if who.name == franzName {
					d.run = franzMember
				}
				groups.Go(func() {
					// Each round meets the heartbeats at another phase.
					err := d.replaceAll(ctx, members, restart+time.Duration(round)*restart/3)
					mu.Lock()
					defer mu.Unlock()
					failures = errors.Join(failures, err)
					h.results.add("replace each member", who.name, figures{{"longest wait, ms", d.longest.Seconds() * 1e3}})
				})
			}
		}
		groups.Wait()
		stop()
		if err := <-ticked; !errors.Is(err, context.Canceled) {
			return err
		}
		return failures
	})
}

// sendTicks sends a record to each partition in turn until ctx ends. A value has its number and the time.
func sendTicks(ctx context.Context, w *workload) error {
	client, err := w.connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{Partitioner: producer.RoundRobin()})
	for number := uint64(0); err == nil; number++ {
		time.Sleep(5 * time.Millisecond)
		value := binary.BigEndian.AppendUint64(nil, number)
		value = binary.BigEndian.AppendUint64(value, uint64(time.Now().UnixNano()))
		_, err = p.Send(ctx, ottla.Record{Topic: w.topic, Value: value})
	}
	return err
}

// replaceAll stops each member, starts another after a pause, and goes on once that one is at work.
func (d *deployment) replaceAll(ctx context.Context, count int, pause time.Duration) (err error) {
	members := make([]*member, count)
	for i := range members {
		members[i] = d.start(ctx)
	}
	defer func() {
		for _, m := range members {
			err = errors.Join(err, m.stop())
		}
	}()
	for _, m := range members {
		<-m.working.Done()
	}
	d.mu.Lock()
	d.since = time.Now()
	d.mu.Unlock()
	for i := range members {
		time.Sleep(pause)
		if err := members[i].stop(); err != nil {
			return err
		}
		time.Sleep(pause)
		members[i] = d.start(ctx)
		<-members[i].working.Done()
	}
	return d.awaitEarlierRecords(ctx)
}

// awaitEarlierRecords waits until no record is missing below the latest one that has been handled.
func (d *deployment) awaitEarlierRecords(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var latest uint64
	for number := range d.handled {
		latest = max(latest, number)
	}
	for number := range latest {
		for !d.handled[number] {
			if ctx.Err() != nil {
				return fmt.Errorf("record %d was never handled: %w", number, ctx.Err())
			}
			d.mu.Unlock()
			time.Sleep(10 * time.Millisecond)
			d.mu.Lock()
		}
	}
	return ctx.Err()
}

type member struct {
	working context.Context // It ends at the member's first record, or at its failure.
	stop    func() error
}

func (d *deployment) start(ctx context.Context) *member {
	running, stop := context.WithCancel(ctx)
	working, began := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		defer began()
		ended <- d.run(running, &d.w, func(value []byte) {
			began()
			d.handle(value)
		})
	}()
	return &member{working, sync.OnceValue(func() error {
		stop()
		return <-ended
	})}
}

func (d *deployment) handle(value []byte) {
	number, sent := binary.BigEndian.Uint64(value), time.Unix(0, int64(binary.BigEndian.Uint64(value[8:])))
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.handled[number] && !d.since.IsZero() && sent.After(d.since) {
		d.longest = max(d.longest, time.Since(sent))
	}
	d.handled[number] = true
}

func ottlaMember(ctx context.Context, w *workload, handle func([]byte)) error {
	return withOttlaConsumer(context.WithoutCancel(ctx), w, func(c *consumer.Consumer) error {
		return c.Run(ctx, func(_ context.Context, m consumer.Message) error {
			handle(m.Value)
			return nil
		})
	})
}

func franzMember(ctx context.Context, w *workload, handle func([]byte)) error {
	client, err := newFranz(w, kgo.ConsumerGroup(w.group), kgo.ConsumeTopics(w.topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) { handle(r.Value) })
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
	}
}
