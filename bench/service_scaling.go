package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/producer"
)

// raceForRoom has a small and a large crowd send the same records through a buffer that holds few of them.
func raceForRoom(ctx context.Context, e *env, h *heat) error {
	h.count, h.values = e.size(40_000, 400), [][]byte{letters(20_000)}
	h.field = nil
	for _, crowd := range []int{200, e.size(20_000, 400)} {
		h.field = append(h.field, contender{
			name:    fmt.Sprintf("%s, %d goroutines", ottlaName, crowd),
			produce: func(ctx context.Context, w *workload) error { return sendThroughSmallBuffer(ctx, w, crowd) },
		})
	}
	return h.repeat(ctx, e, func(h *heat, ctx context.Context) error {
		return h.inNewTopic(ctx, &h.workload, func() error { return h.writeAll(ctx, &h.workload) })
	})
}

func sendThroughSmallBuffer(ctx context.Context, w *workload, crowd int) error {
	client, err := w.connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{BufferBytes: 2 << 20})
	if err != nil {
		return err
	}
	var senders sync.WaitGroup
	errs := make([]error, crowd)
	for member := range crowd {
		senders.Go(func() {
			for i := member; i < w.count && errs[member] == nil; i += crowd {
				_, errs[member] = p.Send(ctx, ottla.Record{Topic: w.topic, Key: w.key(i), Value: w.value(i)})
			}
		})
	}
	senders.Wait()
	return errors.Join(errors.Join(errs...), p.Close(ctx))
}

// raceAmongIdle passes one record at a time to a consumer of few or of many partitions.
// The rounds share a topic, since a large one is slow to make.
func raceAmongIdle(ctx context.Context, e *env, h *heat) error {
	count := e.size(200, 10)
	oneByOne := func(p *pipeline) (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = p.pass(1, 0)
		}
		return err
	}
	for _, partitions := range []int{e.size(200, 2), e.size(20_000, 20)} {
		h.partitions = partitions
		for _, who := range h.field {
			if err := h.measurePipeline(ctx, fmt.Sprintf("%d partitions", partitions), who, e.size(e.rounds, 1), count, oneByOne); err != nil {
				return err
			}
		}
	}
	return nil
}
