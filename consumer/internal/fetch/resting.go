package fetch

// Most of many partitions are, at any moment, only waiting in a fetch session: the
// broker knows what they want, and says nothing of them until it has records. Such
// a partition rests. Plans, requests and replies all pass it over, so their cost
// follows the partitions that move. Anything that happens to it wakes it first.

import "github.com/ottla/ottla/metadata"

// rest is the state of a partition that rests.
type rest struct {
	node   *node // nil if it is awake
	told   *told // taken out of the session meanwhile
	stamp  uint64
	behind bool
}

// restIfIdle lets a partition rest if the fetch that has just been answered has left it nothing to do.
func (f *Fetcher) restIfIdle(n *node, a asked) {
	p := a.Partition
	idle := a.stamp == p.stamp && len(p.segments) == 0 && !p.held() && p.end != unknown &&
		p.err == nil && p.retry.cause == nil && p.replica == noNode
	told := n.session.known[p.TopicPartition]
	if !idle || told == nil || told.offset != p.next.Offset {
		return
	}
	delete(n.session.known, p.TopicPartition)
	if n.resting == nil {
		n.resting = map[metadata.TopicPartition]*Partition{}
	}
	n.resting[p.TopicPartition] = p
	p.rest = rest{n, told, p.stamp, p.behind()}
	if p.rest.behind {
		n.restingBehind++
	}
}

// wake has plans look at a partition again. It must come before any change to its position.
func (f *Fetcher) wake(p *Partition) {
	if n := p.rest.node; n != nil {
		delete(n.resting, p.TopicPartition)
		if p.rest.behind {
			n.restingBehind--
		}
		if n.session.known != nil {
			n.session.known[p.TopicPartition] = p.rest.told
		}
		if n.request != nil { // which includes it, unsaid
			n.request.add(p, p.rest.stamp)
		}
		p.endAt, p.rest = n.answeredAt, rest{}
	}
	if !p.listedAwake {
		p.listedAwake = true
		f.awake = append(f.awake, p)
	}
}

func (f *Fetcher) wakeAll(n *node) {
	for _, p := range n.resting {
		f.wake(p)
	}
}
