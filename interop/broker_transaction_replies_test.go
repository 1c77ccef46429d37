package interop_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// The same requests, in order and out of order, get the same codes and epochs from Kafka and from our broker.
func TestTransactionRequestsAreAnsweredAsKafkaAnswersThem(t *testing.T) {
	kafka, ours := realKafka(t), ottlaBroker(t)
	for name, newest := range map[string]map[kmsg.Key]int16{
		"version 2":      {kmsg.Produce: 12, kmsg.EndTxn: 5, kmsg.TxnOffsetCommit: 5},
		"older protocol": {kmsg.Produce: 11, kmsg.EndTxn: 4, kmsg.TxnOffsetCommit: 4},
		"oldest codes":   {kmsg.Produce: 7, kmsg.EndTxn: 1, kmsg.TxnOffsetCommit: 3, kmsg.AddPartitionsToTxn: 1, kmsg.AddOffsetsToTxn: 1, kmsg.InitProducerID: 3},
	} {
		t.Run(name, func(t *testing.T) {
			got, want := converse(t, ours, newest), converse(t, kafka, newest)
			for i := range want {
				if got[i] != want[i] {
					t.Errorf("step %d: we answer %q, and Kafka %q", i, got[i], want[i])
				}
			}
		})
	}
}

// conversation is a transactional producer on the wire that notes each answer.
type conversation struct {
	t       *testing.T
	client  *kgo.Client
	name    string // of the topic, the group and the transactional id
	id      int64
	answers []string
}

func converse(t *testing.T, cluster *testcluster.Cluster, newest map[kmsg.Key]int16) []string {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.AddPartitionsToTxn), 3)
	for key, version := range newest {
		versions.SetMaxKeyVersion(int16(key), version)
	}
	c := &conversation{t: t, client: connectFranz(t, cluster, kgo.MaxVersions(versions)), name: cluster.Topic(t, 2)}
	const commit, abort, minute = true, false, 60_000
	c.init(-1, 0)
	c.init(-1, 16*minute)
	c.end(0, commit) // of an unknown id
	epoch := c.init(-1, 3*minute)
	c.end(epoch, commit) // of nothing
	epoch = c.end(epoch, abort)
	c.add(epoch, 0, 7)
	c.add(epoch+1, 0)
	c.produce(epoch, 1, 0) // without having added it
	c.offset(epoch, -1, "")
	c.add(epoch, 0, 1)
	c.produce(epoch, 0, 0)
	c.produce(epoch, 0, 0)
	c.produce(epoch, 0, 5)
	c.produce(epoch+1, 0, 0)
	c.addOffsets(epoch)
	c.offset(epoch, 3, "stranger")
	c.offset(epoch, -1, "")
	c.fetchOffset()
	c.describe()
	c.end(epoch+1, commit)
	next := c.end(epoch, commit)
	c.awaitMarkers()
	c.end(epoch, commit)
	c.end(epoch, abort)
	c.produce(epoch, 0, 1) // late
	c.offset(epoch, -1, "")
	c.fetchOffset()
	c.describe()

	c.add(next, 0)
	c.end(next, abort)
	c.awaitMarkers()
	c.end(next, commit)
	epoch = c.end(next, abort)
	next = c.init(epoch, 3*minute)
	c.init(epoch, 3*minute) // again
	c.add(epoch, 0)
	c.add(next, 0)
	c.produce(next, 0, 0)
	c.init(-1, 3*minute) // another producer
	c.produce(next, 0, 1)
	c.addOffsets(next)
	c.end(next, commit)
	c.init(next, 3*minute)
	c.describe()
	c.id++
	c.end(next, abort)
	c.produce(next+2, 1, 0)
	return c.answers
}

// ask repeats a request while its code says only that the broker is not ready, and notes the answer.
func ask[R kmsg.Response](c *conversation, req kmsg.Request, read func(R) (code int16, details any)) {
	c.t.Helper()
	passing := []protocol.Error{
		protocol.ErrConcurrentTransactions, protocol.ErrCoordinatorLoadInProgress, protocol.ErrCoordinatorNotAvailable,
		protocol.ErrNotCoordinator, protocol.ErrNotEnoughReplicas,
	}
	for ctx := testContext(c.t); ; time.Sleep(10 * time.Millisecond) {
		resp, err := c.client.Request(ctx, req)
		requireNoError(c.t, err)
		if code, details := read(resp.(R)); !slices.Contains(passing, protocol.Error(code)) {
			c.answers = append(c.answers, fmt.Sprintf("%s: %v %v", kmsg.NameForKey(req.Key()), protocol.ErrorFor(code), details))
			return
		}
	}
}

func (c *conversation) init(epoch int16, timeoutMillis int32) (next int16) {
	req := &kmsg.InitProducerIDRequest{TransactionalID: &c.name, TransactionTimeoutMillis: timeoutMillis, ProducerID: -1, ProducerEpoch: epoch}
	if epoch >= 0 {
		req.ProducerID = c.id
	}
	ask(c, req, func(resp *kmsg.InitProducerIDResponse) (int16, any) {
		if next = resp.ProducerEpoch; resp.ErrorCode == 0 {
			c.id = resp.ProducerID
		}
		return resp.ErrorCode, next
	})
	return next
}

func (c *conversation) end(epoch int16, commit bool) (next int16) {
	req := &kmsg.EndTxnRequest{TransactionalID: c.name, ProducerID: c.id, ProducerEpoch: epoch, Commit: commit}
	ask(c, req, func(resp *kmsg.EndTxnResponse) (int16, any) {
		next = max(epoch, resp.ProducerEpoch)
		return resp.ErrorCode, resp.ProducerEpoch
	})
	return next
}

func (c *conversation) add(epoch int16, partitions ...int32) {
	req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: c.name, ProducerID: c.id, ProducerEpoch: epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: c.name, Partitions: partitions}}}
	ask(c, req, func(resp *kmsg.AddPartitionsToTxnResponse) (int16, any) {
		codes := map[int32]int16{}
		for _, p := range resp.Topics[0].Partitions {
			codes[p.Partition] = p.ErrorCode
		}
		return codes[0], codes
	})
}

func (c *conversation) addOffsets(epoch int16) {
	req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: c.name, ProducerID: c.id, ProducerEpoch: epoch, Group: c.name}
	ask(c, req, func(resp *kmsg.AddOffsetsToTxnResponse) (int16, any) { return resp.ErrorCode, nil })
}

func (c *conversation) offset(epoch int16, generation int32, member string) {
	req := &kmsg.TxnOffsetCommitRequest{TransactionalID: c.name, Group: c.name, ProducerID: c.id, ProducerEpoch: epoch, Generation: generation, MemberID: member,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: c.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(len(c.answers)), LeaderEpoch: -1}}}}}
	ask(c, req, func(resp *kmsg.TxnOffsetCommitResponse) (int16, any) {
		return resp.Topics[0].Partitions[0].ErrorCode, nil
	})
}

func (c *conversation) fetchOffset() {
	req := &kmsg.OffsetFetchRequest{Group: c.name, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: c.name, Partitions: []int32{0}}}}
	ask(c, req, func(resp *kmsg.OffsetFetchResponse) (int16, any) {
		return resp.Topics[0].Partitions[0].ErrorCode, resp.Topics[0].Partitions[0].Offset
	})
}

func (c *conversation) produce(epoch int16, partition, sequence int32) {
	now := time.Now().UnixMilli()
	batch := wire.Batch(wire.AppendRecord(make([]byte, wire.BatchHeaderSize), 0, 0, nil, []byte("v"), nil))
	batch.Seal(wire.BatchHeader{Attributes: wire.Transactional, Count: 1, BaseTime: now, MaxTime: now, ProducerID: c.id, ProducerEpoch: epoch, BaseSequence: sequence})
	req := &kmsg.ProduceRequest{TransactionID: &c.name, Acks: -1, TimeoutMillis: 60_000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: c.name, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}}}}
	ask(c, req, func(resp *kmsg.ProduceResponse) (int16, any) {
		return resp.Topics[0].Partitions[0].ErrorCode, resp.Topics[0].Partitions[0].BaseOffset
	})
}

func (c *conversation) state() kmsg.DescribeTransactionsResponseTransactionState {
	resp, err := (&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{c.name}}).RequestWith(testContext(c.t), c.client)
	requireNoError(c.t, err)
	return resp.TransactionStates[0]
}

func (c *conversation) describe() {
	s := c.state()
	c.answers = append(c.answers, fmt.Sprintln("described:", s.ErrorCode, s.State, s.ProducerEpoch, s.TimeoutMillis, s.StartTimestamp > 0, len(s.Topics)))
}

func (c *conversation) awaitMarkers() {
	awaitStorage(c.t, "the markers", func() bool { return !slices.Contains([]string{"PrepareCommit", "PrepareAbort"}, c.state().State) })
}
