package producer

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// stickyRun is how many bytes of keyless records go to one partition, as in Java's client.
	stickyRun = 16 << 10
	// stickyChoices is how many partitions are compared to find a short queue.
	stickyChoices = 8
)

// topic is the producer's view of one topic. The producer's lock guards it.
type topic struct {
	p        *Producer
	name     string
	id       metadata.TopicID
	err      error // This is why the cluster does not describe it.
	refused  bool  // This says that err is final.
	lastUsed time.Duration
	// A batch is full at batchSize, or behind a backlog at grownBatchSize, which is no less.
	batchSize, grownBatchSize int

	known      []*partition // These are all that it has had, since each keeps its epoch.
	partitions []*partition // These are the ones that it has now.
	available  []*partition // These are the ones with a leader.
	inRack     []*partition // These are the ones with a leader in Config.Rack.
	waiting    waitingQueue

	sticky      *partition
	stickyBytes int
	lastInTurn  int // This is the index in available that RoundRobin chose last.
}

func newTopic(p *Producer, name string) *topic {
	t := &topic{p: p, name: name, lastUsed: p.clock.now()}
	t.resetBatchSizes()
	t.waiting = waitingQueue{topic: t, account: account{failing: true}}
	return t
}

// resetBatchSizes sets them as large as the settings and a request allow.
func (t *topic) resetBatchSizes() {
	room := max(t.p.requestRoom-batchFraming(t.name), 1)
	t.batchSize, t.grownBatchSize = min(t.p.cfg.BatchBytes, room), min(t.p.grownBatchBytes, room)
}

// update brings the topic in line with a snapshot.
func (t *topic) update(cluster *metadata.Cluster) {
	t.err = cluster.TopicErr(t.name)
	code, isCode := errors.AsType[protocol.Error](t.err)
	t.refused = isCode && !code.Retriable()
	if id, ok := cluster.TopicID(t.name); ok && id != t.id {
		t.id = id
		t.resetBatchSizes()
		for _, part := range t.known {
			part.breakSequence()
		}
	}
	count := cluster.PartitionCount(t.name)
	for number := int32(len(t.known)); number < count; number++ {
		t.known = append(t.known, &partition{
			queue: newQueue(t.p.cfg.idempotent()), p: t.p, topic: t, number: number, account: account{failing: true},
		})
	}
	t.partitions, t.available = t.known[:count], t.available[:0]
	t.inRack = t.inRack[:0]
	for _, part := range t.known {
		var to *sender
		leader, epoch, ok := cluster.Leader(metadata.TopicPartition{Topic: t.name, Partition: part.number})
		if ok {
			to = t.p.senderFor(leader)
			t.available = append(t.available, part)
		}
		if ok && leader.Rack != "" && leader.Rack == t.p.cfg.Rack {
			t.inRack = append(t.inRack, part)
		}
		part.setLeader(to, epoch)
		if t.refused {
			part.failOlder(never, t.err)
		}
	}
	if t.sticky != nil && t.sticky.sender == nil {
		t.unstick(t.sticky)
	}
	switch {
	case t.refused:
		t.waiting.failOlder(never, t.err)
	case len(t.available) > 0:
		t.waiting.route()
	}
}

func (t *topic) isEmpty() bool {
	for _, part := range t.known {
		if part.head != nil || part.inFlight > 0 {
			return false
		}
	}
	return t.waiting.head == nil
}

// askForLeaders has the metadata loop look for the topic's leaders, or for the topic itself.
func (t *topic) askForLeaders() {
	if len(t.partitions) == 0 && !t.p.cfg.DisableTopicCreation {
		t.p.client.Metadata().RequestCreation(t.name)
	} else {
		t.p.client.RequestRefresh()
	}
}

// askForAbsentLeaders is for records that pass leaderless partitions by. With
// nothing queued there, only the metadata's expiry would show that a leader is back.
func (t *topic) askForAbsentLeaders() {
	if len(t.available) < len(t.partitions) {
		t.p.client.RequestRefresh()
	}
}

func (t *topic) whyNoLeader() error {
	client := t.p.client
	switch {
	case t.err != nil:
		return cmp.Or(client.LastRefreshErr(), t.err)
	case len(t.partitions) == 0:
		return client.RefreshTrouble()
	}
	return cmp.Or(client.LastRefreshErr(), error(protocol.ErrLeaderNotAvailable))
}

// awaitsFirstMetadata reports whether nothing is known of the topic, and nothing has gone wrong yet.
func (t *topic) awaitsFirstMetadata() bool {
	return t.err == nil && len(t.partitions) == 0 && t.p.client.LastRefreshErr() == nil
}

// partitionChoice is the partition that a call named, if it named one.
type partitionChoice struct {
	partition int32
	named     bool
}

// choose returns the partition for a record. Some partition must be available.
func (t *topic) choose(e *entry, choice partitionChoice) (*partition, error) {
	number := choice.partition
	if !choice.named {
		number = t.p.partitioner.partition(t, e)
		e.goesAnywhere = number < 0
		switch number {
		case AnyPartition:
			if t.sticky == nil || t.stickyBytes >= stickyRun {
				t.moveSticky()
			}
			return t.sticky, nil
		case nextPartition:
			t.lastInTurn = (t.lastInTurn + 1) % len(t.available)
			if t.lastInTurn == 0 {
				t.askForAbsentLeaders()
			}
			return t.available[t.lastInTurn], nil
		}
	}
	if number < 0 || int(number) >= len(t.partitions) {
		t.p.client.RequestRefresh()
		return nil, errNoSuchPartition(number, len(t.partitions))
	}
	return t.partitions[number], nil
}

// moveSticky favours faster brokers by moving, after each run, to the
// shortest of a few queues. Queues on slow or failing nodes stay long.
func (t *topic) moveSticky() {
	t.askForAbsentLeaders()
	var next *partition
	if len(t.inRack) > 0 {
		next = t.shortestQueue(t.inRack)
	}
	if next == nil || next.isFailing() {
		next = t.shortestQueue(t.available)
	}
	t.sticky, t.stickyBytes = next, 0
}

func (t *topic) shortestQueue(among []*partition) (best *partition) {
	n := len(among)
	start, stride := rand.IntN(n), max(n/stickyChoices, 1)
	bestLoad := int64(math.MaxInt64)
	for i := range min(n, stickyChoices) {
		part := among[(start+i*stride)%n]
		load := int64(part.account.bytes)
		if part == t.sticky {
			load++ // This moves on when all else is equal.
		}
		if part.isFailing() {
			load += math.MaxInt32
			part.sender.probe()
		}
		if load < bestLoad {
			best, bestLoad = part, load
		}
	}
	return best
}

// unstick ends the run on part, and reports whether it had any records.
func (t *topic) unstick(part *partition) bool {
	if t.sticky != part {
		return false
	}
	t.sticky = nil
	return t.stickyBytes > 0
}
