package membership_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/protocol"
)

var chaosSeeds = flag.Uint64("chaos.seeds", 2, "how many random histories to try for each kind of group")

// flaky delays, refuses and drops group requests at random, before or after
// the coordinator has acted on them.
func flaky(seed uint64) func(*brokertest.Call) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(call *brokertest.Call) {
		if key := kmsg.Key(call.Request.Key()); key == kmsg.ApiVersions || key == kmsg.Metadata {
			return
		}
		mu.Lock()
		dice, delay := random.IntN(40), time.Duration(random.IntN(50))*time.Millisecond
		mu.Unlock()
		time.Sleep(delay)
		switch dice {
		case 0:
			call.Drop()
		case 1:
			call.Serve()
			call.Drop()
		case 2:
			call.Fail(protocol.ErrNotCoordinator)
		case 3:
			call.Fail(protocol.ErrCoordinatorLoadInProgress)
		}
	}
}

// cutOff holds a client's requests for a while, and then resets their connections.
func (s *stage) cutOff(client string, d time.Duration) {
	mended := make(chan struct{})
	defer close(mended)
	defer s.on(client, func(call *brokertest.Call) {
		<-mended
		call.Drop()
	})()
	time.Sleep(d)
}

func TestAGroupInChaosNeverSharesAPartitionAndSettlesAfterwards(t *testing.T) {
	configs := map[string]group.Config{
		"cooperative": {}, "eager": {Assignors: []group.Assignor{group.RoundRobin()}}, "kip848": {Protocol: group.Consumer},
	}
	for name, cfg := range configs {
		for seed := range *chaosSeeds {
			t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
				inBubble(t, 12, func(t *testing.T, s *stage) { runChaos(t, s, cfg, seed) })
			})
		}
	}
}

func runChaos(t *testing.T, s *stage, cfg group.Config, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 1))
	cfg.RebalanceTimeout = sessionTimeout + 5*time.Second // short enough to run out
	calm := s.cluster.Intercept(flaky(seed))
	hire := func(i int) *worker {
		if i%2 == 1 {
			return s.hire(fmt.Sprint(i), static(cfg, fmt.Sprint(i)), orders)
		}
		return s.hire(fmt.Sprint(i), cfg, orders)
	}
	workers := []*worker{hire(0), hire(1), hire(2), hire(3)}
	for range 30 {
		i := random.IntN(len(workers))
		switch w := workers[i]; random.IntN(10) {
		case 0:
			w.stop()
			if w.Close(t.Context()) != nil {
				time.Sleep(sessionTimeout) // for the instance id to come free
			}
			workers[i] = hire(i)
		case 1:
			w.cling()
		case 2:
			w.Subscribe(nil)
		case 3:
			w.Subscribe([]string{orders, "missing"})
		case 4:
			s.cutOff(w.name, time.Duration(random.IntN(70))*time.Second)
		case 5:
			// One connection dies in silence, and the others do not.
			mend := s.on(w.name, swallow, []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup}[random.IntN(2)])
			w.Subscribe([]string{orders, "absent"})
			time.Sleep(time.Duration(random.IntN(70)) * time.Second)
			mend()
		default:
			w.letGo()
			w.Subscribe([]string{orders})
		}
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
	}
	calm()
	for _, w := range workers {
		w.letGo()
		w.Subscribe([]string{orders})
	}
	time.Sleep(cfg.RebalanceTimeout)
	s.settle(12, workers...)
}
