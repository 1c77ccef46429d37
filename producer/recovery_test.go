package producer_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// spread sends keyless records for ten seconds, and counts those that each partition got.
func (r *rig) spread() (counts [3]int) {
	for range 200 {
		receipt, err := r.Send(r.t.Context(), sized("t", 8<<10))
		must(r.t, err)
		counts[receipt.Partition]++
		time.Sleep(50 * time.Millisecond)
	}
	return counts
}

func TestKeylessRecordsReturnToANodeThatWasDown(t *testing.T) {
	inBubble(t, 3, 3, producer.Config{DeliveryTimeout: time.Second}, func(t *testing.T, r *rig) {
		r.Set(standin.Addr(1), standin.Down)
		_, err := r.SendTo(t.Context(), 1, numbered(0))
		wantError(t, err, producer.ErrDeliveryTimeout)
		if counts := r.spread(); counts[1] != 0 {
			t.Errorf("while node 1 was down the partitions got %v records", counts)
		}
		r.Set(standin.Addr(1), standin.Up)
		if counts := r.spread(); counts[1] == 0 {
			t.Errorf("after node 1 came back the partitions got %v records", counts)
		}
	})
}

func TestKeylessRecordsFindAPartitionThatHasALeaderAgain(t *testing.T) {
	for name, partitioner := range map[string]producer.Partitioner{"sticky": nil, "round robin": producer.RoundRobin()} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, 3, producer.Config{Partitioner: partitioner}, func(t *testing.T, r *rig) {
				r.Elect(func(partition int32) int32 { return []int32{0, 1, -1}[partition] })
				r.spread()
				r.Elect(func(partition int32) int32 { return partition })
				if counts := r.spread(); counts[2] == 0 {
					t.Errorf("with every leader back the partitions got %v records", counts)
				}
			})
		})
	}
}

func TestCallbacksCountTowardsAFailingTopicsHalf(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{BufferBytes: smallBuffer}, func(t *testing.T, r *rig) {
		_, err := fill(t, func(ctx context.Context) error {
			return r.Enqueue(ctx, sized("typo", 1), func(producer.Receipt, error) {})
		})
		wantError(t, err, producer.ErrBufferFull)
		if used := r.Status().BufferedBytes; used > smallBuffer/2 {
			t.Errorf("the missing topic holds %d bytes of %d", used, smallBuffer)
		}
		if must(t, r.Flush(t.Context())); r.Status().BufferedBytes != 0 {
			t.Errorf("after Flush the status is %+v", r.Status())
		}
	})
}

func TestManyMissingTopicsLeaveRoomForAHealthyOne(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{BufferBytes: smallBuffer}, func(t *testing.T, r *rig) {
		r.warm(0)
		r.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.MetadataRequest); ok {
				time.Sleep(time.Second)
			}
		})
		for n := range 100 {
			_ = r.TryEnqueue(sized("typo-"+strconv.Itoa(n), 8000), nil)
		}
		_, err := r.Send(within(t, time.Minute), sized("t", 20_000))
		must(t, err)
	})
}

func TestWaitingForFirstMetadataIsNotAFailure(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.Intercept(func(*brokertest.Call) { time.Sleep(time.Millisecond) })
		if r.warm(0); r.Status().LastErr != nil {
			t.Errorf("nothing failed, and the last error is %q", r.Status().LastErr)
		}
	})
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestLastingTroubleIsLoggedOnceAfterThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, lines := standin.Start(t, 1, map[string]int{"t": 1}), make(logLines, 100)
		cfg := cluster.Config()
		cfg.Logger = slog.New(slog.NewTextHandler(lines, nil))
		client := connect(t, cfg)
		r := &rig{cluster, newProducer(t, client, producer.Config{}), t, client}
		r.warm(0)
		r.onProduce(func(_ int, call *brokertest.Call) { call.Fail(protocol.ErrNotEnoughReplicas) })
		start := time.Now()
		must(t, r.Enqueue(t.Context(), numbered(1), func(producer.Receipt, error) {}))
		if line := <-lines; time.Since(start) != 3*time.Second || !strings.Contains(line, "NOT_ENOUGH_REPLICAS") {
			t.Fatalf("after %v the log has %q; want the cause after 3s", time.Since(start), line)
		}
		if must(t, r.Flush(t.Context())); len(lines) > 0 {
			t.Errorf("the same trouble was logged again: %s", <-lines)
		}
	})
}

func TestAStuckRecordDoesNotMakeLaterFlushesPileUp(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		must(t, r.Enqueue(t.Context(), sized("typo", 1), nil))
		for n := range 100 {
			must(t, r.Enqueue(t.Context(), numbered(n), nil))
			wantError(t, r.Flush(within(t, time.Millisecond)), context.DeadlineExceeded)
		}
		if kept := r.FlushGroups(); kept > 2 {
			t.Errorf("%d flush groups are kept for one record", kept)
		}
		wantError(t, r.Flush(t.Context()), producer.ErrDeliveryTimeout)
	})
}

func TestOnlyAnUnexplainedGapIsReportedAsALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, lines := standin.Start(t, 1, map[string]int{"t": 1}), make(logLines, 100)
		cfg := cluster.Config()
		cfg.Logger = slog.New(slog.NewTextHandler(lines, nil))
		client := connect(t, cfg)
		r := &rig{cluster, newProducer(t, client, noLinger), t, client}
		// The broker itself finds a gap before each of the four batches behind the one that is tampered with.
		tamper := func(from int, first func(*brokertest.Call)) {
			r.warm(0)
			defer r.onProduce(func(n int, call *brokertest.Call) {
				if n == 1 {
					time.Sleep(time.Second)
					first(call)
				}
			})()
			r.enqueueEach(from, from+5, new(outcomes))
			must(t, r.Flush(t.Context()))
			time.Sleep(time.Second)
		}
		tamper(1, func(call *brokertest.Call) { call.Fail(protocol.ErrNotEnoughReplicas) })
		tamper(6, func(call *brokertest.Call) { call.Fail(protocol.ErrPolicyViolation) })
		if status := r.Status(); status.SuspectedLosses != 0 || len(lines) > 0 {
			t.Fatalf("after gaps that failures explain, the status is %+v and %d lines are logged", status, len(lines))
		}

		tamper(11, func(call *brokertest.Call) {
			stored := kmsg.NewProduceResponseTopicPartition()
			stored.BaseOffset = 12
			call.Reply(&kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{Topic: "t", Partitions: []kmsg.ProduceResponseTopicPartition{stored}}}})
		})
		status := r.Status()
		wantError(t, status.LastErr, protocol.ErrOutOfOrderSequenceNumber, "may have lost", "up to offset 12")
		if status.SuspectedLosses != 1 || len(lines) != 1 || !strings.Contains(<-lines, `level=ERROR msg="Kafka may have lost acknowledged records" topic=t partition=0`) {
			t.Errorf("after a loss, the status is %+v", status)
		}
		r.wantLog(0, []int{0, 1, 2, 3, 4, 5, 0, 7, 8, 9, 10, 0, 12, 13, 14, 15})
	})
}
