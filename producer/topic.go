package producer

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// stickyRun is how many bytes of keyless records go to one partition, as in Java's client.
	stickyRun = 16 << 10
	// stickyChoices is how many partitions are compared to find a short queue.
	stickyChoices = 8

	maxPartition = math.MaxInt32 - 1
)

// topic is the producer's view of one topic.
type topic struct {
	name      string
	id        metadata.TopicID
	err       error // why the cluster does not describe it
	refused   bool  // err is final
	batchSize int
	lastUsed  time.Duration

	created    []*partition // every partition it has had, since each keeps its epoch
	partitions []*partition // those it has now
	available  []*partition // those with a leader
	// waiting holds records, in order, while no partition is available. There a
	// record's offset delta carries its target.
	waiting *partition

	sticky      *partition
	stickyBytes int
	turn        int
}

func (t target) encode() int32 {
	if t.named {
		return t.partition + 1
	}
	return 0
}

func decodeTarget(encoded int32) target { return target{partition: encoded - 1, named: encoded > 0} }

func (p *Producer) topicFor(name string) (*topic, error) {
	switch {
	case p.closing:
		return nil, errClosed
	case p.fatal != nil:
		p.client.RequestRefresh()
		return nil, p.fatal
	}
	p.follow(p.client.Cluster())
	t := p.lastTopic
	if t == nil || t.name != name {
		if t = p.topics[name]; t == nil {
			t = p.addTopic(strings.Clone(name))
		}
		p.lastTopic = t
	}
	if t.refused {
		if !errors.Is(t.err, protocol.ErrInvalidTopic) {
			p.client.RequestRefresh() // the permission may have come
		}
		return nil, t.err
	}
	return t, nil
}

func (p *Producer) addTopic(name string) *topic {
	if !p.cfg.DisableTopicCreation {
		p.client.Metadata().RequestCreation(name)
	}
	p.client.Metadata().Hold(name)
	p.follow(p.client.Cluster())
	t := &topic{name: name, batchSize: p.largestBatch(name), lastUsed: p.clock.now()}
	t.waiting = p.newPartition(t, -1)
	p.topics[name] = t
	p.followTopic(t)
	p.steward.ringBy(t.lastUsed + tidyInterval)
	return t
}

// largestBatch returns the size of a full batch, which fits in a request.
func (p *Producer) largestBatch(topic string) int {
	return max(min(p.cfg.BatchBytes, p.requestRoom()-batchFraming(topic)), 1)
}

func (p *Producer) newPartition(t *topic, number int32) *partition {
	return &partition{queue: newQueue(p.cfg.idempotent()), topic: t, number: number, stuck: true}
}

// follow brings every topic in line with a snapshot.
func (p *Producer) follow(cluster *metadata.Cluster) {
	if cluster == p.cluster {
		return
	}
	p.cluster = cluster
	for _, s := range p.senders {
		if node, ok := cluster.Node(s.node.ID); ok {
			s.node = node
		}
	}
	for _, t := range p.topics {
		p.followTopic(t)
	}
	p.announceRoom()
}

func (p *Producer) followTopic(t *topic) {
	t.err = p.cluster.TopicErr(t.name)
	var code protocol.Error
	t.refused = errors.As(t.err, &code) && !code.Retriable()
	if id, ok := p.cluster.TopicID(t.name); ok && id != t.id {
		t.id, t.batchSize = id, p.largestBatch(t.name)
		for _, part := range t.created {
			part.restart()
		}
	}
	count := p.cluster.PartitionCount(t.name)
	for number := int32(len(t.created)); number < count; number++ {
		t.created = append(t.created, p.newPartition(t, number))
	}
	t.partitions, t.available = t.created[:count], t.available[:0]
	for _, part := range t.created {
		var to *sender
		leader, epoch, ok := p.cluster.Leader(metadata.TopicPartition{Topic: t.name, Partition: part.number})
		if ok {
			to, t.available = p.senderFor(leader), append(t.available, part)
		}
		if p.setLeader(part, to, epoch); t.refused {
			p.failQueued(part, never, t.err)
		}
	}
	if t.sticky != nil && t.sticky.sender == nil {
		t.unstick(t.sticky)
	}
	switch {
	case t.refused:
		p.failQueued(t.waiting, never, t.err)
	case len(t.available) > 0:
		p.routeWaiting(t)
	}
}

// routeWaiting moves the records that waited for metadata to their partitions.
func (p *Producer) routeWaiting(t *topic) {
	for t.waiting.head != nil {
		b := t.waiting.head
		from := arrival{b.created, b.cohort, true}
		for r := range b.records() {
			to := decodeTarget(r.offsetDelta)
			if part, err := p.choose(t, &r.entry, to); err != nil {
				p.failAlone(t.waiting, r.to, from, err)
			} else {
				p.place(part, &r.entry, to, r.to, from)
			}
		}
		b.settled = true
		p.release(t.waiting.pop())
		p.retire(b)
	}
}

// askForLeader has the metadata loop look for a partition's leader, or for its topic.
func (p *Producer) askForLeader(part *partition) {
	if len(part.topic.partitions) == 0 && !p.cfg.DisableTopicCreation {
		p.client.Metadata().RequestCreation(part.topic.name)
	} else {
		p.client.RequestRefresh()
	}
}

// askForAbsentLeaders is for records that pass leaderless partitions by: with
// nothing queued there, only the metadata's expiry would show that a leader is back.
func (p *Producer) askForAbsentLeaders(t *topic) {
	if len(t.available) < len(t.partitions) {
		p.client.RequestRefresh()
	}
}

// choose returns the partition for a record, or the waiting room.
func (p *Producer) choose(t *topic, e *entry, to target) (*partition, error) {
	if len(t.available) == 0 {
		return t.waiting, nil
	}
	count, number := int32(len(t.partitions)), to.partition
	if !to.named {
		switch number = p.partitionOf(t, e, count); number {
		case AnyPartition:
			if t.sticky == nil || t.stickyBytes >= stickyRun {
				p.askForAbsentLeaders(t)
				t.moveSticky()
			}
			return t.sticky, nil
		case nextPartition:
			if t.turn = (t.turn + 1) % len(t.available); t.turn == 0 {
				p.askForAbsentLeaders(t)
			}
			return t.available[t.turn], nil
		}
	}
	if number < 0 || number >= count {
		p.client.RequestRefresh()
		return nil, fmt.Errorf("there is no partition %d, as the topic has %d: %w", number, count, protocol.ErrUnknownTopicOrPartition)
	}
	return t.partitions[number], nil
}

// scratch holds the copy of a record that a partitioner sees. Handing over the
// caller's slices would make them escape to the heap under every partitioner.
type scratch struct {
	bytes   []byte
	headers []protocol.Header
}

func (p *Producer) partitionOf(t *topic, e *entry, count int32) int32 {
	s := &p.scratch
	switch kind, isBuiltin := p.cfg.Partitioner.(builtin); {
	case isBuiltin && e.key == nil:
		return kind.place(nil, count)
	case isBuiltin && kind == murmur2Keys:
		return javaPartition(e.key, count)
	case isBuiltin:
		s.bytes = append(append(s.bytes[:0], 0), e.key...) // the extra byte keeps an empty key from being nil
		return kind.place(s.bytes[1:], count)
	}
	s.bytes = wire.AppendRecord(s.bytes[:0], 0, 0, e.key, e.value, e.headers)
	var r wire.Record
	_, _ = r.Decode(s.bytes) // it was encoded on the line above
	s.headers = r.AppendHeaders(s.headers[:0])
	return p.cfg.Partitioner.Partition(ottla.Record{Topic: t.name, Key: r.Key, Value: r.Value, Headers: s.headers, Time: time.UnixMilli(e.time)}, p.cluster)
}

// moveSticky favours faster brokers by moving, after each run, to the
// shortest of a few queues. Queues on slow or failing nodes stay long.
func (t *topic) moveSticky() {
	n := len(t.available)
	start, stride := rand.IntN(n), max(n/stickyChoices, 1)
	var best *partition
	bestLoad := int64(math.MaxInt64)
	for i := range min(n, stickyChoices) {
		part := t.available[(start+i*stride)%n]
		load := int64(part.bytes)
		if part == t.sticky {
			load++ // move on when all else is equal
		}
		if part.inTrouble() {
			load += math.MaxInt32
			part.sender.probe()
		}
		if load < bestLoad {
			best, bestLoad = part, load
		}
	}
	t.sticky, t.stickyBytes = best, 0
}

// unstick ends the run on part, and reports whether it had any records.
func (t *topic) unstick(part *partition) bool {
	if t.sticky != part {
		return false
	}
	t.sticky = nil
	return t.stickyBytes > 0
}
