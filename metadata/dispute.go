package metadata

// The cache overrules a reply that has an older leader epoch, or fewer partitions,
// than it knows of, because brokers lag. But what it knows may be the wrong part:
// one reply can be garbled, and a cluster can be restored from a backup. So each
// partition that is overruled has a dispute, which any reply that agrees with the
// cache ends. The cache yields once the dispute has lasted, and enough nodes have
// taken part in it. One node that is cut off from its controller is never enough,
// since following it could have a consumer reset its position.

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// usualLag is how long a broker may lag before it is worth asking another.
	usualLag = 2 * time.Second
	// disputeTime is how long the cluster must keep contradicting the cache.
	disputeTime = 10 * time.Second
	// maxWitnesses is enough nodes in a cluster of any size. In a small one, most of them are.
	maxWitnesses = 3
)

type dispute struct {
	epoch     int32 // It is the cache's leader epoch for the partition.
	since     time.Time
	witnesses []string // They are the addresses of the nodes that have contradicted it.
}

// hearing weighs one reply against the open disputes.
type hearing struct {
	now     time.Time
	witness string // It is empty unless the reply came from an address that it lists.
	needed  int
	before  map[TopicPartition]dispute
	open    map[TopicPartition]dispute
	// wantsWitness says that a dispute has outlasted the usual lag, and has too few witnesses.
	wantsWitness bool
}

func newHearing(now time.Time, source string, reply *kmsg.MetadataResponse, before map[TopicPartition]dispute) *hearing {
	h := &hearing{now: now, before: before}
	if len(reply.Brokers) > 1 {
		h.needed = min(len(reply.Brokers)/2+1, maxWitnesses)
	}
	// A seed may be another name for a node that has already been counted.
	if slices.ContainsFunc(reply.Brokers, func(b kmsg.MetadataResponseBroker) bool { return Node{Host: b.Host, Port: b.Port}.Addr() == source }) {
		h.witness = source
	}
	return h
}

// overturns notes that the reply contradicts what is known of a partition, and reports whether the cache must yield.
func (h *hearing) overturns(known Partition) bool {
	d, found := h.before[known.TopicPartition]
	if !found || d.epoch != known.LeaderEpoch {
		d = dispute{epoch: known.LeaderEpoch, since: h.now}
	}
	if h.witness != "" && !slices.Contains(d.witnesses, h.witness) {
		d.witnesses = append(d.witnesses, h.witness)
	}
	age, witnessed := h.now.Sub(d.since), len(d.witnesses) >= h.needed
	if witnessed && age >= disputeTime {
		return true
	}
	h.wantsWitness = h.wantsWitness || !witnessed && age >= usualLag
	h.keep(known.TopicPartition, d)
	return false
}

func (h *hearing) keep(tp TopicPartition, d dispute) {
	if h.open == nil {
		h.open = map[TopicPartition]dispute{}
	}
	h.open[tp] = d
}

// remaining returns the disputes that go on: those that the reply has renewed, and
// those of the topics that are still known and that it did not describe.
func (h *hearing) remaining(reply *kmsg.MetadataResponse, known map[string]topic) map[TopicPartition]dispute {
	if len(h.before) == 0 {
		return h.open
	}
	described := map[string]bool{}
	for _, t := range reply.Topics {
		if t.Topic != nil && t.ErrorCode == 0 {
			described[*t.Topic] = true
		}
	}
	for tp, d := range h.before {
		if _, kept := known[tp.Topic]; kept && !described[tp.Topic] {
			h.keep(tp, d)
		}
	}
	return h.open
}
