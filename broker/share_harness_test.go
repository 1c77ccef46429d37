package broker_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	shareGroup = "workers"
	lockTime   = 30 * time.Second

	accept, release, reject, renew = 1, 2, 3, 4
)

// queue is a share group that reads partition 0 of orders. Nodes 0, 1 and 2 have that, and the first leads.
type queue struct {
	trio
	topic [16]byte
}

// onQueue takes the group's settings as name=value. The group starts at the beginning unless they say otherwise.
func onQueue(t *testing.T, test func(*testing.T, queue), settings ...string) {
	onTrio(t, func(t *testing.T, c trio) {
		q := queue{trio: c, topic: c.orders().describe("orders").TopicID}
		hasCode(t, "the group's settings", q.configure(append([]string{"share.auto.offset.reset=earliest"}, settings...)...), 0)
		test(t, q)
	}, "group.share.session.timeout.ms=3600000")
}

func (q queue) configure(settings ...string) int16 {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: shareGroup}
	for name, value := range pairs(settings) {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	req := &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	return ask[*kmsg.IncrementalAlterConfigsResponse](q.anyNode(), req).Resources[0].ErrorCode
}

func (q queue) toCoordinator() *rawClient { return q.to(q.coordinator(0, shareGroup)) }

// jobs returns one batch of so many records.
func jobs(count int) wire.Batch {
	values := make([]string, count)
	for i := range values {
		values[i] = strconv.Itoa(i)
	}
	return batchOf(values...)
}

// add writes a batch of each size.
func (q queue) add(sizes ...int) {
	w := q.leader()
	for _, size := range sizes {
		w.produce("orders", jobs(size))
	}
}

func (q queue) heartbeat(member string, epoch int32, topics ...string) *kmsg.ShareGroupHeartbeatResponse {
	return ask[*kmsg.ShareGroupHeartbeatResponse](q.toCoordinator(), &kmsg.ShareGroupHeartbeatRequest{
		Version: 1, GroupID: shareGroup, MemberID: member, MemberEpoch: epoch, SubscribedTopicNames: topics,
	})
}

// hasProgress checks the start offset and the lag that an operator is shown.
func (q queue) hasProgress(start, lag int64) {
	q.t.Helper()
	time.Sleep(moment)
	req := &kmsg.DescribeShareGroupOffsetsRequest{Version: 1, Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{
		{GroupID: shareGroup, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: "orders", Partitions: []int32{0}}}},
	}}
	p := ask[*kmsg.DescribeShareGroupOffsetsResponse](q.toCoordinator(), req).Groups[0].Topics[0].Partitions[0]
	equal(q.t, "the start offset and the lag", []int64{p.StartOffset, p.Lag}, []int64{start, lag})
}

func (q queue) resetTo(start int64) int16 {
	return ask[*kmsg.AlterShareGroupOffsetsResponse](q.toCoordinator(), &kmsg.AlterShareGroupOffsetsRequest{GroupID: shareGroup, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
		{Topic: "orders", Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: start}}},
	}}).ErrorCode
}

// worker is a member of a queue, with a share session.
type worker struct {
	queue
	conn         *rawClient
	member       string
	epoch        int32
	wholeBatches bool
}

func (q queue) join(member string) *worker {
	q.t.Helper()
	hasCode(q.t, "join", q.heartbeat(member, 0, "orders").ErrorCode, 0)
	return &worker{queue: q, conn: q.leader(), member: member}
}

// reconnect goes to the present leader, for a new share session.
func (w *worker) reconnect() { w.conn, w.epoch = w.leader(), 0 }

func (w *worker) fetchRequest(records int32, wait time.Duration) *kmsg.ShareFetchRequest {
	req := &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new(shareGroup), MemberID: &w.member, ShareSessionEpoch: w.epoch,
		MaxWaitMillis: int32(wait.Milliseconds()), MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: records, BatchSize: 1 << 20, ShareAcquireMode: 1,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: w.topic, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}},
	}
	if w.wholeBatches {
		req.ShareAcquireMode = 0
	}
	w.epoch++
	return req
}

// acquiredIn shows each acquired run as FIRST-LAST#DELIVERY, or else the error.
func acquiredIn(resp *kmsg.ShareFetchResponse) string {
	if resp.ErrorCode != 0 {
		return codeName(resp.ErrorCode)
	}
	var shown []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				shown = append(shown, codeName(p.ErrorCode))
			}
			for _, a := range p.AcquiredRecords {
				shown = append(shown, fmt.Sprintf("%d-%d#%d", a.FirstOffset, a.LastOffset, a.DeliveryCount))
			}
		}
	}
	return strings.Join(shown, " ")
}

func codeName(code int16) string { return strings.Fields(protocol.Error(code).Error())[0] }

// gets fetches up to so many records, waiting a second at most, and checks what it acquires.
func (w *worker) gets(records int32, want string) *kmsg.ShareFetchResponse {
	w.t.Helper()
	resp := do[*kmsg.ShareFetchResponse](w.conn, w.fetchRequest(records, time.Second))
	equal(w.t, "what "+w.member+" acquired", acquiredIn(resp), want)
	return resp
}

func (w *worker) acknowledgeRequest(first, last int64, kinds ...int8) *kmsg.ShareAcknowledgeRequest {
	req := &kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: new(shareGroup), MemberID: &w.member, ShareSessionEpoch: w.epoch, IsRenewAck: kinds[0] == renew,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: w.topic, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{
			AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{FirstOffset: first, LastOffset: last, AcknowledgeTypes: kinds}},
		}}}},
	}
	w.epoch++
	return req
}

func (w *worker) tryAcknowledge(first, last int64, kinds ...int8) int16 {
	w.t.Helper()
	resp := do[*kmsg.ShareAcknowledgeResponse](w.conn, w.acknowledgeRequest(first, last, kinds...))
	if resp.ErrorCode != 0 {
		return resp.ErrorCode
	}
	return resp.Topics[0].Partitions[0].ErrorCode
}

func (w *worker) acknowledge(first, last int64, kinds ...int8) {
	w.t.Helper()
	hasCode(w.t, "acknowledge", w.tryAcknowledge(first, last, kinds...), 0)
}
