package brokertest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
)

// Cluster's own methods look at the cluster from inside, so no fault or hook
// gets in their way, and they count as a hit for none.

// ownClientID marks the requests of Cluster's own methods.
const ownClientID = "brokertest"

func (c Config) patience() time.Duration {
	switch {
	case c.Patience > 0:
		return c.Patience
	case c.InMemory:
		return 2 * time.Minute
	}
	return 30 * time.Second
}

// hopeless marks an error that no waiting will cure.
type hopeless struct{ error }

// until calls look until it returns nil. Any other result says what it saw.
func (c *Cluster) until(look func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), c.patience)
	defer cancel()
	var saw error
	for began := time.Now(); ctx.Err() == nil || saw == nil; {
		err := look(ctx)
		if c.broker.Addrs() == nil && err != nil {
			err = errors.New("the cluster is stopped")
		}
		if _, final := errors.AsType[hopeless](err); final || err == nil {
			return err
		}
		if ended := c.endedService(); ended != nil {
			return fmt.Errorf("%w; meanwhile, %w", ended, err)
		}
		if ctx.Err() == nil || saw == nil { // a look that was cut short saw nothing
			saw = err
		}
		time.Sleep(min(200*time.Microsecond+time.Since(began)/4, 250*time.Millisecond))
	}
	return fmt.Errorf("after %v, %w", c.patience, saw)
}

// must is until for a call that the test cannot go on without.
func (c *Cluster) must(call string, look func(context.Context) error) {
	c.t.Helper()
	if err := c.until(look); err != nil {
		c.t.Fatalf("brokertest: %s: %v", call, err)
	}
}

// should is until for a call that any goroutine may make.
func (c *Cluster) should(call string, look func(context.Context) error) {
	c.t.Helper()
	if err := c.until(look); err != nil {
		c.t.Errorf("brokertest: %s: %v", call, err)
	}
}

func ask[R kmsg.Response](ctx context.Context, c *Cluster, node int32, req kmsg.Request) (R, error) {
	resp, ok := c.running().Ask(ctx, c.slotOf(node), req).(R)
	if !ok {
		return resp, fmt.Errorf("node %d is not running", node)
	}
	return resp, nil
}

// slotOf allows for a lone node, which can be given any id.
func (c *Cluster) slotOf(node int32) int { return min(int(node), len(c.ports)-1) }

// liveNode returns a node that is in touch with the cluster.
func (c *Cluster) liveNode() (int32, error) {
	node := c.Controller()
	if node < 0 {
		return node, errors.New("no node is live")
	}
	return node, nil
}

// partitions returns those of a topic, in order.
func (c *Cluster) partitions(topic string) (all []metadata.Partition, err error) {
	for {
		p, ok := c.running().Partition(topic, int32(len(all)))
		if !ok {
			break
		}
		all = append(all, p)
	}
	if all == nil {
		err = fmt.Errorf("no live node knows of the topic %q", topic)
	}
	return all, err
}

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
