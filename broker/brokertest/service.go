package brokertest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// RunService runs the service under test on another goroutine, until stop is called
// or the test ends. Either ends its context and waits for it.
//
// If it returns before that, the test fails with its error, and the cluster's waits end at
// once. An error that it returns at the stop fails the test too, unless it is the context's.
func (c *Cluster) RunService(service func(context.Context) error) (stop func()) {
	// The test's context ends before any cleanup closes what the service uses.
	ctx, cancel := context.WithCancel(c.t.Context())
	done := make(chan struct{})
	var stopErr error
	go func() {
		defer close(done)
		err := service(ctx)
		if ctx.Err() == nil {
			c.noteServiceEnded(err)
		} else if !errors.Is(err, context.Canceled) {
			stopErr = err
		}
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case <-done:
			if stopErr != nil {
				c.t.Errorf("brokertest: the service failed as it stopped: %v", stopErr)
			}
		case <-time.After(c.patience):
			c.t.Errorf("brokertest: the service still runs %v after its context ended", c.patience)
		}
	})
	c.t.Cleanup(stop)
	return stop
}

func (c *Cluster) noteServiceEnded(err error) {
	ended := errors.New("the service ended by itself, with no error")
	if err != nil {
		ended = fmt.Errorf("the service ended by itself: %w", err)
	}
	c.t.Errorf("brokertest: %v", ended)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serviceEnded = ended
}

func (c *Cluster) endedService() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.serviceEnded
}
