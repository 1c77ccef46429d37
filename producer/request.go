package producer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// request is one Produce request. It ends when both its write and its response
// have, in either order, because until then its buffers cannot be reused.
type request struct {
	sender     *sender
	addr       string
	batches    []sentBatch // Once it is written, they are sorted by topic and partition.
	size       int         // This is the size of the batches before compression.
	sentAt     time.Duration
	response   kmsg.ProduceResponse
	err        error
	unfinished int // This counts down the write and the response.
	onResponse func(error)
}

// sentBatch is a batch in a request. It has its own copy of the numbers, as the
// batch may fail, and its queue begin a new epoch, before the request ends.
type sentBatch struct {
	batch    *batch
	part     *partition
	topicID  metadata.TopicID
	number   numbering
	response *kmsg.ProduceResponseTopicPartition
}

func (s sentBatch) compare(topic string, partition int32) int {
	return core.ComparePartitions(metadata.TopicPartition{Topic: s.part.topic.name, Partition: s.part.number}, metadata.TopicPartition{Topic: topic, Partition: partition})
}

func newRequest(s *sender) *request {
	r := &request{sender: s}
	r.onResponse = func(err error) {
		s.p.mu.Lock()
		defer s.p.mu.Unlock()
		r.err = err
		r.finishOne()
	}
	return r
}

func (r *request) reset(addr string) { r.addr, r.unfinished = addr, 2 }

func (r *request) add(b *batch) {
	b.part.lastSize = b.size()
	b.part.windowFilled = b.part.windowFilled || b.part.inFlight == maxInFlight
	r.size += b.size()
	r.batches = append(r.batches, sentBatch{batch: b, part: b.part, topicID: b.part.topic.id, number: b.number})
}

func (r *request) written() {
	r.sender.p.mu.Lock()
	defer r.sender.p.mu.Unlock()
	for _, sent := range r.batches {
		sent.part.returnBuffer(sent.batch, awaitingResponse)
	}
	r.finishOne()
}

func (r *request) finishOne() {
	r.unfinished--
	if r.unfinished == 0 {
		r.end()
	}
}

func (r *request) end() {
	s, p := r.sender, r.sender.p
	now, stale := p.clock.now(), false
	var hints []metadata.LeaderHint
	if r.err == nil {
		hints = r.readResponse()
		s.pace.answered(r.size, s.account.bytes, now+r.throttle())
		s.nearby = s.nearby || now-r.sentAt < nearbyRoundTrip
	} else {
		s.pace.lost(r.size, now)
	}
	for _, sent := range r.batches {
		a := r.outcome(sent)
		stale = stale || a.err != nil && (a.code == 0 || a.code.StaleMetadata())
		sent.part.endAttempt(sent, a, now)
	}
	if !s.isBehind() {
		s.pace.reliefs++
		p.budget.waiting.wakeFirst()
	}
	hinted := len(hints) > 0 && p.client.Metadata().Hint(hints, r.hintedNodes())
	if hinted && !p.closing {
		p.follow(p.client.Cluster())
	} else if stale && p.ctx.Err() == nil {
		p.client.RequestRefresh()
	}
	clear(r.batches)
	r.batches, r.response = r.batches[:0], kmsg.ProduceResponse{}
	r.size = 0
	s.putRequest(r)
	if len(s.queued) > 0 {
		s.alarm.ringBy(0)
	}
}

// throttle returns how long the response asks the producer to hold back.
func (r *request) throttle() time.Duration {
	millis, clientWaits := r.response.Throttle()
	if !clientWaits {
		return 0
	}
	return min(max(time.Duration(millis)*time.Millisecond, 0), r.sender.p.cfg.DeliveryTimeout)
}

// readResponse gives each batch its part of the response, and returns the new leaders named there.
func (r *request) readResponse() (hints []metadata.LeaderHint) {
	for _, t := range r.response.Topics {
		if r.response.Version > wire.LastProduceByName {
			t.Topic = r.topicName(t.TopicID)
		}
		for i := range t.Partitions {
			response := &t.Partitions[i]
			at, found := slices.BinarySearchFunc(r.batches, response.Partition, func(s sentBatch, partition int32) int { return s.compare(t.Topic, partition) })
			if !found {
				continue
			}
			r.batches[at].response = response
			if leader := response.CurrentLeader; response.ErrorCode != 0 && leader.LeaderID >= 0 {
				hints = append(hints, metadata.LeaderHint{
					TopicPartition: metadata.TopicPartition{Topic: t.Topic, Partition: response.Partition},
					Leader:         leader.LeaderID, LeaderEpoch: leader.LeaderEpoch,
				})
			}
		}
	}
	return hints
}

func (r *request) topicName(id metadata.TopicID) string {
	if name, ok := r.sender.p.cluster.TopicName(id); ok {
		return name
	}
	for _, sent := range r.batches { // The topic has been deleted since.
		if sent.topicID == id {
			return sent.part.topic.name
		}
	}
	return ""
}

func (r *request) hintedNodes() []metadata.Node {
	nodes := make([]metadata.Node, len(r.response.Brokers))
	for i, b := range r.response.Brokers {
		nodes[i] = metadata.Node{ID: b.NodeID, Host: b.Host, Port: b.Port, Rack: wire.Text(b.Rack)}
	}
	return nodes
}

func (r *request) outcome(sent sentBatch) attempt {
	switch {
	case r.err != nil:
		return attempt{err: r.err, notSent: errors.Is(r.err, conn.ErrNotSent)}
	case r.sender.p.cfg.Acks == AcksNone:
		return attempt{offset: -1}
	case sent.response == nil:
		return attempt{err: fmt.Errorf("%s: %w: the reply leaves out a partition", r.addr, protocol.ErrMalformed)}
	case sent.response.ErrorCode == 0:
		return attempt{offset: sent.response.BaseOffset}
	}
	code := protocol.Error(sent.response.ErrorCode)
	err := fmt.Errorf("%s: %w", r.addr, code)
	if code == protocol.ErrClusterAuthorizationFailed && sent.number.id >= 0 {
		err = fmt.Errorf("%s: %w", r.addr, errIdempotenceDenied)
	}
	explanation := sent.response.ErrorMessage
	if blamed := sent.response.ErrorRecords; len(blamed) > 0 && blamed[0].ErrorMessage != nil {
		explanation = blamed[0].ErrorMessage
	}
	if explanation != nil && *explanation != "" {
		err = fmt.Errorf("%w: %.500q", err, *explanation)
	}
	return attempt{code: code, err: err}
}
