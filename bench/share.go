package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/share"
)

func init() {
	register("share", "what a small record costs a member of a share group", benchShare)
}

// benchShare has each client accept a backlog, with its defaults. Joining the group and leaving it are in the measure.
func benchShare(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	h := &heat{race: "share", cluster: c, workload: newWorkload(c.addrs, e.size(3_000_000, 2000)), results: results{}}
	h.values = [][]byte{letters(costValueSize)}
	h.field = []contender{
		{name: ottlaName, consume: shareWithOttla(1)},
		{name: ottlaName + ", 16 handlers", consume: shareWithOttla(16)},
		{name: franzName, consume: shareWithFranz},
	}
	h.field = slices.DeleteFunc(h.field, func(who contender) bool { return !e.wantsClient(who.name) })
	rounds := e.size(e.rounds, 1)
	if err := h.run(ctx, race{round: (*heat).read}, rounds, !e.quick); err != nil {
		return err
	}
	e.printf("On %s, %d records. Medians of %d rounds, with half their range.\n", c.name, h.count, rounds)
	h.results.print(e)
	return nil
}

func shareWithOttla(concurrency int) func(context.Context, *workload, *tally) error {
	return func(ctx context.Context, w *workload, seen *tally) error {
		client, err := ottla.Connect(ctx, ottla.Config{Brokers: w.addrs})
		if err != nil {
			return err
		}
		defer client.Close()
		c, err := share.New(client, share.Config{Group: w.group, Topics: []string{w.topic}, Start: consumer.Earliest(), Concurrency: concurrency})
		if err != nil {
			return err
		}
		running, stop := context.WithCancel(ctx)
		defer stop()
		shared := newSharedTally(0)
		err = c.Run(running, func(_ context.Context, m consumer.Message) error {
			if shared.add(m.Key, m.Value) == w.count {
				stop()
			}
			return nil
		})
		shared.report(seen)
		return errors.Join(err, c.Close(ctx))
	}
}

func shareWithFranz(ctx context.Context, w *workload, seen *tally) error {
	named := *w
	named.topic = w.group // The next call takes the group's name from there.
	if err := startShareGroupAtEarliest(ctx, &named); err != nil {
		return fmt.Errorf("configure the group: %w", err)
	}
	client, err := newFranz(w, kgo.ShareGroup(w.group), kgo.ConsumeTopics(w.topic))
	if err != nil {
		return err
	}
	defer client.Close()
	return errors.Join(acceptUntil(ctx, client, seen, w.count), client.FlushAcks(ctx))
}
