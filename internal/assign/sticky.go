package assign

import (
	"cmp"
	"slices"
)

// Sticky balances the partitions as evenly as the subscriptions allow, and
// within that leaves them where they are.
//
// A plan is balanced when no chain of hand-overs leads from one member to
// another that has at least two partitions fewer. Sticky keeps every valid
// claim, deals out the rest, and then shifts load along such chains until none
// is left: first with the newly dealt partitions alone, then with all.
//
// The first pass means that nothing is taken from its owner if any balanced
// plan can do without, so a cooperative group settles in two rounds. When all
// members subscribe to the same topics, the number of moves is the least possible.
func Sticky(members []Member, partitions map[string]int32) Plan {
	g := newGroup(members, partitions)
	return g.plan(g.sticky())
}

func (g *group) sticky() []int32 {
	b := newBalancer(g)
	b.assignUnowned()
	b.balance()
	for m := range b.holdings {
		b.holdings[m].unpin(b.topicOf)
	}
	b.balance()
	return b.owners
}

// holding is what one member holds.
type holding struct {
	// partitions starts with the pinned ones, which the member had before and
	// which stay put in the first pass. Partitions leave from the end.
	partitions []int32
	pinned     int
	// movableTopics covers the topics of the movable partitions. It may have more: it
	// is only made exact when it misleads.
	movableTopics topicSet
}

func (h *holding) movable() []int32 { return h.partitions[h.pinned:] }

func (h *holding) unpin(topicOf []int32) {
	h.pinned = 0
	h.recount(topicOf)
}

func (h *holding) recount(topicOf []int32) {
	clear(h.movableTopics)
	for _, p := range h.movable() {
		h.movableTopics.add(topicOf[p])
	}
}

type balancer struct {
	*group
	subscribed []topicSet // It is indexed by member.
	holdings   []holding  // It is indexed by member.
	owners     []int32    // It is indexed by partition.
	topicOf    []int32    // It is indexed by partition.
	ranking    *ranking
	settled    []bool // A settled member can neither give nor usefully take in this pass.

	subscribersByTopic [][]int32 // It is built when a chain is first needed.
}

func newBalancer(g *group) *balancer {
	b := &balancer{
		group:      g,
		subscribed: g.subscriptions(),
		holdings:   make([]holding, len(g.order)),
		owners:     g.claims(),
		settled:    make([]bool, len(g.order)),
	}
	b.topicOf = make([]int32, len(b.owners))
	load := make([]int32, len(g.order))
	for t := range int32(len(g.topics)) {
		for p := g.first[t]; p < g.first[t+1]; p++ {
			b.topicOf[p] = t
			if m := b.owners[p]; m != nobody && b.subscribed[m].has(t) {
				load[m]++
			} else {
				b.owners[p] = nobody
			}
		}
	}
	for m := range b.holdings {
		room := max(int(load[m]), len(b.owners)/len(b.holdings)+1)
		b.holdings[m] = holding{make([]int32, 0, room), int(load[m]), newTopicSet(len(g.topics))}
	}
	b.fillHoldings()
	b.ranking = newRanking(load, len(b.owners))
	return b
}

// fillHoldings lists the kept partitions by number first and topic second, so that
// a member that must give some up gives a little of every topic, not one whole.
func (b *balancer) fillHoldings() {
	topics := make([]int32, len(b.topics))
	for t := range topics {
		topics[t] = int32(t)
	}
	for number := int32(0); len(topics) > 0; number++ {
		longer := topics[:0]
		for _, t := range topics {
			p, exists := b.partition(t, number)
			if !exists {
				continue
			}
			longer = append(longer, t)
			if m := b.owners[p]; m != nobody {
				b.holdings[m].partitions = append(b.holdings[m].partitions, p)
			}
		}
		topics = longer
	}
}

// assignUnowned gives each partition without an owner to its lightest subscriber. Topics
// with few subscribers go first, which leaves little to correct.
func (b *balancer) assignUnowned() {
	demand := make([]int32, len(b.topics))
	for _, wanted := range b.subscribed {
		for t := range wanted.all {
			demand[t]++
		}
	}
	var topics []int32
	for t, subscribers := range demand {
		if subscribers > 0 {
			topics = append(topics, int32(t))
		}
	}
	slices.SortStableFunc(topics, func(s, t int32) int { return cmp.Compare(demand[s], demand[t]) })

	for _, t := range topics {
		for p := b.first[t]; p < b.first[t+1]; p++ {
			if b.owners[p] == nobody {
				b.give(p, b.lightestSubscriber(t))
			}
		}
	}
}

func (b *balancer) lightestSubscriber(t int32) int32 {
	for _, m := range b.ranking.members {
		if b.subscribed[m].has(t) {
			return m
		}
	}
	panic("assign: dealing a topic that has no subscriber")
}

func (b *balancer) give(p, m int32) {
	h := &b.holdings[m]
	h.partitions = append(h.partitions, p)
	h.movableTopics.add(b.topicOf[p])
	b.owners[p] = m
	b.ranking.raise(m)
}

// move gives taker the last of giver's movable partitions that taker
// subscribes to, and reports whether there was one.
func (b *balancer) move(giver, taker int32) bool {
	h := &b.holdings[giver]
	for i := len(h.partitions) - 1; i >= h.pinned; i-- {
		if p := h.partitions[i]; b.subscribed[taker].has(b.topicOf[p]) {
			h.partitions = slices.Delete(h.partitions, i, i+1)
			b.ranking.lower(giver)
			b.give(p, taker)
			return true
		}
	}
	return false
}

// balance relieves the heaviest member, one partition at a time, until every
// member is settled or within one of the lightest.
func (b *balancer) balance() {
	clear(b.settled)
	for {
		giver := b.heaviestUnsettled()
		if giver == nobody || len(b.takersFor(giver)) == 0 {
			return
		}
		if !b.relieveDirectly(giver) {
			b.relieveByChain(giver)
		}
	}
}

func (b *balancer) heaviestUnsettled() int32 {
	for _, m := range slices.Backward(b.ranking.members) {
		if !b.settled[m] {
			return m
		}
	}
	return nobody
}

// takersFor returns the members that have at least two partitions fewer than giver.
func (b *balancer) takersFor(giver int32) []int32 {
	return b.ranking.lighterThan(b.ranking.load[giver] - 1)
}

func (b *balancer) relieveDirectly(giver int32) bool {
	h := &b.holdings[giver]
	for _, taker := range b.takersFor(giver) {
		if h.movableTopics.intersects(b.subscribed[taker]) {
			if b.move(giver, taker) {
				return true
			}
			h.recount(b.topicOf)
		}
	}
	return false
}

// relieveByChain searches breadth first for the shortest chain of hand-overs
// from giver to a member with at least two partitions fewer, and carries it out.
// If there is none, all members that the search reached are settled: they are
// within one of the heaviest, and can only hand over to each other.
func (b *balancer) relieveByChain(giver int32) {
	if len(b.holdings[giver].movable()) == 0 {
		b.settled[giver] = true
		return
	}
	if b.subscribersByTopic == nil {
		b.subscribersByTopic = subscribersOf(b.subscribed, len(b.topics))
	}
	searched := newTopicSet(len(b.topics))
	takesFrom := slices.Repeat([]int32{nobody}, len(b.holdings))
	takesFrom[giver] = giver
	reached := []int32{giver}
	for i := 0; i < len(reached); i++ {
		for _, p := range b.holdings[reached[i]].movable() {
			t := b.topicOf[p]
			if searched.has(t) {
				continue
			}
			searched.add(t)
			for _, m := range b.subscribersByTopic[t] {
				if takesFrom[m] != nobody || b.settled[m] {
					continue
				}
				takesFrom[m] = reached[i]
				if b.ranking.load[m] < b.ranking.load[giver]-1 {
					for ; m != giver; m = takesFrom[m] {
						b.move(takesFrom[m], m)
					}
					return
				}
				reached = append(reached, m)
			}
		}
	}
	for _, m := range reached {
		b.settled[m] = true
	}
}
