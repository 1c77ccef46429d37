package broker_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
)

const transactionTimeout = time.Minute

// transactor is a transactional producer on the wire, which retries nothing. It writes to partition 0 of its topics.
type transactor struct {
	trio
	name      string
	bumping   bool // it speaks the protocol in which each end raises the epoch
	id        int64
	epoch     int16
	sequences map[string]int32
}

// inBothProtocols runs a test on three nodes with each transaction.version.
func inBothProtocols(t *testing.T, test func(*testing.T, *transactor), settings ...string) {
	t.Parallel()
	for _, version := range []string{"transaction.version=1", "transaction.version=2"} {
		t.Run(version, func(t *testing.T) {
			onTrio(t, func(t *testing.T, c trio) { test(t, c.transactor(version == "transaction.version=2")) }, append(slices.Clone(settings), version)...)
		})
	}
}

// transactor returns one that is ready, and makes the topics orders, led by node 0, and audit, led by node 1.
func (c trio) transactor(bumping bool) *transactor {
	c.orders()
	c.place("audit", []int32{1, 2, 0})
	c.coordinator(0, "billing")
	p := &transactor{trio: c, name: "transfers", bumping: bumping}
	hasCode(c.t, "InitProducerId", p.init(), 0)
	return p
}

// ask sends one request on a connection of its own.
func ask[R kmsg.Response](w *rawClient, req kmsg.Request) R {
	w.t.Helper()
	defer w.Close()
	return do[R](w, req)
}

// anyNode connects to a node that is up.
func (c trio) anyNode() *rawClient { return c.leaderOf("orders") }

func (c trio) leaderOf(topic string) *rawClient { return c.to(c.Partition(topic, 0).Leader) }

func (c trio) coordinator(keyType int8, key string) int32 {
	c.t.Helper()
	resp := ask[*kmsg.FindCoordinatorResponse](c.anyNode(), &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: keyType, CoordinatorKey: key})
	hasCode(c.t, "FindCoordinator", resp.ErrorCode, 0)
	return resp.NodeID
}

func (p *transactor) toCoordinator() *rawClient { return p.to(p.coordinator(1, p.name)) }

// another returns a producer that has not been initialised.
func (p *transactor) another(name string) *transactor {
	return &transactor{trio: p.trio, name: name, bumping: p.bumping}
}

func (p *transactor) init() int16 { return p.initAs(-1, -1) }

func (p *transactor) initAs(id int64, epoch int16) int16 {
	resp := ask[*kmsg.InitProducerIDResponse](p.toCoordinator(), &kmsg.InitProducerIDRequest{
		Version: 5, TransactionalID: &p.name, TransactionTimeoutMillis: int32(transactionTimeout.Milliseconds()), ProducerID: id, ProducerEpoch: epoch,
	})
	if resp.ErrorCode == 0 {
		p.id, p.epoch, p.sequences = resp.ProducerID, resp.ProducerEpoch, map[string]int32{}
	}
	return resp.ErrorCode
}

func (p *transactor) version(older, bumping int16) int16 {
	if p.bumping {
		return bumping
	}
	return older
}

func (p *transactor) add(topic string) int16 {
	return ask[*kmsg.AddPartitionsToTxnResponse](p.toCoordinator(), &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}},
	}).Topics[0].Partitions[0].ErrorCode
}

// prepare returns the producer's next write, to be sent later or never.
func (p *transactor) prepare(topic, value string) *kmsg.ProduceRequest {
	header := wire.BatchHeader{Attributes: wire.Transactional, ProducerID: p.id, ProducerEpoch: p.epoch, BaseSequence: p.sequences[topic]}
	req := produceRequest(topic, 0, encode(header, record{key: value, value: value}))
	req.Version, req.TransactionID = p.version(11, 12), &p.name
	return req
}

func (p *transactor) deliver(req *kmsg.ProduceRequest) int16 {
	return ask[*kmsg.ProduceResponse](p.leaderOf(req.Topics[0].Topic), req).Topics[0].Partitions[0].ErrorCode
}

func (p *transactor) write(topic string, values ...string) {
	p.t.Helper()
	if !p.bumping {
		hasCode(p.t, "AddPartitionsToTxn", p.add(topic), 0)
	}
	for _, value := range values {
		hasCode(p.t, "produce "+value, p.deliver(p.prepare(topic, value)), 0)
		p.sequences[topic]++
	}
}

// commitOffset adds an offset of the group billing in orders to the transaction.
func (p *transactor) commitOffset(offset int64) {
	p.t.Helper()
	if !p.bumping {
		added := ask[*kmsg.AddOffsetsToTxnResponse](p.toCoordinator(), &kmsg.AddOffsetsToTxnRequest{Version: 4, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: "billing"})
		hasCode(p.t, "AddOffsetsToTxn", added.ErrorCode, 0)
	}
	hasCode(p.t, "TxnOffsetCommit", p.sendOffset(offset), 0)
}

func (p *transactor) sendOffset(offset int64) int16 {
	return ask[*kmsg.TxnOffsetCommitResponse](p.to(p.coordinator(0, "billing")), &kmsg.TxnOffsetCommitRequest{
		Version: p.version(4, 5), TransactionalID: p.name, Group: "billing", ProducerID: p.id, ProducerEpoch: p.epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	}).Topics[0].Partitions[0].ErrorCode
}

func (p *transactor) endRequest(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: p.version(4, 5), TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}
}

func (p *transactor) tryEnd(commit bool) int16 {
	resp := ask[*kmsg.EndTxnResponse](p.toCoordinator(), p.endRequest(commit))
	if resp.ErrorCode == 0 && p.bumping {
		p.id, p.epoch, p.sequences = resp.ProducerID, resp.ProducerEpoch, map[string]int32{}
	}
	return resp.ErrorCode
}

func (p *transactor) commit() {
	p.t.Helper()
	hasCode(p.t, "commit", p.tryEnd(true), 0)
}

func (p *transactor) abort() {
	p.t.Helper()
	hasCode(p.t, "abort", p.tryEnd(false), 0)
}

func (p *transactor) describe() kmsg.DescribeTransactionsResponseTransactionState {
	return ask[*kmsg.DescribeTransactionsResponse](p.toCoordinator(), &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name}}).TransactionStates[0]
}

// committedOffset returns the group billing's in orders, once markers have had their time.
func (c trio) committedOffset(stable bool) (offset int64, code int16) {
	time.Sleep(moment)
	got := ask[*kmsg.OffsetFetchResponse](c.to(c.coordinator(0, "billing")), &kmsg.OffsetFetchRequest{
		Version: 7, Group: "billing", RequireStable: stable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0]
	return got.Offset, got.ErrorCode
}

func (c trio) hasOffset(want int64) {
	c.t.Helper()
	offset, code := c.committedOffset(true)
	hasCode(c.t, "OffsetFetch", code, 0)
	equal(c.t, "the committed offset", offset, want)
}

// shows checks what a read-committed consumer gets from each replica that is in sync, and that no transaction is open.
func (c trio) shows(topic string, want ...string) {
	c.t.Helper()
	time.Sleep(moment)
	for _, node := range c.Partition(topic, 0).InSync {
		w := c.to(node)
		values, last := w.readCommitted(topic)
		w.Close()
		equal(c.t, "the committed records of "+topic, values, want)
		equal(c.t, "the last stable offset of "+topic, last.LastStableOffset, last.HighWatermark)
	}
}

// readCommitted drops aborted records as a consumer does, and also returns the last reply.
func (w *rawClient) readCommitted(topic string) (values []string, last kmsg.FetchResponseTopicPartition) {
	w.t.Helper()
	for offset := int64(0); ; {
		req := fetchRequest(topic, offset)
		req.IsolationLevel = 1
		got := w.fetch(req)
		if hasCode(w.t, "fetch", got.ErrorCode, 0); len(got.RecordBatches) == 0 {
			return values, got
		}
		ended := map[int64]int64{} // by producer, the offset of its last marker in this reply
		for data := got.RecordBatches; len(data) > 0; {
			batch, rest, err := wire.NextBatch(data)
			check(w.t, err)
			h := batch.Header()
			aborted := slices.ContainsFunc(got.AbortedTransactions, func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
				return a.ProducerID == h.ProducerID && a.FirstOffset <= h.LastOffset() && a.FirstOffset >= ended[h.ProducerID]
			})
			if h.Attributes.Has(wire.Control) {
				ended[h.ProducerID] = h.BaseOffset
			} else if !aborted {
				kept, _ := decode(w.t, batch)
				values = append(values, kept...)
			}
			data, offset = rest, h.LastOffset()+1
		}
	}
}
