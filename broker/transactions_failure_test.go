package broker_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/protocol"
)

// elsewhere returns a topic with three replicas whose leader is not the producer's coordinator.
func (p *transactor) elsewhere() string {
	if p.Partition("orders", 0).Leader == p.coordinator(1, p.name) {
		return "audit"
	}
	return "orders"
}

// holdMarkers keeps those between nodes from being written, until release.
func (c trio) holdMarkers() (release func()) {
	released := make(chan struct{})
	unhook := c.Intercept(func(call *brokertest.Call) {
		if _, ok := call.Request.(*kmsg.WriteTxnMarkersRequest); ok {
			select {
			case <-released:
			case <-call.Context().Done():
				call.Drop()
			}
		}
	})
	return sync.OnceFunc(func() { unhook(); close(released) })
}

func TestATransactionSurvivesMovesOfItsCoordinatorsAndLeaders(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		for i, commit := range []bool{true, false} {
			p.write("orders", fmt.Sprint("before ", i))
			p.MoveTransactionCoordinator(p.name)
			p.MoveLeader("orders", 0)
			p.commitOffset(int64(i))
			p.MoveCoordinator("billing")
			p.write("orders", fmt.Sprint("after ", i))
			hasCode(t, "EndTxn", p.tryEnd(commit), 0)
			p.shows("orders", "before 0", "after 0")
			p.hasOffset(0)
		}
	})
}

func TestADelayedEndLeavesTheNextTransactionAlone(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		p := c.transactor(true) // the older protocol cannot tell the two apart
		var want []string
		for i, outcomes := range [][2]bool{{true, false}, {false, true}, {true, true}, {false, false}} {
			p.write("orders", fmt.Sprint("first ", i))
			delayed := p.endRequest(outcomes[0])
			hasCode(t, "the retry", p.tryEnd(outcomes[0]), 0)
			p.write("orders", fmt.Sprint("second ", i))
			hasCode(t, "the delayed request", ask[*kmsg.EndTxnResponse](p.toCoordinator(), delayed).ErrorCode, protocol.ErrProducerFenced)
			p.write("orders", fmt.Sprint("third ", i))
			hasCode(t, "the next end", p.tryEnd(outcomes[1]), 0)
			if outcomes[0] {
				want = append(want, fmt.Sprint("first ", i))
			}
			if outcomes[1] {
				want = append(want, fmt.Sprint("second ", i), fmt.Sprint("third ", i))
			}
			p.shows("orders", want...)
		}
	})
}

func TestALateWriteNeitherHangsNorJoinsTheNextTransaction(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		refused := protocol.ErrTransactionAbortable
		if p.bumping {
			refused = protocol.ErrInvalidProducerEpoch
		}
		p.write("orders", "aborted")
		late := p.prepare("orders", "late")
		p.abort()
		time.Sleep(moment)
		hasCode(t, "between transactions", p.deliver(late), refused)
		p.write("audit", "next")
		hasCode(t, "in a transaction without the partition", p.deliver(late), refused)
		if !p.bumping { // as a producer does whose write has no known outcome
			p.commit()
			hasCode(t, "a new epoch", p.initAs(p.id, p.epoch), 0)
		}
		p.write("orders", "next")
		hasCode(t, "in a transaction with the partition", p.deliver(late), protocol.ErrInvalidProducerEpoch)
		p.commit()
		p.shows("orders", "next")
	})
}

func TestAWriteWhoseTransactionEndsDuringItsVerificationIsRefused(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		topic, verified, aborted := p.elsewhere(), make(chan struct{}), make(chan struct{})
		hasCode(t, "AddPartitionsToTxn", p.add(topic), 0)
		unhook := p.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.AddPartitionsToTxnRequest); ok {
				call.Serve()
				close(verified)
				<-aborted
			}
		})
		w, late := p.leaderOf(topic), p.prepare(topic, "late")
		w.send(late)
		<-verified
		unhook()
		p.abort()
		time.Sleep(moment)
		close(aborted)
		if receive[*kmsg.ProduceResponse](w, late).Topics[0].Partitions[0].ErrorCode == 0 {
			t.Error("the write was taken")
		}
		p.shows(topic)
	})
}

func TestABatchCannotOvertakeOneWhoseVerificationFailed(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		topic := p.elsewhere()
		hasCode(t, "AddPartitionsToTxn", p.add(topic), 0)
		first := p.prepare(topic, "first")
		p.sequences[topic]++
		second := p.prepare(topic, "second")
		unhook := p.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.AddPartitionsToTxnRequest); ok {
				call.Drop()
			}
		})
		hasCode(t, "the first", p.deliver(first), protocol.ErrNotEnoughReplicas)
		unhook()
		hasCode(t, "the second", p.deliver(second), protocol.ErrOutOfOrderSequenceNumber)
		hasCode(t, "the first again", p.deliver(first), 0)
		hasCode(t, "the second again", p.deliver(second), 0)
		p.commit()
		p.shows(topic, "first", "second")
	})
}

func TestANewCoordinatorWritesTheMarkersOfACrashedOne(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		p.write("orders", "a")
		p.write("audit", "a")
		p.commitOffset(1)
		release, again := p.holdMarkers(), p.endRequest(true)
		p.commit()
		time.Sleep(moment)
		equal(t, "state", p.describe().State, "PrepareCommit")
		hasCode(t, "the next transaction", p.add("orders"), protocol.ErrConcurrentTransactions)
		p.crash(p.coordinator(1, p.name))
		time.Sleep(moment)
		release()
		time.Sleep(time.Second)
		p.shows("orders", "a")
		p.shows("audit", "a")
		p.hasOffset(1)
		hasCode(t, "a repeated commit", ask[*kmsg.EndTxnResponse](p.toCoordinator(), again).ErrorCode, 0)
	})
}

func TestMarkersWaitForAPartitionThatIsAway(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		away := (p.coordinator(1, p.name) + 1) % 3
		p.place("lone", []int32{away})
		p.write("lone", "a")
		p.crash(away)
		p.commit()
		time.Sleep(5 * time.Minute)
		p.StartNode(away)
		time.Sleep(time.Second)
		p.shows("lone", "a")
	})
}

func TestAMarkerThatComesAgainEndsNoLaterTransaction(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		topic := p.elsewhere()
		markers := make(chan *kmsg.WriteTxnMarkersRequest, 1)
		unhook := p.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.WriteTxnMarkersRequest); ok {
				markers <- req
			}
		})
		p.write(topic, "committed")
		p.commit()
		first := <-markers
		unhook()
		time.Sleep(moment)
		if !p.bumping { // it is known only as that of an earlier coordinator
			p.MoveTransactionCoordinator(p.name)
			p.write(topic, "aborted")
			p.abort()
		}
		p.write(topic, "aborted")
		ask[*kmsg.WriteTxnMarkersResponse](p.leaderOf(topic), first)
		p.abort()
		p.shows(topic, "committed")
	})
}

func TestAReplicaThatLosesAMarkerToTruncationOpensTheTransactionAgain(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		p.write("orders", "kept")
		resume := p.stall(1, 2)
		// An operator's abort reaches the leader alone.
		p.to(0).send(&kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.id, ProducerEpoch: p.epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "orders", Partitions: []int32{0}}},
		}}})
		time.Sleep(moment)
		_, last := p.to(0).readCommitted("orders")
		equal(t, "the stable offset before the marker is committed", last.LastStableOffset, 0)
		p.crash(0)
		resume()
		time.Sleep(moment)
		p.write("orders", "too")
		p.StartNode(0)
		p.hasISR(0, 1, 2)
		_, last = p.to(0).readCommitted("orders")
		equal(t, "the stable offset after the cut", last.LastStableOffset, 0)
		p.commit()
		p.shows("orders", "kept", "too")
	})
}

func TestTransactionsCarryOnThroughAStopAndACrashOfAllNodes(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		var want []string
		for i, interrupt := range []func(){p.Restart, func() { p.CrashNode(0, 1, 2); p.Restart() }} {
			p.write("orders", "aborted")
			p.abort()
			p.write("orders", fmt.Sprint("open ", i))
			p.commitOffset(int64(i))
			interrupt()
			time.Sleep(time.Second)
			values, _ := p.leaderOf("orders").readCommitted("orders")
			equal(t, "before the commit", values, want)
			p.commit()
			want = append(want, fmt.Sprint("open ", i))
			p.shows("orders", want...)
			p.hasOffset(int64(i))
		}
	})
}

func TestCompactedStateAndOffsetsLoadAsTheyWere(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		for i := range int64(10) {
			p.commitOffset(i)
			hasCode(t, "EndTxn", p.tryEnd(i%2 == 0), 0)
			time.Sleep(time.Minute)
		}
		p.commitOffset(10)
		time.Sleep(transactionTimeout / 2)
		for topic, key := range map[string]string{"__consumer_offsets": "billing", "__transaction_state": p.name} {
			index := shard.PartitionFor(key, 3)
			req := fetchRequest(topic, 0)
			req.Topics[0].Partitions[0].Partition = index
			if values, _ := decode(t, p.to(p.Partition(topic, index).Leader).fetch(req).RecordBatches); len(values) > 5 {
				t.Errorf("%s has %d records after compaction", topic, len(values))
			}
		}
		p.MoveCoordinator("billing")
		p.MoveTransactionCoordinator(p.name)
		offset, _ := p.committedOffset(false)
		equal(t, "the last committed offset", offset, 8)
		p.commit()
		p.hasOffset(10)
	}, "log.cleaner.max.compaction.lag.ms=1000", "log.cleaner.delete.retention.ms=1000", "log.cleaner.backoff.ms=10000")
}

func TestAnImportedTopicKeepsItsAbortsAndLosesItsOpenTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.create("t", 1)
		do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "id"})
		init := do[*kmsg.InitProducerIDResponse](w, &kmsg.InitProducerIDRequest{Version: 2, TransactionalID: new("id"), TransactionTimeoutMillis: 60_000})
		p := &transactor{name: "id", bumping: true, id: init.ProducerID}
		for _, value := range []string{"committed", "aborted", "open"} {
			hasCode(t, value, w.tryProduce(p.prepare("t", value)).ErrorCode, 0)
			if value != "open" {
				p.epoch = do[*kmsg.EndTxnResponse](w, p.endRequest(value == "committed")).ProducerEpoch
			}
		}
		w.produce("t", batchOf("plain"))
		r.stop()

		check(t, r.disk.MkdirAll("/other/node-0/t-0"))
		for _, name := range slices.DeleteFunc(r.files("/data/node-0/t-0"), func(name string) bool { return name == "aborted-transactions-checkpoint" }) {
			data, err := vfs.ReadFile(r.disk, "/data/node-0/t-0/"+name)
			check(t, err)
			check(t, vfs.WriteFile(r.disk, "/other/node-0/t-0/"+name, data))
		}
		r.config.DataDir = "/other"
		values, _ := r.start().readCommitted("t")
		equal(t, "committed records", values, []string{"committed", "plain"})
		mentions(t, r.logged, "aborting a transaction that was open")
	})
}

func TestBadTransactionRequestsAreRefused(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		hasCode(t, "an empty id", p.another("").init(), protocol.ErrInvalidRequest)
		hasCode(t, "an unknown topic", p.add("missing"), protocol.ErrUnknownTopicOrPartition)
		hasCode(t, "the coordinator's own topic", p.add("__transaction_state"), protocol.ErrInvalidTopic)
		hasCode(t, "another node", ask[*kmsg.EndTxnResponse](p.to((p.coordinator(1, p.name)+1)%3), p.endRequest(true)).ErrorCode, protocol.ErrNotCoordinator)

		p.write("orders", "a")
		unnamed := p.prepare("orders", "b")
		unnamed.TransactionID = nil
		hasCode(t, "a transactional batch without the id", p.deliver(unnamed), protocol.ErrTransactionalIDAuthorizationFailed)
		hasCode(t, "a plain batch inside the transaction", p.deliver(produceRequest("orders", 0, sequenced(p.id, 1, "b"))), protocol.ErrInvalidTxnState)
		if p.sequences["audit"] = 1; p.bumping {
			hasCode(t, "a first batch that has overtaken another", p.deliver(p.prepare("audit", "b")), protocol.ErrOutOfOrderSequenceNumber)
		}
		p.commit()
		p.shows("orders", "a")
	})
}

func TestTransactionsAreListedByTheirFilters(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p *transactor) {
		hasCode(t, "InitProducerId", p.another("idle").init(), 0)
		p.write("orders", "a")
		time.Sleep(10 * time.Second)
		list := func(edit func(*kmsg.ListTransactionsRequest)) (found []string) {
			req := &kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1}
			edit(req)
			for node := range int32(3) {
				resp := ask[*kmsg.ListTransactionsResponse](p.to(node), req)
				if err := protocol.ErrorFor(resp.ErrorCode); err != nil || resp.UnknownStateFilters != nil {
					return []string{fmt.Sprint(resp.ErrorCode, resp.UnknownStateFilters)}
				}
				for _, listed := range resp.TransactionStates {
					found = append(found, listed.TransactionalID+" "+listed.TransactionState)
				}
			}
			return slices.Sorted(slices.Values(found))
		}
		type request = *kmsg.ListTransactionsRequest
		const idle, open = "idle Empty", "transfers Ongoing"
		equal(t, "all", list(func(request) {}), []string{idle, open})
		equal(t, "by state", list(func(r request) { r.StateFilters = []string{"Ongoing"} }), []string{open})
		equal(t, "by producer", list(func(r request) { r.ProducerIDFilters = []int64{p.id} }), []string{open})
		equal(t, "by a pattern", list(func(r request) { r.TransactionalIDPattern = new("i.*|trans") }), []string{idle})
		equal(t, "older than 9 s", list(func(r request) { r.StateFilters, r.DurationFilterMillis = []string{"Ongoing"}, 9000 }), []string{open})
		equal(t, "older than 11 s", list(func(r request) { r.StateFilters, r.DurationFilterMillis = []string{"Ongoing"}, 11_000 }), nil)
		equal(t, "by an unknown state", list(func(r request) { r.StateFilters = []string{"Asleep"} }), []string{"0 [Asleep]"})
		equal(t, "by a bad pattern", list(func(r request) { r.TransactionalIDPattern = new("(") }), []string{"128 []"})

		producers := ask[*kmsg.DescribeProducersResponse](p.to(2), &kmsg.DescribeProducersRequest{
			Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "orders", Partitions: []int32{0, 0, 1}}},
		}).Topics[0].Partitions
		got := producers[0].ActiveProducers[0]
		equal(t, "a follower's producer", []int64{got.ProducerID, int64(got.LastSequence), got.CurrentTxnStartOffset}, []int64{p.id, 0, 0})
		hasCode(t, "an unknown partition", producers[1].ErrorCode, protocol.ErrUnknownTopicOrPartition)
	})
}
