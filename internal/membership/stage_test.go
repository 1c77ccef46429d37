package membership_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/group"
)

const orders = "orders"

// A stage is a crew on an in-memory broker, with a clock that costs nothing.
type stage struct {
	*crew
	cluster *brokertest.Cluster
}

func inBubble(t *testing.T, partitions int, test func(*testing.T, *stage)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{orders: partitions}})
		test(t, &stage{newCrew(t, cluster.ClientConfig(), "billing"), cluster})
	})
}

func inBubblesForBothProtocols(t *testing.T, partitions int, test func(*testing.T, *stage, group.Config)) {
	for name, protocol := range map[string]group.Protocol{"classic": group.Classic, "kip848": group.Consumer} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, partitions, func(t *testing.T, s *stage) { test(t, s, group.Config{Protocol: protocol}) })
		})
	}
}

// on runs hook for one client's requests of the given kinds, or of all kinds.
func (s *stage) on(client string, hook func(*brokertest.Call), kinds ...kmsg.Key) (remove func()) {
	return s.cluster.Intercept(func(call *brokertest.Call) {
		if call.ClientID == client && (len(kinds) == 0 || slices.Contains(kinds, kmsg.Key(call.Request.Key()))) {
			hook(call)
		}
	})
}

// once is on for the next such request only. The channel closes when it comes.
func (s *stage) once(client string, hook func(*brokertest.Call), kinds ...kmsg.Key) <-chan struct{} {
	token, came := make(chan struct{}, 1), make(chan struct{})
	token <- struct{}{}
	s.on(client, func(call *brokertest.Call) {
		select {
		case <-token:
			close(came)
			hook(call)
		default:
		}
	}, kinds...)
	return came
}

// record returns a function that lists the client's requests from now on.
func (s *stage) record(client string, kinds ...kmsg.Key) func() []kmsg.Request {
	var mu sync.Mutex
	var requests []kmsg.Request
	s.on(client, func(call *brokertest.Call) {
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, call.Request)
	}, kinds...)
	return func() []kmsg.Request {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(requests)
	}
}

// swallow is a network on which a request is never seen again.
func swallow(call *brokertest.Call) {
	<-call.Context().Done()
	call.Drop()
}

func inBackground(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return result
}
