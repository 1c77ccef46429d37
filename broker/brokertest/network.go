package brokertest

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A cut here is silent, as a real one is: connections stay open, and requests
// and replies wait at the cut. When it ends they go on, even those whose sender
// has long given up. A node keeps its session with the cluster all along.

// aClient stands for any sender that is not a node.
const aClient int32 = -1

// sender returns the node that a client id belongs to, or aClient.
func sender(clientID string) int32 {
	if number, ok := strings.CutPrefix(clientID, "ottla-replica-"); ok {
		if node, err := strconv.ParseInt(number, 10, 32); err == nil {
			return int32(node)
		}
	}
	return aClient
}

// obstacle holds up the traffic of some connections.
type obstacle struct {
	*Fault
	affects func(from, to int32) bool // The first argument is who opened the connection.
	delay   time.Duration             // Each reply waits this long. At 0, everything waits until the fault ends.
}

// obstacleList is the obstacles that are in place.
type obstacleList struct {
	mu  sync.Mutex
	all []*obstacle // It is replaced, and never modified.
}

func (l *obstacleList) add(added *obstacle) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(slices.Clone(l.all), added)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.all = slices.DeleteFunc(slices.Clone(l.all), func(o *obstacle) bool { return o == added })
	}
}

// cross takes a request or a reply past each obstacle in its way, those too that appear while it waits.
func (l *obstacleList) cross(ctx context.Context, node int32, clientID string, reply bool) {
	from := sender(clientID)
	var passed []*obstacle
	for clientID != ownClientID && ctx.Err() == nil {
		l.mu.Lock()
		obstacles := l.all
		l.mu.Unlock()
		next := slices.IndexFunc(obstacles, func(o *obstacle) bool {
			return o.affects(from, node) && (reply || o.delay == 0) && !slices.Contains(passed, o)
		})
		if next < 0 {
			return
		}
		obstacles[next].hold(ctx)
		passed = append(passed, obstacles[next])
	}
}

func (o *obstacle) hold(ctx context.Context) {
	o.hit()
	var over <-chan time.Time
	if o.delay > 0 {
		over = time.After(o.delay)
	}
	select {
	case <-over:
	case <-o.ended:
	case <-ctx.Done():
	}
}
