package broker_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/protocol"
)

func TestADeposedLeaderFailsWhatIsParkedAndNamesItsSuccessor(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		c.orders()
		c.StopNode(0)
		c.StartNode(0)
		c.hasISR(0, 1, 2)
		writer, reader := c.leader(), c.leader()
		id, epoch := writer.describe("orders").TopicID, c.Partition("orders", 0).LeaderEpoch
		resume := c.stall(0, 1, 2)
		write, read := produceRequest("orders", 0, batchOf("never acknowledged")), fetchRequest("orders", 0)
		read.Version, read.MaxWaitMillis, read.Topics[0].TopicID, read.Topics[0].Partitions[0].CurrentLeaderEpoch = 17, 60_000, id, epoch
		writer.send(write)
		reader.send(read)
		synctest.Wait()
		do[*kmsg.ElectLeadersResponse](c.to(0), &kmsg.ElectLeadersRequest{Version: 2, TimeoutMillis: 1000})

		written := receive[*kmsg.ProduceResponse](writer, write)
		w := written.Topics[0].Partitions[0]
		hasCode(t, "the parked write", w.ErrorCode, protocol.ErrNotLeaderOrFollower)
		equal(t, "its hint", []int32{w.CurrentLeader.LeaderID, w.CurrentLeader.LeaderEpoch, written.Brokers[0].NodeID}, []int32{0, epoch + 1, 0})
		fetched := receive[*kmsg.FetchResponse](reader, read)
		r, b := fetched.Topics[0].Partitions[0], fetched.Brokers[0]
		hasCode(t, "the parked fetch", r.ErrorCode, protocol.ErrNotLeaderOrFollower)
		equal(t, "its hint", fmt.Sprintf("%d %d %s:%d %s", r.CurrentLeader.LeaderID, r.CurrentLeader.LeaderEpoch, b.Host, b.Port, *b.Rack),
			fmt.Sprintf("0 %d %s rack-0", epoch+1, c.Addrs()[0]))
		r = reader.fetch(read)
		hasCode(t, "a fetch in the old epoch", r.ErrorCode, protocol.ErrFencedLeaderEpoch)
		equal(t, "its hint", r.CurrentLeader.LeaderID, 0)

		resume()
		c.leader().produce("orders", batchOf("a"))
		equal(t, "values", c.agree(), []string{"a"})
	})
}

func TestANodeWithoutAReplicaNamesTheLeader(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		c.place("orders", []int32{1, 2})
		time.Sleep(moment)
		w := c.to(0)
		written, read := w.tryProduce(produceRequest("orders", 0, batchOf("a"))), w.fetch(fetchRequest("orders", 0))
		for _, code := range []int16{written.ErrorCode, read.ErrorCode, w.listOffset("orders", -1).ErrorCode, c.to(2).listOffset("orders", -1).ErrorCode} {
			hasCode(t, "a request to the wrong node", code, protocol.ErrNotLeaderOrFollower)
		}
		equal(t, "hints", []int32{written.CurrentLeader.LeaderID, read.CurrentLeader.LeaderID}, []int32{1, 1})
	})
}

func TestAReturningReplicaTruncatesWhereItDiverged(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders("segment.bytes=200")
		w.produce("orders", batchOf("a"))
		resume := c.stall(1, 2)
		w.produceToLeaderOnly(numberedValues("lost", 9)...)
		within(t, 100*time.Millisecond, "a failover", func() {
			c.CrashNode(0)
			resume()
			c.leader().produce("orders", batchOf("b", "c"))
		})
		c.StartNode(0)
		equal(t, "values", c.agree(), []string{"a", "b", "c"})
	})
}

// Each of two replicas has an epoch that the other never saw, so the first cut is not enough.
func TestTruncationRepeatsUntilTheEpochsAgree(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		c.orders("unclean.leader.election.enable=true", "min.insync.replicas=1").produce("orders", batchOf("shared"))
		c.StopNode(2)
		c.StopNode(1)
		for round, node := range []int32{0, 1, 0} {
			c.leader().produceToLeaderOnly(numberedValues(fmt.Sprint("round", round, "-"), 3-round)...)
			c.StopNode(node)
			c.StartNode(1 - node)
		}
		c.leader().produceToLeaderOnly("last")
		c.StartNode(0)
		c.StartNode(2)
		equal(t, "values", c.agree(), []string{"shared", "round1-0", "round1-1", "last"})
	})
}

func TestRepeatedBatchesAreRecognisedAfterALeaderChangeAndARestart(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		values := numberedValues("v", 5)
		sendAll := func(w *rawClient) {
			for i, value := range values {
				equal(t, "offset", w.produce("orders", sequenced(7, int32(i), value)), int64(i))
			}
		}
		sendAll(c.orders())
		sendAll(c.leader())
		c.CrashNode(0)
		sendAll(c.leader())
		c.StartNode(0)
		c.Restart()
		sendAll(c.leader())
		equal(t, "values", c.agree(), values)
	})
}

func TestANewLeaderGivesNoLatestOffsetBelowTheLastLeaders(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		c.orders()
		// The followers acknowledge a record, and never hear that it is committed.
		remove := c.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.FetchRequest); ok && req.ReplicaState.ID >= 0 && req.Topics[0].Partitions[0].FetchOffset > 0 {
				if call.Node == 0 {
					call.Serve()
				}
				<-call.Context().Done()
				call.Drop()
			}
		})
		c.leader().produce("orders", batchOf("a"))
		c.CrashNode(0)
		w := c.leader()
		hasCode(t, "the latest offset", w.listOffset("orders", -1).ErrorCode, protocol.ErrOffsetNotAvailable)
		hasCode(t, "an offset by time", w.listOffset("orders", 1).ErrorCode, protocol.ErrOffsetNotAvailable)
		hasCode(t, "the earliest offset", w.listOffset("orders", -2).ErrorCode, 0)
		old := &kmsg.ListOffsetsRequest{Version: 3, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}}},
		}}
		hasCode(t, "in an old version", do[*kmsg.ListOffsetsResponse](w, old).Topics[0].Partitions[0].ErrorCode, protocol.ErrLeaderNotAvailable)
		remove()
		time.Sleep(2 * maxLag)
		equal(t, "the latest offset in the end", w.listOffset("orders", -1).Offset, 1)
	})
}

func TestTheHighWatermarkSurvivesACrash(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		w.produce("orders", batchOf("a", "b"))
		c.StopNode(1)
		c.StopNode(2)
		w.produceToLeaderOnly("uncommitted")
		time.Sleep(5*time.Second + moment)
		c.CrashNode(0)
		c.StartNode(0)
		equal(t, "what the lone leader serves", c.leader().values("orders"), []string{"a", "b"})
	})
}

func (w *rawClient) deleteBefore(offset int64) kmsg.DeleteRecordsResponseTopicPartition {
	w.t.Helper()
	return do[*kmsg.DeleteRecordsResponse](w, &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: "orders", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
	}}).Topics[0].Partitions[0]
}

func TestDeletedRecordsStayDeletedAfterAFailover(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		w.produce("orders", batchOf("a", "b", "c"))
		resume := c.stall(2)
		hasCode(t, "a deletion that a follower has not seen", w.deleteBefore(1).ErrorCode, protocol.ErrRequestTimedOut)
		resume()
		equal(t, "the low watermark", w.deleteBefore(2).LowWatermark, 2)
		for node := range int32(3) {
			c.CrashNode(node)
		}
		c.StartNode(2)
		equal(t, "the start on the last node", c.leader().listOffset("orders", -2).Offset, 2)
	})
}

func TestADeletionWaitsForAFollowerToSaveItsStart(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		w.produce("orders", batchOf("a", "b", "c"))
		full := c.FillDisk(2)
		hasCode(t, "a deletion that a follower cannot save", w.deleteBefore(2).ErrorCode, protocol.ErrRequestTimedOut)
		full.End()
		time.Sleep(2 * time.Second) // twice replica.fetch.backoff.ms
		equal(t, "the low watermark", w.deleteBefore(2).LowWatermark, 2)
		for node := range int32(3) {
			c.CrashNode(node)
		}
		c.StartNode(2)
		equal(t, "the start on the last node", c.leader().listOffset("orders", -2).Offset, 2)
	})
}

func TestAFollowerBehindTheLeadersStartBeginsAgainThere(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		w.produce("orders", batchOf("a"))
		c.StopNode(2)
		w.produce("orders", batchOf("b"))
		w.produce("orders", batchOf("c", "d", "e"))
		equal(t, "the low watermark, inside a batch", w.deleteBefore(3).LowWatermark, 3)
		c.StartNode(2)
		w.produce("orders", batchOf("f"))
		equal(t, "values", c.agree(), []string{"c", "d", "e", "f"})
	})
}

func TestADivergedReplicaGoesOnFromAStartInsideTheLeadersBatch(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		resume := c.stall(1, 2)
		w.produceToLeaderOnly(numberedValues("lost", 4)...)
		c.CrashNode(0)
		resume()
		w = c.leader()
		w.produce("orders", batchOf("a", "b", "c", "d"))
		equal(t, "the low watermark", w.deleteBefore(2).LowWatermark, 2)
		c.StartNode(0)
		equal(t, "values", c.agree(), []string{"a", "b", "c", "d"})
	})
}

func TestFollowersTakeTheStartThatRetentionLeaves(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders("segment.bytes=100", "retention.bytes=150")
		values := numberedValues("v", 10)
		w.produceToLeaderOnly(values...)
		time.Sleep(time.Minute)
		equal(t, "values", c.agree(), values[7:])
	})
}

func TestAFollowerCatchesUpOverTheGapsOfCompaction(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders("cleanup.policy=compact", "segment.bytes=300")
		c.StopNode(2)
		for _, value := range numberedValues("v", 30) {
			w.produce("orders", encode(anonymous(compress.None), record{key: "k", value: value}))
		}
		time.Sleep(2 * time.Minute)
		c.StartNode(2)
		if values := c.agree(); len(values) > 15 || !slices.Contains(values, "v29") {
			t.Errorf("the compacted log holds %q", values)
		}
	})
}

func TestAFollowerWhoseDiskWasFullJoinsOnceThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startThreeNodes(t)
		r.disk.SetFault(func(op vfs.Op, path string) error {
			if op.Changes() && strings.Contains(filepath.ToSlash(path), "node-2/t-0") {
				return vfs.ErrFull
			}
			return nil
		})
		topic := topicRequest("t", -1)
		topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0, 1, 2}}}
		hasCode(t, "create", w.tryCreate(topic).ErrorCode, 0)
		w.produce("t", batchOf("a"))
		time.Sleep(time.Minute)
		equal(t, "in sync on a full disk", w.describe("t").Partitions[0].ISR, []int32{0, 1})
		r.disk.SetFault(nil)
		time.Sleep(settling)
		equal(t, "in sync with room", w.describe("t").Partitions[0].ISR, []int32{0, 1, 2})
	})
}
