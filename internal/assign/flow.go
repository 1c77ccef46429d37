package assign

import (
	"math"
	"slices"
)

// network finds the cheapest of the largest flows from its source to its sink.
type network struct {
	edges []edge    // The reverse of edge e is e^1.
	from  [][]int32 // It lists the edges that leave each node.
}

type edge struct {
	to   int32
	room int32
	cost int64
}

const (
	source, sink int32 = 0, 1
	unlimited          = math.MaxInt32
)

func newNetwork() *network { return &network{from: make([][]int32, 2)} }

func (n *network) addNode() int32 {
	n.from = append(n.from, nil)
	return int32(len(n.from) - 1)
}

func (n *network) addEdge(from, to, room int32, cost int64) (e int32) {
	e = int32(len(n.edges))
	n.edges = append(n.edges, edge{to, room, cost}, edge{from, 0, -cost})
	n.from[from] = append(n.from[from], e)
	n.from[to] = append(n.from[to], e^1)
	return e
}

func (n *network) flow(e int32) int32 { return n.edges[e^1].room }

// solve fills all the cheapest paths, and then the next cheapest, until none is left.
// There are few different costs, so there are few rounds however large the flow is.
func (n *network) solve() {
	for {
		cost := n.cheapestPaths()
		if cost[sink] == math.MaxInt64 {
			return
		}
		isCheapest := func(from int32, e edge) bool { return e.room > 0 && cost[from]+e.cost == cost[e.to] }
		for depth := n.depths(isCheapest); depth[sink] >= 0; depth = n.depths(isCheapest) {
			leadsOn := func(from int32, e edge) bool { return depth[e.to] == depth[from]+1 && isCheapest(from, e) }
			n.push(source, unlimited, leadsOn, make([]int, len(n.from)))
		}
	}
}

// cheapestPaths returns the least cost of reaching each node. Reverse edges cost less than nothing, so it is Bellman and Ford's search.
func (n *network) cheapestPaths() []int64 {
	cost := slices.Repeat([]int64{math.MaxInt64}, len(n.from))
	cost[source] = 0
	queued := make([]bool, len(n.from))
	for queue := []int32{source}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		queued[from] = false
		for _, i := range n.from[from] {
			e := n.edges[i]
			if e.room == 0 || cost[from]+e.cost >= cost[e.to] {
				continue
			}
			cost[e.to] = cost[from] + e.cost
			if !queued[e.to] {
				queued[e.to] = true
				queue = append(queue, e.to)
			}
		}
	}
	return cost
}

// depths returns the fewest usable edges that lead to each node, or -1.
func (n *network) depths(usable func(int32, edge) bool) []int32 {
	depth := slices.Repeat([]int32{-1}, len(n.from))
	depth[source] = 0
	for queue := []int32{source}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		for _, i := range n.from[from] {
			if e := n.edges[i]; depth[e.to] < 0 && usable(from, e) {
				depth[e.to] = depth[from] + 1
				queue = append(queue, e.to)
			}
		}
	}
	return depth
}

// push sends up to most from a node to the sink, and returns how much went. spent counts each node's edges that take no more.
func (n *network) push(from, most int32, usable func(int32, edge) bool, spent []int) (sent int32) {
	if from == sink {
		return most
	}
	for ; spent[from] < len(n.from[from]); spent[from]++ {
		i := n.from[from][spent[from]]
		if !usable(from, n.edges[i]) {
			continue
		}
		went := n.push(n.edges[i].to, min(most-sent, n.edges[i].room), usable, spent)
		n.edges[i].room -= went
		n.edges[i^1].room += went
		sent += went
		if sent == most {
			break
		}
	}
	return sent
}
