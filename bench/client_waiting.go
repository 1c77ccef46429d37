package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const crowdSize = 64

// crowd has many goroutines share a producer, each waiting for its record before it sends the next.
func (h *heat) crowd(ctx context.Context) error {
	w := h.workload
	return h.inNewTopic(ctx, &w, func() error {
		for _, who := range h.field {
			if who.dial == nil {
				continue
			}
			if err := h.fill(ctx, "send", who, &w, who.sendFromCrowd); err != nil {
				return err
			}
		}
		return nil
	})
}

func (who contender) sendFromCrowd(ctx context.Context, w *workload) error {
	s, err := who.dial(ctx, w)
	if err != nil {
		return err
	}
	defer s.close()
	var crowd sync.WaitGroup
	errs := make([]error, crowdSize)
	for member := range crowdSize {
		crowd.Go(func() {
			for i := member; i < w.count && errs[member] == nil; i += crowdSize {
				errs[member] = s.send(w.key(i), w.value(i))
			}
		})
	}
	crowd.Wait()
	return errors.Join(errs...)
}

// latency times one record after another from just before its send to the start of its handler.
func (h *heat) latency(ctx context.Context) error {
	for _, who := range h.field {
		var took []time.Duration
		var err error
		switch w := h.workload; {
		case who.name == floorName:
			took, err = timeEchoes(&w)
		case who.dial == nil:
			continue
		default:
			w.group = h.cluster.newName()
			err = h.inNewTopic(ctx, &w, func() (err error) {
				took, err = who.timeDeliveries(ctx, &w)
				return err
			})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", who.name, err)
		}
		took = slices.Sorted(slices.Values(took[len(took)/10:])) // the first ones include connecting and joining
		h.results.add("send to handler", who.name, figures{
			{"p50 µs", took[len(took)/2].Seconds() * 1e6},
			{"p99 µs", took[len(took)*99/100].Seconds() * 1e6},
		})
	}
	return nil
}

func (who contender) timeDeliveries(ctx context.Context, w *workload) (took []time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	s, err := who.dial(ctx, w)
	if err != nil {
		return nil, err
	}
	defer s.close()
	arrived, ended := make(chan time.Time, w.count), make(chan error, 1)
	seen := tally{arrived: arrived}
	go func() {
		defer close(arrived)
		ended <- who.listen(ctx, w, &seen)
	}()
	for i := range w.count {
		began := time.Now()
		if err := s.send(w.key(i), w.value(i)); err != nil {
			cancel()
			return nil, errors.Join(err, <-ended)
		}
		at, ok := <-arrived
		if !ok {
			break
		}
		took = append(took, at.Sub(began))
	}
	if err := <-ended; err != nil {
		return nil, err
	}
	return took, w.check(seen)
}

// timeEchoes is the floor of latency: a record's bytes go to a loopback socket and back.
func timeEchoes(w *workload) (took []time.Duration, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	go func() {
		if far, err := listener.Accept(); err == nil {
			defer far.Close()
			_, _ = io.Copy(struct{ io.Writer }{far}, struct{ io.Reader }{far}) // not spliced; an error shows at the near end
		}
	}()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return nil, err
	}
	defer near.Close()
	message := slices.Concat(w.key(0), w.value(0))
	for range w.count {
		began := time.Now()
		if _, err := near.Write(message); err != nil {
			return nil, err
		}
		if _, err := io.ReadFull(near, message); err != nil {
			return nil, err
		}
		took = append(took, time.Since(began))
	}
	return took, nil
}
