package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"sync"
	"time"
)

// settling is how many records go through a pipeline before it is measured, so that every connection is open.
const settling = 200

// A pipeline is a producer and a member of a group, in one process.
type pipeline struct {
	sender
	w       *workload
	sent    int
	arrived chan time.Time
}

// withPipeline calls use once the first records have gone through. It must send the rest of the workload.
func (who contender) withPipeline(ctx context.Context, w *workload, use func(*pipeline) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	s, err := who.dial(ctx, w)
	if err != nil {
		return err
	}
	defer s.close()
	p := &pipeline{sender: s, w: w, arrived: make(chan time.Time, w.count)}
	seen, ended := tally{arrived: p.arrived}, make(chan error, 1)
	go func() {
		defer close(p.arrived)
		ended <- who.listen(ctx, w, &seen)
	}()
	err = p.pass(settling, 0)
	if err == nil {
		err = use(p)
	}
	if err != nil {
		cancel()
		return errors.Join(err, <-ended)
	}
	if err := <-ended; err != nil {
		return err
	}
	return w.check(seen)
}

// pass sends records at intervals, each from a goroutine of its own as a server would, and waits until all have been handled.
func (p *pipeline) pass(count int, interval time.Duration) error {
	var senders sync.WaitGroup
	errs := make([]error, count)
	began, first := time.Now(), p.sent
	p.sent += count
	for i := range count {
		time.Sleep(time.Until(began.Add(time.Duration(i) * interval)))
		senders.Go(func() { errs[i] = p.send(p.w.key(first+i), p.w.value(first+i)) })
	}
	senders.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for range count {
		if _, ok := <-p.arrived; !ok {
			return errors.New("the consumer has stopped")
		}
	}
	return nil
}

// measurePipeline notes what each of count records costs the process, in some rounds on one pipeline that has settled.
func (h *heat) measurePipeline(ctx context.Context, job string, who contender, rounds, count int, send func(*pipeline) error) (err error) {
	w := h.workload
	w.count, w.group = settling+rounds*count+1, h.cluster.newName()
	w.topic, err = h.cluster.topic(ctx, w.partitions)
	if err != nil {
		return err
	}
	pprof.Do(ctx, pprof.Labels("job", h.race+"/"+job+"/"+who.name), func(ctx context.Context) {
		err = who.withPipeline(ctx, &w, func(p *pipeline) error {
			for range rounds {
				spent, err := measure(func() error { return send(p) })
				if err != nil {
					return err
				}
				h.results.add(job, who.name, figures{
					{"CPU µs/record", spent.cpu.Seconds() * 1e6 / float64(count)},
					{"allocations/record", float64(spent.allocations) / float64(count)},
				})
			}
			return p.pass(1, 0) // The consumer stops at its last record, which must not be measured.
		})
	})
	if err != nil {
		return fmt.Errorf("%s: %w", who.name, err)
	}
	return nil
}

// raceSteady sends 1,000 records a second to 48 partitions, and handles them in a group.
func raceSteady(ctx context.Context, e *env, h *heat) error {
	count := e.size(1500, 50)
	h.partitions = 48
	return h.repeat(ctx, e, func(h *heat, ctx context.Context) error {
		for _, who := range h.field {
			err := h.measurePipeline(ctx, "send and handle", who, 1, count, func(p *pipeline) error { return p.pass(count, time.Millisecond) })
			if err != nil {
				return err
			}
		}
		return nil
	})
}
