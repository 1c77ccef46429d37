package consumer_test

// These tests script orders of events that are rare by themselves.

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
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

// A commit names its cluster, which a new client may not have heard from yet.
func TestACommitThatComesBeforeTheFirstMetadataKeepsItsTopicID(t *testing.T) {
	ways := map[string]consumer.Config{
		"classic": {Topics: []string{orders}},
		"kip848":  {Topics: []string{orders}, Membership: group.Config{Protocol: group.Consumer}},
		"by hand": {Partitions: byHand{tp(orders, 0): {}}},
	}
	for name, cfg := range ways {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s sim) {
				cfg.Group = billing
				var stale kmsg.OffsetCommitRequestTopicPartition
				on(s.cluster, func(_ *brokertest.Call, req *kmsg.OffsetCommitRequest) { stale = req.Topics[0].Partitions[0] })
				s.fill(orders, 1, 3, 0)
				first := s.consumer(cfg)
				s.must(first.Commit(s.ctx, s.expect(first, 0, 1, 2)))
				s.must(first.Close(s.ctx))
				s.recreate(orders)
				s.fill(orders, 1, 5, 0)
				s.do(&kmsg.OffsetCommitRequest{Version: 8, Group: billing, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
					Topic: orders, Partitions: []kmsg.OffsetCommitRequestTopicPartition{stale},
				}}})
				s.expectCommitted(billing, tp(orders, 0), 3)

				var dropped atomic.Bool
				on(s.cluster, func(call *brokertest.Call, _ *kmsg.MetadataRequest) {
					if call.ClientID == "late" && !dropped.Swap(true) {
						call.Drop()
					}
				})
				config := s.cluster.ClientConfig()
				config.ClientID, config.Logger = "late", slog.New(slog.DiscardHandler)
				client, err := ottla.New(config)
				s.must(err)
				defer client.Close()
				second, err := consumer.New(client, cfg)
				s.must(err)
				s.expect(second, 0, 1)
			})
		})
	}
}
