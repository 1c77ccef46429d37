package broker_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func TestATransactionShowsInAllItsPartitionsOrInNone(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		within(t, moment, "a run of transactions", func() {
			for i, commit := range []bool{true, false, true, false} {
				value := string(rune('a' + i))
				p.write("orders", value+"1", value+"2")
				p.write("audit", value)
				p.commitOffset(int64(i))
				hasCode(t, "EndTxn", p.tryEnd(commit), 0)
			}
		})
		p.shows("orders", "a1", "a2", "c1", "c2")
		p.shows("audit", "a", "c")
		p.hasOffset(2)
	})
}

func TestAnOpenTransactionHoldsBackReadCommittedConsumersOnly(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		w := p.leader()
		w.produce("orders", batchOf("before"))
		p.write("orders", "open")
		w.produce("orders", batchOf("after"))

		values, last := w.readCommitted("orders")
		equal(t, "committed", values, []string{"before"})
		equal(t, "stable offset and high watermark", []int64{last.LastStableOffset, last.HighWatermark}, []int64{1, 3})
		equal(t, "uncommitted", w.values("orders"), []string{"before", "open", "after"})
		list := &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, IsolationLevel: 1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: -1}}},
		}}
		equal(t, "the end for read-committed", do[*kmsg.ListOffsetsResponse](w, list).Topics[0].Partitions[0].Offset, 1)
		equal(t, "the end for others", w.listOffset("orders", -1).Offset, 3)

		parked := fetchRequest("orders", 1)
		parked.IsolationLevel, parked.MaxWaitMillis = 1, 30_000
		w.send(parked)
		time.Sleep(time.Second)
		within(t, moment, "a parked fetch", func() {
			p.commit()
			_, next := decode(t, receive[*kmsg.FetchResponse](w, parked).Topics[0].Partitions[0].RecordBatches)
			equal(t, "the offset after the marker", next, 4)
		})
	})
}

func TestANewProducerFencesTheOldOneAndAbortsItsTransaction(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, old *transactor) {
		old.write("orders", "zombie")
		old.commitOffset(7)
		heir := old.another(old.name)
		hasCode(t, "the new producer", heir.init(), 0)
		equal(t, "its id", heir.id, old.id)
		heir.write("orders", "heir")

		hasCode(t, "a write where it has written", old.deliver(old.prepare("orders", "late")), protocol.ErrInvalidProducerEpoch)
		hasCode(t, "a write elsewhere", old.deliver(old.prepare("audit", "late")), protocol.ErrInvalidProducerEpoch)
		hasCode(t, "an offset", old.sendOffset(8), protocol.ErrInvalidProducerEpoch)
		hasCode(t, "a partition", old.add("audit"), protocol.ErrProducerFenced)
		hasCode(t, "a commit", old.tryEnd(true), protocol.ErrProducerFenced)
		hasCode(t, "an abort", old.tryEnd(false), protocol.ErrProducerFenced)
		hasCode(t, "a new epoch", old.initAs(old.id, old.epoch), protocol.ErrProducerFenced)

		heir.commit()
		old.shows("orders", "heir")
		old.shows("audit")
		old.hasOffset(-1)
	})
}

func TestATransactionThatOutlivesItsTimeoutIsAborted(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		p.write("orders", "slow")
		time.Sleep(transactionTimeout / 2)
		p.write("audit", "slow")
		p.MoveTransactionCoordinator(p.name)
		time.Sleep(transactionTimeout/2 - time.Second)
		equal(t, "just before", p.describe().State, "Ongoing")
		time.Sleep(time.Second)
		p.shows("orders")
		p.shows("audit")
		if p.tryEnd(true) == 0 {
			t.Fatal("the commit succeeded")
		}

		hasCode(t, "a new epoch for the same producer", p.initAs(p.id, p.epoch), 0)
		p.write("orders", "quick")
		p.commit()
		p.shows("orders", "quick")
	})
}

func TestOffsetsArePendingUntilTheirTransactionEnds(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		p.commitOffset(1)
		p.commit()
		p.commitOffset(2)
		for range 2 {
			_, code := p.committedOffset(true)
			hasCode(t, "a stable fetch", code, protocol.ErrUnstableOffsetCommit)
			offset, _ := p.committedOffset(false)
			equal(t, "another fetch", offset, 1)
			p.MoveCoordinator("billing")
		}
		p.abort()
		p.hasOffset(1)

		// The later in the log wins, as it would after compaction.
		other := p.another("other")
		hasCode(t, "InitProducerId", other.init(), 0)
		p.commitOffset(3)
		other.commitOffset(4)
		other.commit()
		p.hasOffset(4)
		p.commit()
		p.hasOffset(4)
		p.MoveCoordinator("billing")
		p.hasOffset(4)
	})
}

func TestPendingOffsetsGoWithTheirGroup(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		p.commitOffset(1)
		deleted := ask[*kmsg.DeleteGroupsResponse](p.to(p.coordinator(0, "billing")), &kmsg.DeleteGroupsRequest{Groups: []string{"billing"}})
		hasCode(t, "DeleteGroups", deleted.Groups[0].ErrorCode, 0)
		p.commit()
		p.hasOffset(-1)
		p.MoveCoordinator("billing")
		p.hasOffset(-1)
	})
}

func TestAnIdleTransactionalIDExpires(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		p.write("orders", "a")
		time.Sleep(20 * time.Second) // an open transaction keeps it
		p.commit()
		time.Sleep(9 * time.Second)
		equal(t, "before", p.describe().State, "CompleteCommit")
		time.Sleep(2 * time.Second)
		hasCode(t, "after", p.describe().ErrorCode, protocol.ErrTransactionalIDNotFound)
		p.MoveTransactionCoordinator(p.name)
		hasCode(t, "its producer", p.add("orders"), protocol.ErrInvalidProducerIDMapping)
		before := p.id
		if hasCode(t, "InitProducerId", p.init(), 0); p.id == before {
			t.Errorf("producer id %d was given out twice", before)
		}
	}, "transactional.id.expiration.ms=10000")
}

func TestATransactionEndsThoughItsTopicWasDeleted(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		p.write("orders", "a")
		p.write("audit", "a")
		hasCode(t, "delete", p.anyNode().delete("audit"), 0)
		p.commit()
		p.shows("orders", "a")
		equal(t, "state", p.describe().State, "CompleteCommit")
	})
}
