package consumer_test

// These tests script orders of events that are rare by themselves.

import (
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
)

func TestClosingTheClientEndsAConsumersCloseThatIsTryingToLeave(t *testing.T) {
	for range 8 { // The client stops the consumer and its member in either order.
		simulate(t, 1, func(s sim) {
			s.fill(orders, 1, 1, 0)
			c := s.member(consumer.Config{})
			s.expect(c, 0)
			s.cluster.SilenceRequests("LeaveGroup", 1)
			closing := s.start(c.Close)
			s.pass(100 * time.Millisecond)
			began := time.Now()
			s.must(s.client.Close())
			s.expectMatches(closing.wait(), ottla.ErrClosed)
			if took := time.Since(began); took > 0 {
				s.Errorf("closing took %v", took)
			}
		})
	}
}
