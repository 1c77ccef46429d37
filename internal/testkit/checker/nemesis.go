package checker

// The nemesis strikes again and again, without waiting for the last fault to
// end. Every throw of its dice is made whatever state the cluster is in, so that
// a seed always means the same faults, though one may find nothing to do.

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/broker/brokertest"
)

// condition is what the nemesis has done to a node.
type condition int

const (
	healthy condition = iota
	isolated
	down
	powerless // down, and without what it had not synced
)

// blow is one throw of the dice: all that any fault needs to know.
type blow struct {
	dice        dice // for what is left
	node, other int32
	lasts       time.Duration
}

// remedy is the end of a fault.
type remedy struct {
	due   time.Time
	what  string
	apply func()
}

type nemesis struct {
	*run
	dice     dice
	nodes    []condition
	full     []bool
	remedies []remedy // in order of time
	errands  sync.WaitGroup

	recreating       atomic.Bool // An errand is between deleting a topic and creating it.
	electedUncleanly bool
}

func newNemesis(r *run, d dice) *nemesis {
	return &nemesis{run: r, dice: d, nodes: make([]condition, r.plan.Nodes), full: make([]bool, r.plan.Nodes)}
}

// rampage returns once every fault has come and gone.
func (n *nemesis) rampage() {
	all := []func(blow){
		n.stop, n.crash, n.crash, n.cutPower, n.cutPower, n.isolate, n.moveLeader, n.moveCoordinator,
		n.cutLink, n.cutClients, n.holdFollower, n.delay, n.fillDisk, n.failRequests, n.dropResponses, n.dropResponses,
		n.rebalance, n.expireMember, n.restartClient, n.restartClient, n.freezeClient,
		n.moveTransactionCoordinator, n.duplicateClient, n.strandRequests, n.strandRequests,
		n.slowClients, n.silenceConnections, n.halfCloseConnections, n.silenceRequests,
		n.stickKey, n.stickKey, n.redeploy,
	}
	for _, w := range n.plan.Workloads {
		if w.fault != nil {
			all = append(all, slices.Repeat([]func(blow){func(b blow) { w.fault(n, b) }}, 6)...)
		}
	}
	// Each schedule favours a few kinds, since some bugs need the same fault several times over.
	for range 3 {
		all = append(all, slices.Repeat([]func(blow){pick(n.dice, all...)}, 4)...)
	}
	for range faultsPerSchedule {
		n.pass(n.dice.upTo(pick(n.dice, 100*time.Millisecond, 2*time.Second, 4*time.Second)))
		for _, a := range n.actors {
			a.stir()
		}
		n.pass(n.dice.upTo(4 * n.plan.Latency))
		node := n.dice.Int32N(int32(n.plan.Nodes))
		pick(n.dice, all...)(blow{
			dice: newDice(n.dice.Uint64(), 0), node: node, other: (node + 1 + n.dice.Int32N(int32(n.plan.Nodes)-1)) % int32(n.plan.Nodes),
			lasts: n.dice.upTo(pick(n.dice, 200*time.Millisecond, 3*time.Second, 10*time.Second)),
		})
	}
	n.relent()
	if n.plan.ShortRetention {
		n.outlastRetention()
		n.relent()
	}
	n.say("nemesis", struck, "no more")
}

// relent waits for the end of every fault.
func (n *nemesis) relent() {
	for len(n.remedies) > 0 {
		n.pass(time.Until(n.remedies[0].due))
	}
	n.errands.Wait()
}

// pass lets time go by, and ends the faults that are due.
func (n *nemesis) pass(d time.Duration) {
	until := time.Now().Add(max(d, 0))
	for len(n.remedies) > 0 && !n.remedies[0].due.After(until) {
		next := n.remedies[0]
		n.remedies = n.remedies[1:]
		time.Sleep(time.Until(next.due))
		n.say("nemesis", struck, "ends: %s", next.what)
		next.apply()
	}
	time.Sleep(time.Until(until))
}

// strike notes a fault, and starts it. Unless start returns nil, that ends it later.
func (n *nemesis) strike(b blow, what string, start func() (end func())) {
	n.say("nemesis", struck, "%s", what)
	if end := start(); end != nil {
		n.remedies = append(n.remedies, remedy{time.Now().Add(b.lasts), what, end})
		slices.SortStableFunc(n.remedies, func(a, b remedy) int { return a.due.Compare(b.due) })
	}
}

func (n *nemesis) inflict(b blow, what string, start func() *brokertest.Fault) {
	n.strike(b, what, func() func() { return start().Optional().End })
}

// errand is for a fault that has to wait for the cluster, which other faults may be holding up.
func (n *nemesis) errand(what string, do func()) {
	n.say("nemesis", struck, "%s", what)
	n.errands.Go(do)
}

// takeAway ends those of some nodes that are running, and starts each again later.
func (n *nemesis) takeAway(b blow, verb string, leaves condition, nodes []int32, end func(int32, ...int32)) {
	nodes = slices.DeleteFunc(nodes, func(node int32) bool { return n.nodes[node] >= down })
	if len(nodes) == 0 {
		return
	}
	n.say("nemesis", struck, "%s %v, in %s", verb, nodes, n.layout())
	end(nodes[0], nodes[1:]...)
	for _, node := range nodes {
		n.nodes[node], b.lasts = leaves, b.dice.upTo(2*b.lasts)
		n.remedies = append(n.remedies, remedy{time.Now().Add(b.lasts), fmt.Sprint("the absence of ", node), func() {
			n.nodes[node] = healthy
			n.cluster.StartNode(node)
		}})
	}
	slices.SortStableFunc(n.remedies, func(a, b remedy) int { return a.due.Compare(b.due) })
}
