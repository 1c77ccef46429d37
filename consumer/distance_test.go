package consumer_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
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
