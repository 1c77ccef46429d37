package consumer_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/distant"
	"github.com/ottla/ottla/protocol"
)

func TestOnePartitionThatIsBehindGetsTheWholeFetch(t *testing.T) {
	simulate(t, 3, func(s sim) {
		s.backlog(1, 40, 250<<10)
		var fetches atomic.Int64
		s.editFetches(func(p *kmsg.FetchResponseTopicPartition) {
			if len(p.RecordBatches) > 0 {
				fetches.Add(1)
			}
		})
		s.expect(s.reader(consumer.Config{}), span(0, 40)...)
		if fetches.Load() > 3 {
			s.Errorf("10 MB took %d fetches", fetches.Load())
		}
	})
}

const roundTrip = 20 * time.Millisecond

// farAway returns the simulation as a client sees it that is a round trip from the broker.
func (s sim) farAway() sim {
	cfg := s.cluster.ClientConfig()
	cfg.Dial = distant.Dial(cfg.Dial, roundTrip)
	return sim{newRig(s.T, cfg), s.cluster}
}

func TestABacklogOnADistantNodeIsReadInOrderWithTwoFetchesAtATime(t *testing.T) {
	const partitions, each = 6, 40
	for name, fault := range map[string]func(*brokertest.Call){
		"undisturbed":           func(*brokertest.Call) {},
		"when one is dropped":   (*brokertest.Call).Drop,
		"when one is refused":   func(call *brokertest.Call) { call.Fail(protocol.ErrNotLeaderOrFollower) },
		"when one is throttled": func(call *brokertest.Call) { call.Reply(&kmsg.FetchResponse{ThrottleMillis: 100}) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, partitions, func(s sim) {
				s.backlog(partitions, each, 100<<10)
				var seconds atomic.Int64
				on(s.cluster, func(call *brokertest.Call, req *kmsg.FetchRequest) {
					if req.SessionEpoch < 0 && seconds.Add(1) == 2 {
						fault(call)
					}
				})
				next := make([]int64, partitions)
				c := s.farAway().reader(consumer.Config{Fetch: consumer.FetchConfig{BufferBytes: 8 << 20}})
				for left := partitions * each; left > 0; {
					batch, err := c.Poll(s.ctx)
					s.must(err)
					for m := range batch.All() {
						if m.Offset != next[m.Partition] {
							s.Fatalf("partition %d gave offset %d, want %d", m.Partition, m.Offset, next[m.Partition])
						}
						next[m.Partition]++
						left--
					}
				}
				during := seconds.Load()
				s.pass(5 * time.Second)
				if during < 3 || seconds.Load() != during {
					s.Errorf("there were %d second fetches with a backlog, and %d more without", during, seconds.Load()-during)
				}
			})
		})
	}
}

// A member reads its topics, finds its coordinator, connects, joins twice, reads metadata, syncs, and loads its commits. Then it lists offsets and fetches.
func TestConnectionsAreOpenBeforeAMemberNeedsThem(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.write(tp(orders, 0), keyed("a")...)
		c := s.farAway().member(consumer.Config{})
		began := time.Now()
		s.expect(c, 0)
		if trips := time.Since(began) / roundTrip; trips > 10 {
			s.Errorf("the first record took %d round trips", trips)
		}
	})
}

func TestANewPartitionDoesNotWaitForAParkedFetch(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.write(tp(orders, 1), keyed("a")...)
		c := s.consumer(consumer.Config{Partitions: byHand{tp(orders, 0): {}}, Fetch: consumer.FetchConfig{MaxWait: 4 * time.Second}})
		_ = s.pollFor(c, 10*time.Second)
		s.must(c.Assign(byHand{tp(orders, 0): {}, tp(orders, 1): {}}))
		began := time.Now()
		if s.expect(c, 0); time.Since(began) > 100*time.Millisecond {
			s.Errorf("its first record took %v", time.Since(began))
		}
		s.write(tp(orders, 0), keyed("a")...)
		s.expect(c, 0)
	})
}

// Idle partitions are left out of the consumer's own work, and must not be forgotten with the session.
func TestIdlePartitionsAreStillReadWhateverHappensToTheirSession(t *testing.T) {
	const partitions = 6
	simulate(t, partitions, func(s sim) {
		c := s.reader(consumer.Config{})
		var handled tally
		s.run(c, handled.handle)
		once := func(fault func(*brokertest.Call)) func() {
			return func() {
				var done atomic.Bool
				on(s.cluster, func(call *brokertest.Call, _ *kmsg.FetchRequest) {
					if !done.Swap(true) {
						fault(call)
					}
				})
			}
		}
		for round, event := range []func(){
			func() {},
			once((*brokertest.Call).Drop),
			once(func(call *brokertest.Call) {
				call.Reply(&kmsg.FetchResponse{ErrorCode: int16(protocol.ErrFetchSessionIDNotFound)})
			}),
			func() { s.must(c.Pause(tp(orders, 0))); s.pass(time.Second); s.must(c.Resume(tp(orders, 0))) },
			s.cluster.Restart,
		} {
			s.pass(3 * time.Second)
			event()
			s.pass(3 * time.Second)
			s.fill(orders, partitions, 1, 0)
			if s.pass(time.Second); handled.len() != partitions*(round+1) || c.Status().Lag != 0 || !c.Status().Ready {
				s.Fatalf("after event %d, %d records have been handled, and the status is %+v", round, handled.len(), c.Status())
			}
		}
	})
}
