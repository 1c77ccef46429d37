package broker_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/protocol"
)

func TestFollowersHoldTheLeadersBytes(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders("segment.bytes=1000", "message.timestamp.type=LogAppendTime")
		var want []string
		for i := range 40 {
			want = append(want, strings.Repeat("v", i*i))
			w.produce("orders", encode(anonymous(compress.Codec(i%5)), record{value: want[i]}))
		}
		equal(t, "values", c.agree(), want)
	}, "replica.fetch.max.bytes=200")
}

func TestNewTopicsDoNotWaitForAParkedFetch(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		for i := range 10 {
			within(t, 5*time.Millisecond, "creating a topic and writing to it", func() {
				name := fmt.Sprint("topic-", i)
				c.place(name, []int32{0, 1, 2}).produce(name, batchOf("a"))
			})
			time.Sleep(time.Second)
		}
	})
}

func TestAnIdleClusterHardlyFetches(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		c.to(0).create("orders", 30)
		time.Sleep(time.Minute)
		var requests atomic.Int32
		c.Intercept(func(*brokertest.Call) { requests.Add(1) })
		time.Sleep(time.Minute)
		if got := requests.Load(); got == 0 || got > 6*int32(time.Minute/fetchWait+1) {
			t.Errorf("six fetchers sent %d requests in a minute", got)
		}
	})
}

func TestTheHighWatermarkWaitsForTheWholeISR(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w, reader := c.orders(), c.to(0)
		w.produce("orders", batchOf("a"))
		resume := c.stall(2)
		req := produceRequest("orders", 0, sequenced(7, 0, "b"))
		req.TimeoutMillis = 1000
		hasCode(t, "a write that one follower lacks", w.tryProduce(req).ErrorCode, protocol.ErrRequestTimedOut)
		hasCode(t, "the same write again", w.tryProduce(req).ErrorCode, protocol.ErrRequestTimedOut)
		equal(t, "what consumers see", reader.values("orders"), []string{"a"})
		equal(t, "the latest offset", reader.listOffset("orders", -1).Offset, 1)
		hasCode(t, "a fetch above the high watermark", reader.fetch(fetchRequest("orders", 2)).ErrorCode, 0)

		w.send(req)
		synctest.Wait()
		resume()
		result := receive[*kmsg.ProduceResponse](w, req).Topics[0].Partitions[0]
		hasCode(t, "the third attempt", result.ErrorCode, 0)
		equal(t, "its offset", result.BaseOffset, 1)
		equal(t, "values", c.agree(), []string{"a", "b"})
	})
}

func TestALaggingFollowerLeavesTheISRAndComesBack(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		resume := c.stall(2)
		time.Sleep(2 * maxLag)
		c.hasISR(0, 1, 2) // it lacks nothing

		began, req := time.Now(), produceRequest("orders", 0, batchOf("a"))
		req.TimeoutMillis = 60_000
		hasCode(t, "produce", w.tryProduce(req).ErrorCode, 0)
		equal(t, "the wait for the follower", time.Since(began).Truncate(time.Second), maxLag)
		c.hasISR(0, 1)
		within(t, 0, "a write without the follower", func() { w.produce("orders", batchOf("b")) })
		resume()
		equal(t, "values", c.agree(), []string{"a", "b"})
	})
}

func TestTooFewInSyncReplicasStopWritesAndTheHighWatermark(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		resume := c.stall(1, 2)
		req := produceRequest("orders", 0, batchOf("after the append"))
		req.TimeoutMillis = 60_000
		hasCode(t, "a write while the ISR shrinks", w.tryProduce(req).ErrorCode, protocol.ErrNotEnoughReplicasAfterAppend)
		c.hasISR(0)
		refused := w.tryProduce(produceRequest("orders", 0, batchOf("refused")))
		hasCode(t, "a write after it has", refused.ErrorCode, protocol.ErrNotEnoughReplicas)
		mentions(t, refused.ErrorMessage, "min.insync.replicas", "[0]")
		w.produceToLeaderOnly("acks=1")
		equal(t, "what consumers see", w.values("orders"), nil)
		resume()
		equal(t, "values", c.agree(), []string{"after the append", "acks=1"})
	})
}

func TestPipelinedWritesShareTheirWaitForFollowers(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		resume, unhook := c.hold(1, 2)
		unhook() // a hook makes a connection serve one request at a time
		var requests []*kmsg.ProduceRequest
		for i, acks := range []int16{-1, -1, 1, -1, -1} {
			requests = append(requests, produceRequest("orders", 0, batchOf(fmt.Sprint(i))))
			requests[i].Acks = acks
			w.send(requests[i])
		}
		after := fetchRequest("orders", 0)
		w.send(after)
		synctest.Wait()
		equal(t, "records appended before any is acknowledged", c.to(0).logEnd(), 5)
		resume()
		for i, req := range requests {
			equal(t, "offset", receive[*kmsg.ProduceResponse](w, req).Topics[0].Partitions[0].BaseOffset, int64(i))
		}
		equal(t, "the high watermark in the next reply", receive[*kmsg.FetchResponse](w, after).Topics[0].Partitions[0].HighWatermark, 5)
	})
}

func TestAConnectionTakesOnlySoManyUnacknowledgedWrites(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		resume, unhook := c.hold(1, 2)
		unhook()
		req := produceRequest("orders", 0, batchOf("v"))
		for range 50 {
			w.send(req)
		}
		synctest.Wait()
		if end := c.to(0).logEnd(); end > 20 {
			t.Errorf("%d writes wait for followers", end)
		}
		_, err := w.Write([]byte{0, 0, 0, 1, 0}) // a malformed request, which must not cost the earlier ones their replies
		check(t, err)
		resume()
		for i := range int64(50) {
			equal(t, "offset", receive[*kmsg.ProduceResponse](w, req).Topics[0].Partitions[0].BaseOffset, i)
		}
		w.expectClosed()
	})
}

// logEnd returns the end of orders in its first epoch, committed or not.
func (w *rawClient) logEnd() int64 {
	w.t.Helper()
	return do[*kmsg.OffsetForLeaderEpochResponse](w, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: "orders", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{}}},
	}}).Topics[0].Partitions[0].EndOffset
}

func TestAFollowerRecoversFromBadRepliesAndLostConnections(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		faults := []func(*brokertest.Call, *kmsg.FetchResponse){
			func(call *brokertest.Call, _ *kmsg.FetchResponse) { call.Drop() },
			func(call *brokertest.Call, _ *kmsg.FetchResponse) { call.Fail(protocol.ErrKafkaStorageError) },
			func(_ *brokertest.Call, resp *kmsg.FetchResponse) { resp.Topics = nil },
			func(_ *brokertest.Call, resp *kmsg.FetchResponse) { resp.Topics[0].Partitions[0].RecordBatches[30]++ },
		}
		var met atomic.Int32
		c.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.FetchRequest); ok && req.ReplicaState.ID == 2 {
				resp := call.Serve().(*kmsg.FetchResponse)
				if len(resp.Topics[0].Partitions[0].RecordBatches) > 0 && int(met.Load()) < len(faults) {
					faults[met.Add(1)-1](call, resp)
				}
			}
		})
		time.Sleep(fetchWait + moment)
		within(t, moment, "a write", func() { w.produce("orders", batchOf("a")) })
		equal(t, "faults met", int(met.Load()), len(faults))
		equal(t, "values", c.agree(), []string{"a"})
	})
}

func TestAnUnknownReplicaSelectorIsRefused(t *testing.T) {
	_, err := broker.New(broker.Config{Settings: map[string]string{"replica.selector.class": "com.example.Nearest"}})
	mentions(t, err, "replica.selector.class", "RackAwareReplicaSelector")
}

func TestABusyPartitionDoesNotStarveAnotherOfItsFollowers(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w, quiet := c.orders(), c.place("quiet", []int32{0, 1, 2})
		resume := c.stall(1, 2)
		w.produceToLeaderOnly(numberedValues("v", 100)...)
		c.Intercept(func(call *brokertest.Call) {
			if call.Request.Key() == int16(kmsg.Fetch) {
				time.Sleep(time.Millisecond)
			}
		})
		resume()
		within(t, 10*time.Millisecond, "a write behind a backlog of 100 fetches", func() { quiet.produce("quiet", batchOf("a")) })
	}, "replica.fetch.response.max.bytes=1")
}

const rackAware = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector"

func TestConsumersAreSentToAnInSyncReplicaInTheirRack(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		w.produce("orders", batchOf("a"))
		ask := func(rack string) kmsg.FetchResponseTopicPartition {
			req := fetchRequest("orders", 0)
			req.Rack, req.MaxWaitMillis = rack, 1000
			return w.fetch(req)
		}
		for rack, want := range map[string]int32{"": -1, "elsewhere": -1, "rack-0": -1, "rack-1": 1, "rack-2": 2} {
			within(t, 0, "a fetch", func() {
				got := ask(rack)
				equal(t, "the replica for "+rack, got.PreferredReadReplica, want)
				equal(t, "whether records come", len(got.RecordBatches) > 0, want < 0)
			})
		}

		near, next := c.to(2), fetchRequest("orders", 1)
		next.MaxWaitMillis = 1000
		near.send(next)
		within(t, 0, "a record's way through the follower", func() {
			w.produce("orders", batchOf("b"))
			values, _ := decode(t, receive[*kmsg.FetchResponse](near, next).Topics[0].Partitions[0].RecordBatches)
			equal(t, "values", values, []string{"b"})
		})
		next.Version = 10
		hasCode(t, "a fetch from before followers served", near.fetch(next).ErrorCode, protocol.ErrNotLeaderOrFollower)

		c.stall(2)
		w.produceToLeaderOnly("c")
		time.Sleep(maxLag)
		c.hasISR(0, 1)
		equal(t, "the replica for a rack that is out of sync", ask("rack-2").PreferredReadReplica, -1)
		ahead := fetchRequest("orders", 3)
		ahead.Topics[0].Partitions[0].LastFetchedEpoch = 0
		hasCode(t, "a fetch beyond a follower's end", near.fetch(ahead).ErrorCode, protocol.ErrOffsetOutOfRange)
	}, rackAware)
}
