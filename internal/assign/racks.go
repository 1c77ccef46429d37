package assign

// Assigning by rack (KIP-881) has three aims, and gives up none of an earlier one for a later:
// balance, then reading from the member's own rack, then leaving partitions where they are.
// It is solved exactly, as a flow of least cost. A heuristic could find something more to move
// in each round of a cooperative rebalance, and the group would never settle.
//
// Partitions that are alike share a node, which keeps the network small:
//
//	source → holding → pool → rack → member → sink
//	            └─────── kept ────────┘
//
// A pool is the partitions with the same subscribers and the same racks, and a holding is one
// member's part of a pool. Leaving a holding costs a move, going from a pool to a rack costs the
// reads from afar, and each further partition of a member costs more than the one before.

import (
	"encoding/binary"
	"slices"
)

// Racks lists, by topic and partition number, the racks in which a partition can be read.
type Racks map[string][][]string

func (r Racks) of(topic string, number int32) []string {
	if int(number) >= len(r[topic]) {
		return nil
	}
	return r[topic][number]
}

// StickyByRack is as balanced as Sticky. Within that it gives members as many partitions in
// their own racks as it can, and within that it moves as few as it can.
func StickyByRack(members []Member, partitions map[string]int32, racks Racks) Plan {
	g := newGroup(members, partitions)
	owners := g.sticky()
	s := newSites(g, racks)
	if !s.matter() {
		return g.plan(owners)
	}
	audiences, audienceOf := distinctLists(g.subscribers())
	claims := g.claims()
	var units []unit
	for t := range int32(len(g.topics)) {
		for number := range g.first[t+1] - g.first[t] {
			units = append(units, unit{audienceOf[t], s.remoteReads(number, t), claims[g.first[t]+number]})
		}
	}
	return g.plan(s.place(units, audiences, owners))
}

// RangeByRack gives out as many of each topic as Range does. Topics that are equally large and
// have the same subscribers still go side by side, each number to a member in its rack where it can.
func RangeByRack(members []Member, partitions map[string]int32, racks Racks) Plan {
	g := newGroup(members, partitions)
	owners := g.ranges()
	s := newSites(g, racks)
	if !s.matter() {
		return g.plan(owners)
	}
	audiences, audienceOf := distinctLists(g.subscribers())
	type shape struct{ audience, size int32 }
	alike := map[shape][]int32{}
	for t := range int32(len(g.topics)) {
		key := shape{audienceOf[t], g.first[t+1] - g.first[t]}
		alike[key] = append(alike[key], t)
	}
	for key, topics := range alike {
		plain := owners[g.first[topics[0]]:][:key.size]
		units := make([]unit, key.size)
		for number := range key.size {
			units[number] = unit{key.audience, s.remoteReads(number, topics...), plain[number]}
		}
		placed := s.place(units, audiences, plain)
		for _, t := range topics {
			copy(owners[g.first[t]:], placed)
		}
	}
	return g.plan(owners)
}

// distinctLists returns each list once, and for each that it was given its index there.
func distinctLists(lists [][]int32) (distinct [][]int32, indexes []int32) {
	seen := map[string]int32{}
	for _, list := range lists {
		key := listKey(list)
		if _, ok := seen[key]; !ok {
			seen[key] = int32(len(distinct))
			distinct = append(distinct, list)
		}
		indexes = append(indexes, seen[key])
	}
	return distinct, indexes
}

func listKey(list []int32) string {
	var key []byte
	for _, n := range list {
		key = binary.AppendVarint(key, int64(n))
	}
	return string(key)
}

// sites numbers the racks that have both a member and a partition. Number 0 is for all other members.
type sites struct {
	*group
	racks    Racks
	numbers  map[string]int32
	ofMember []int32
}

func newSites(g *group, racks Racks) *sites {
	s := &sites{group: g, racks: racks, numbers: map[string]int32{}, ofMember: make([]int32, len(g.order))}
	served := map[string]bool{}
	for _, topic := range g.topics {
		for _, in := range racks[topic] {
			for _, rack := range in {
				served[rack] = rack != ""
			}
		}
	}
	for m := range s.ofMember {
		rack := g.member(int32(m)).Rack
		if served[rack] && s.numbers[rack] == 0 {
			s.numbers[rack] = int32(len(s.numbers) + 1)
		}
		s.ofMember[m] = s.numbers[rack]
	}
	return s
}

// remoteReads returns, for each rack, how many of the topics a member there would read that partition of from afar.
func (s *sites) remoteReads(number int32, topics ...int32) []int32 {
	reads := slices.Repeat([]int32{int32(len(topics))}, len(s.numbers)+1)
	for _, t := range topics {
		in := s.racks.of(s.topics[t], number)
		for i, rack := range in {
			if site := s.numbers[rack]; site != 0 && !slices.Contains(in[:i], rack) {
				reads[site]--
			}
		}
	}
	return reads
}

// matter is false if no member's rack has a partition, or if each one's has them all.
func (s *sites) matter() bool {
	for t := range int32(len(s.topics)) {
		for number := int32(0); len(s.numbers) > 0 && number < s.first[t+1]-s.first[t]; number++ {
			if slices.Contains(s.remoteReads(number, t)[1:], 1) {
				return true
			}
		}
	}
	return false
}

// unit is what goes to one member whole: a partition, or one number of several topics.
type unit struct {
	audience int32   // It is the index of the list of members that may have it.
	remote   []int32 // It is indexed by rack.
	holder   int32   // Giving it to another member is a move.
}

// junction is a node, with the units that reach it and the edges by which they leave.
type junction struct {
	node  int32
	units []int32
	exits []exit
}

type exit struct {
	edge int32
	to   *junction
}

// placement is the network for one call of place.
type placement struct {
	*network
	sites      *sites
	audiences  [][]int32
	remoteCost int64

	members                []*junction
	holdings, pools, racks []*junction
	holdingOf              map[holdingKey]*junction
	poolOf                 map[poolKey]*junction
	racksOf                map[int32][]*junction // It is by audience, and then by rack.
}

type poolKey struct {
	audience int32
	remote   string
}

type holdingKey struct {
	pool   *junction
	holder int32
}

// place returns an owner for each unit. balanced has owners that are as even as can be, whatever their racks.
func (s *sites) place(units []unit, audiences [][]int32, balanced []int32) []int32 {
	// A change of plan is a cycle in the network, which meets a member or a holding at most once.
	longestCycle := int64(len(units) + len(s.order) + 1)
	p := &placement{
		network: newNetwork(), sites: s, audiences: audiences, remoteCost: longestCycle,
		holdingOf: map[holdingKey]*junction{}, poolOf: map[poolKey]*junction{}, racksOf: map[int32][]*junction{},
	}
	var allRemote int64
	for _, u := range units {
		allRemote += int64(u.remote[0])
	}
	p.addMembers(balanced, (allRemote+1)*p.remoteCost)
	for i, u := range units {
		holding := p.holding(u)
		holding.units = append(holding.units, int32(i))
	}
	for _, holding := range p.holdings {
		p.addEdge(source, holding.node, int32(len(holding.units)), 0)
	}
	p.solve()

	for _, j := range slices.Concat(p.holdings, p.pools, p.racks) {
		p.deal(j)
	}
	owners := slices.Repeat([]int32{nobody}, len(units))
	for m, member := range p.members {
		for _, i := range member.units {
			owners[i] = int32(m)
		}
	}
	return owners
}

// addMembers lets each member have one unit more or fewer than in balanced, since no equally even plan differs by more.
func (p *placement) addMembers(balanced []int32, loadCost int64) {
	loads := make([]int32, len(p.sites.order))
	for _, m := range balanced {
		if m != nobody {
			loads[m]++
		}
	}
	// Only the order of the costs matters, and ranks keep them far from overflow.
	var levels []int32
	for _, load := range loads {
		levels = append(levels, load, load+1)
	}
	levels = slices.Compact(slices.Sorted(slices.Values(levels)))
	for _, load := range loads {
		member := p.junction(&p.members)
		rank, _ := slices.BinarySearch(levels, load)
		p.addEdge(member.node, sink, max(load-1, 0), 0)
		p.addEdge(member.node, sink, min(load, 1), int64(rank+1)*loadCost)
		p.addEdge(member.node, sink, 1, int64(rank+2)*loadCost)
	}
}

func (p *placement) junction(among *[]*junction) *junction {
	j := &junction{node: p.addNode()}
	*among = append(*among, j)
	return j
}

func (p *placement) connect(from, to *junction, cost int64) {
	from.exits = append(from.exits, exit{p.addEdge(from.node, to.node, unlimited, cost), to})
}

func (p *placement) holding(u unit) *junction {
	if _, subscribes := slices.BinarySearch(p.audiences[u.audience], u.holder); !subscribes {
		u.holder = nobody
	}
	key := holdingKey{p.pool(u), u.holder}
	if p.holdingOf[key] == nil {
		holding := p.junction(&p.holdings)
		if u.holder != nobody {
			p.connect(holding, p.members[u.holder], int64(u.remote[p.sites.ofMember[u.holder]])*p.remoteCost)
		}
		p.connect(holding, key.pool, 1)
		p.holdingOf[key] = holding
	}
	return p.holdingOf[key]
}

func (p *placement) pool(u unit) *junction {
	key := poolKey{u.audience, listKey(u.remote)}
	if p.poolOf[key] == nil {
		pool := p.junction(&p.pools)
		for site, rack := range p.racksFor(u.audience) {
			p.connect(pool, rack, int64(u.remote[site])*p.remoteCost)
		}
		p.poolOf[key] = pool
	}
	return p.poolOf[key]
}

// racksFor returns a node for each rack, which leads to an audience's members there.
func (p *placement) racksFor(audience int32) []*junction {
	if p.racksOf[audience] == nil {
		for range len(p.sites.numbers) + 1 {
			p.racksOf[audience] = append(p.racksOf[audience], p.junction(&p.racks))
		}
		for _, m := range p.audiences[audience] {
			p.connect(p.racksOf[audience][p.sites.ofMember[m]], p.members[m], 0)
		}
	}
	return p.racksOf[audience]
}

// deal passes a junction's units on as the flow says. It deals them in turn, so that each member gets some of every topic.
func (p *placement) deal(j *junction) {
	slices.Sort(j.units)
	units := j.units
	for turn, exits := int32(0), j.exits; len(exits) > 0; turn++ {
		exits = slices.DeleteFunc(exits, func(e exit) bool { return p.flow(e.edge) <= turn })
		for _, e := range exits {
			e.to.units = append(e.to.units, units[0])
			units = units[1:]
		}
	}
}
