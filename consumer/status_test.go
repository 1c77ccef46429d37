package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/ottla/ottla/consumer"
)

// The Reset hook runs at just that moment: the records are taken, and not yet given out.
func TestRecordsOnTheirWayToTheUserCountAsLag(t *testing.T) {
	readers := map[string]func(sim, *consumer.Consumer){
		"Poll": func(s sim, c *consumer.Consumer) { s.expect(c, 0, 1, 2) },
		"Run": func(s sim, c *consumer.Consumer) {
			s.run(c, new(tally).handle)
			s.pass(time.Second)
		},
	}
	for name, read := range readers {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s sim) {
				s.fill(orders, 1, 3, 0)
				var c *consumer.Consumer
				lags := make(chan int64, 1)
				c = s.reader(consumer.Config{Hooks: consumer.Hooks{Reset: func(context.Context, consumer.Reset) error {
					lags <- c.Status().Lag
					return nil
				}}})
				s.expect(c, 0, 1, 2)
				s.must(c.Seek(tp(orders, 0), consumer.AtOffset(100)))
				s.pass(10 * time.Second)
				read(s, c)
				expectEqual(s.rig, "the lag before and after", []int64{<-lags, c.Status().Lag}, 3, 0)
			})
		})
	}
}
