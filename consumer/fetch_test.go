package consumer_test

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestABatchCutShortIsFetchedAgain(t *testing.T) {
	simulate(t, 1, func(s sim) {
		c := s.reader(consumer.Config{})
		var cut atomic.Int64
		s.editFetches(func(p *kmsg.FetchResponseTopicPartition) {
			if n := int(cut.Load()); len(p.RecordBatches) > 0 && n > 0 {
				cut.Store(0)
				p.RecordBatches = p.RecordBatches[:max(len(p.RecordBatches)-n, 0)]
			}
		})
		// The first batch of a round may come with the second, or the cut one alone.
		for round := range int64(100) {
			s.write(tp(orders, 0), numbered(1, 0)...)
			cut.Store(round + 1)
			s.write(tp(orders, 0), numbered(3, 2)...)
			messages, _ := s.read(c, 4)
			expectEqual(s.rig, "offsets", offsetsOf(messages), span(4*round, 4*round+4)...)
			if got := string(messages[3].Value); got != "2" {
				s.Fatalf("the last record has the value %q", got)
			}
		}
	})
}

func TestABatchThatNeverComesWholeIsReported(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 1, 0)
		s.editFetches(func(p *kmsg.FetchResponseTopicPartition) {
			binary.BigEndian.PutUint32(p.RecordBatches[8:], 500_000_000)
		})
		c := s.reader(consumer.Config{})
		s.expectMentions(s.pollFor(c, 10*time.Second), `"orders" partition 0 offset 0`, "500000012")
		s.expectLogged("cannot read", "500000012")
		if c.Status().Ready {
			s.Error("the consumer is ready")
		}
	})
}

func TestACorruptBatchStopsOnlyItsPartitionUntilASeek(t *testing.T) {
	simulate(t, 2, func(s sim) {
		for range 3 {
			s.write(tp(orders, 0), numbered(2, 0)...)
		}
		s.editFetches(func(p *kmsg.FetchResponseTopicPartition) {
			for batch, rest, _ := wire.NextBatch(p.RecordBatches); batch != nil; batch, rest, _ = wire.NextBatch(rest) {
				if p.Partition == 0 && batch.Header().BaseOffset == 2 {
					batch[len(batch)-1] ^= 1
				}
			}
		})
		expectCorrupt := func(err error) {
			s.Helper()
			at, ok := errors.AsType[*consumer.Error](err)
			if !ok || !errors.Is(err, protocol.ErrCorruptMessage) || at.TopicPartition != tp(orders, 0) || at.Offset != 2 {
				s.Fatalf("got %v, want a corrupt batch at offset 2", err)
			}
		}
		expectCorrupt(s.member(consumer.Config{}).Run(s.ctx, new(tally).handle))
		s.expectCommitted(billing, tp(orders, 0), 2)

		c := s.reader(consumer.Config{})
		s.expect(c, 0, 1)
		expectCorrupt(s.pollFor(c, time.Second))
		s.write(tp(orders, 1), numbered(1, 0)...)
		s.pass(time.Second)
		expectCorrupt(s.pollFor(c, time.Second))
		s.expect(c, 0)
		s.must(c.Seek(tp(orders, 0), consumer.AtOffset(4)))
		s.expect(c, 4, 5)
	})
}

func TestNullAndEmptyRecordsFieldsAreBothAccepted(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.editFetches(func(p *kmsg.FetchResponseTopicPartition) {
			if len(p.RecordBatches) == 0 {
				p.RecordBatches = [][]byte{nil, {}}[p.Partition]
			}
		})
		c := s.reader(consumer.Config{})
		if err := s.pollFor(c, 10*time.Second); !errors.Is(err, context.DeadlineExceeded) || !c.Status().Ready {
			s.Fatalf("Poll: %v; Status: %v", err, c.Status().Reason)
		}
		s.fill(orders, 2, 1, 0)
		s.expect(c, 0, 0)
	})
}

func TestFatalErrorsComeOutOfPollAndRun(t *testing.T) {
	cases := map[kmsg.Key]protocol.Error{
		kmsg.Metadata:    protocol.ErrTopicAuthorizationFailed,
		kmsg.Fetch:       protocol.ErrTopicAuthorizationFailed,
		kmsg.ListOffsets: protocol.ErrTopicAuthorizationFailed,
		kmsg.OffsetFetch: protocol.ErrGroupAuthorizationFailed,
		kmsg.JoinGroup:   protocol.ErrGroupAuthorizationFailed,
	}
	for key, code := range cases {
		t.Run(key.Name(), func(t *testing.T) {
			simulate(t, 1, func(s sim) {
				s.failAll(key, code)
				began := time.Now()
				runErr := s.member(consumer.Config{}).Run(s.ctx, new(tally).handle)
				pollErr := s.pollFor(s.member(consumer.Config{}), time.Minute)
				if !errors.Is(runErr, code) || !errors.Is(pollErr, code) || time.Since(began) > time.Second {
					s.Errorf("after %v, Run: %v; Poll: %v", time.Since(began), runErr, pollErr)
				}
				if key != kmsg.JoinGroup {
					s.expectMentions(pollErr, orders)
				}
			})
		})
	}
}

func TestPollsDeadlineWrapsTheLastRealCause(t *testing.T) {
	cases := map[kmsg.Key]protocol.Error{
		kmsg.Metadata:        protocol.ErrUnknownTopicOrPartition,
		kmsg.FindCoordinator: protocol.ErrCoordinatorNotAvailable,
		kmsg.OffsetFetch:     protocol.ErrCoordinatorLoadInProgress,
		kmsg.ListOffsets:     protocol.ErrOffsetNotAvailable,
		kmsg.Fetch:           protocol.ErrNotLeaderOrFollower,
	}
	for key, code := range cases {
		t.Run(key.Name(), func(t *testing.T) {
			simulate(t, 1, func(s sim) {
				heal := s.failAll(key, code)
				c := s.member(consumer.Config{})
				if err := s.pollFor(c, 8*time.Second); !errors.Is(err, code) || !errors.Is(err, context.DeadlineExceeded) {
					s.Errorf("Poll: %v", err)
				}
				if status := c.Status(); status.Ready || !errors.Is(status.Reason, code) {
					s.Errorf("the reason for not being ready is %v", status.Reason)
				}
				heal()
				s.fill(orders, 1, 1, 0)
				s.expect(c, 0)
			})
		})
	}
}

func TestAMissingTopicIsNoticedSoonAfterItAppears(t *testing.T) {
	simulate(t, 1, func(s sim) {
		writer := sim{newRig(s.T, s.cluster.ClientConfig()), s.cluster}
		writer.fill(orders, 1, 1, 0)
		appear := s.failAll(kmsg.Metadata, protocol.ErrUnknownTopicOrPartition)
		var handled tally
		s.run(s.reader(consumer.Config{}), handled.handle)
		s.pass(time.Minute)
		s.expectLogged("waiting for a topic", orders)
		appear()
		if s.pass(10 * time.Second); handled.len() != 1 {
			s.Error("the topic has not been read")
		}
	})
}

func TestEveryPartitionResumesAfterTheClusterRestarts(t *testing.T) {
	simulate(t, 4, func(s sim) {
		var grouped, alone tally
		members := []*background{
			s.run(s.member(consumer.Config{Concurrency: 4}), grouped.handle),
			s.run(s.member(consumer.Config{}), grouped.handle),
			s.run(s.reader(consumer.Config{}), alone.handle),
		}
		s.fill(orders, 4, 10, 0)
		s.pass(time.Second)

		s.cluster.Stop()
		s.pass(5 * time.Second)
		for key, code := range map[kmsg.Key]protocol.Error{
			kmsg.Metadata: protocol.ErrUnknownTopicOrPartition, kmsg.Fetch: protocol.ErrNotLeaderOrFollower,
			kmsg.Heartbeat: protocol.ErrCoordinatorLoadInProgress, kmsg.OffsetCommit: protocol.ErrNotCoordinator,
		} {
			time.AfterFunc(15*time.Second, s.failAll(key, code))
		}
		s.cluster.Restart()
		s.pass(20 * time.Second)

		s.fill(orders, 4, 10, 0)
		s.awaitCount(&grouped, 80)
		s.awaitCount(&alone, 80)
		for _, member := range members {
			s.must(member.stop())
		}
		s.expectOnceInKeyOrder(&grouped, 4, 20)
		s.expectOnceInKeyOrder(&alone, 4, 20)
	})
}

func TestAForgottenFetchSessionIsOpenedAgain(t *testing.T) {
	simulate(t, 1, func(s sim) {
		var sent diary
		var sessions int32
		on(s.cluster, func(call *brokertest.Call, req *kmsg.FetchRequest) {
			sent.add("%d/%d lists %d", req.SessionID, req.SessionEpoch, len(req.Topics))
			resp := kmsg.NewPtrFetchResponse()
			switch req.SessionEpoch {
			case 0:
				sessions++
				req.SessionID, req.SessionEpoch = 0, -1
				resp = call.Serve().(*kmsg.FetchResponse)
			case 1:
				time.Sleep(time.Second) // nothing has changed
			default:
				resp.ErrorCode = int16(protocol.ErrFetchSessionIDNotFound)
			}
			resp.SessionID = sessions
			call.Reply(resp)
		})
		c := s.reader(consumer.Config{})
		_ = s.pollFor(c, 500*time.Millisecond)
		s.fill(orders, 1, 1, 0)
		s.expect(c, 0)
		s.pass(time.Millisecond)
		expectEqual(s.rig, "requests", sent.all(), "0/0 lists 1", "1/1 lists 0", "1/2 lists 0", "0/0 lists 1", "2/1 lists 1")
	})
}

func TestFetchesGoToThePreferredReplicaUntilItFails(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 2, 0)
		var hosts, racks diary
		r := newRig(s.T, spread(s.cluster, 2, func(host string) { hosts.add("%s", host) }))
		on(s.cluster, func(call *brokertest.Call, req *kmsg.FetchRequest) {
			racks.add("%s", req.Rack)
			switch len(racks.all()) {
			case 1:
				p := &call.Serve().(*kmsg.FetchResponse).Topics[0].Partitions[0]
				p.PreferredReadReplica, p.RecordBatches = 1, nil
			case 3:
				call.Fail(protocol.ErrOffsetOutOfRange) // the follower is behind
			}
		})
		c := r.consumer(consumer.Config{Topics: []string{orders}, Rack: "b"})
		r.expect(c, 0, 1)
		if !slices.Contains(hosts.all(), "node-1") || racks.all()[0] != "b" {
			s.Fatalf("dialled %v for the racks %v", hosts.all(), racks.all())
		}
		s.fill(orders, 1, 1, 0)
		r.expect(c, 2) // and not 0: only the leader can say that a position is out of range
	})
}

// elect makes the partition look as if it had a new leader, whose log agrees with the old one's up to an offset.
func (s sim) elect(agreeUpTo int64) {
	const epoch = 7
	on(s.cluster, func(call *brokertest.Call, _ *kmsg.MetadataRequest) {
		for _, topic := range call.Serve().(*kmsg.MetadataResponse).Topics {
			topic.Partitions[0].LeaderEpoch = epoch
		}
	})
	s.cluster.Intercept(func(call *brokertest.Call) {
		switch req := call.Request.(type) {
		case *kmsg.FetchRequest:
			if p := &req.Topics[0].Partitions[0]; p.CurrentLeaderEpoch == epoch {
				p.CurrentLeaderEpoch = -1
			} else {
				call.Fail(protocol.ErrFencedLeaderEpoch)
			}
		case *kmsg.ListOffsetsRequest:
			req.Topics[0].Partitions[0].CurrentLeaderEpoch = -1
		case *kmsg.OffsetForLeaderEpochRequest:
			call.Reply(&kmsg.OffsetForLeaderEpochResponse{Topics: []kmsg.OffsetForLeaderEpochResponseTopic{{
				Topic: orders, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: agreeUpTo}},
			}}})
		}
	})
}

func TestTruncationIsReportedAndReadingGoesOnFromTheCut(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 100, 0)
		var resets diary
		cfg := consumer.Config{Hooks: consumer.Hooks{Reset: func(_ context.Context, r consumer.Reset) error {
			resets.add("%d to %d: %t", r.From, r.To, errors.Is(r.Cause, consumer.ErrTruncated))
			return nil
		}}}
		running, strict, member := s.reader(cfg), s.reader(consumer.Config{OutOfRange: consumer.NoReset}), s.member(cfg)
		s.expect(running, span(0, 100)...)
		s.expect(strict, span(0, 100)...)
		s.must(member.Commit(s.ctx, s.expect(member, span(0, 100)...)))
		s.must(member.Close(s.ctx))

		s.elect(80)
		s.expect(running, span(80, 100)...)
		s.expect(s.member(cfg), span(80, 100)...)
		expectEqual(s.rig, "resets", resets.all(), "100 to 80: true", "100 to 80: true")
		if err := s.pollFor(strict, time.Minute); !errors.Is(err, consumer.ErrTruncated) {
			s.Errorf("Poll without a reset policy: %v", err)
		}
	})
}

func TestAFullPartitionDoesNotWaitOutAnIdleOnesFetch(t *testing.T) {
	simulate(t, 2, func(s sim) {
		for range 50 {
			s.write(tp(orders, 0), ottla.Record{Value: make([]byte, 1000)})
		}
		c := s.reader(consumer.Config{Fetch: consumer.FetchConfig{PartitionBytes: 1100, MaxWait: 10 * time.Second}})
		began := time.Now()
		for offset := range int64(50) {
			s.expect(c, offset)
			s.pass(10 * time.Millisecond)
		}
		if took := time.Since(began); took > time.Second {
			s.Errorf("half a second of work took %v", took)
		}
	})
}

func TestTheNextFetchLeavesWhileTheUserIterates(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 10, 0)
		var asked atomic.Int64
		s.cluster.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.FetchRequest); ok {
				asked.Store(req.Topics[0].Partitions[0].FetchOffset)
			}
		})
		s.expect(s.reader(consumer.Config{}), 0)
		if s.pass(0); asked.Load() != 10 {
			s.Errorf("the last fetch is for offset %d", asked.Load())
		}
	})
}

func TestBatchesAreSizedByTheReadersPace(t *testing.T) {
	simulate(t, 1, func(s sim) {
		for range 12 {
			s.writeWith(producer.Config{BatchBytes: 16 << 10}, tp(orders, 0), slices.Repeat([]ottla.Record{{Value: make([]byte, 1<<10)}}, 256)...)
		}
		c := s.reader(consumer.Config{})
		read := func(taking time.Duration) int {
			count := len(slices.Collect(s.poll(c).All()))
			s.pass(taking)
			return count
		}
		first, afterSlow := read(time.Minute), read(0)
		read(0) // what the first fetch has left
		afterFast := read(0)
		if afterSlow > first/2 || afterFast < 2*first {
			s.Errorf("the batches held %d, then %d after a slow one, then %d after a fast one", first, afterSlow, afterFast)
		}
	})
}

// In a session a broker says nothing of a partition that looks the same to it as before.
func TestLagIsKnownAtOnceForAPartitionThatComesStraightBack(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		var c *consumer.Consumer
		atEnd := byHand{tp(orders, 0): consumer.AtOffset(3)}
		c = s.consumer(consumer.Config{Partitions: atEnd, Hooks: consumer.Hooks{
			Revoked: func(context.Context, []metadata.TopicPartition) error { return c.Assign(atEnd) },
		}})
		on(s.cluster, func(call *brokertest.Call, req *kmsg.FetchRequest) {
			resp := call.Serve().(*kmsg.FetchResponse)
			if resp.SessionID = max(resp.SessionID, 1); req.SessionEpoch > 0 {
				time.Sleep(100 * time.Millisecond)
				resp.ErrorCode, resp.Topics = 0, nil
			}
		})
		_ = s.pollFor(c, 1250*time.Millisecond)
		s.must(c.Assign(nil))
		_ = s.pollFor(c, 2*time.Second)
		if p := c.Status().Partitions[0]; p.Lag != 0 {
			s.Errorf("the status is %+v", p)
		}
	})
}

func TestPollHasAMessageEvenIfTheResetHookSeeks(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		var c *consumer.Consumer
		c = s.reader(consumer.Config{Hooks: consumer.Hooks{Reset: func(_ context.Context, r consumer.Reset) error {
			return c.Seek(r.TopicPartition, consumer.AtOffset(3))
		}}})
		s.expect(c, 0)
		s.must(c.Seek(tp(orders, 0), consumer.AtOffset(100)))
		s.pass(5 * time.Second) // the records that follow the reset are fetched before the hook runs
		expectEqual(s.rig, "offsets", offsetsOf(slices.Collect(s.poll(c).All())), 3, 4)
	})
}

func TestRunHandlesEverythingBeforeACorruptBatch(t *testing.T) {
	for _, batched := range []bool{false, true} {
		simulate(t, 1, func(s sim) {
			s.fill(orders, 1, 5, 1)
			s.fill(orders, 1, 5, 1)
			s.editFetches(func(p *kmsg.FetchResponseTopicPartition) {
				if n := len(p.RecordBatches); n > 0 {
					p.RecordBatches[n-1] ^= 1
				}
			})
			c := s.member(consumer.Config{Concurrency: 4})
			var err error
			if batched {
				err = c.RunBatch(s.ctx, consumer.BatchLimits{}, func(context.Context, []consumer.Message) error { return nil })
			} else {
				err = c.Run(s.ctx, func(context.Context, consumer.Message) error { time.Sleep(time.Second); return nil })
			}
			if at, ok := errors.AsType[*consumer.Error](err); !ok || at.Offset != 5 || !errors.Is(err, protocol.ErrCorruptMessage) {
				s.Errorf("Run: %v", err)
			}
			s.expectCommitted(billing, tp(orders, 0), 5)
		})
	}
}
