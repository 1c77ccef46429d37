package brokertest

// Cluster's own methods look at the cluster from inside, so no fault or hook
// gets in their way, and they count as a hit for none.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
)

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
