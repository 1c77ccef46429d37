package checker

// The nemesis strikes again and again, without waiting for the last fault to
// end. Every throw of its dice is made whatever state the cluster is in, so that
// a seed always means the same faults, though one may find nothing to do.

import (
	"fmt"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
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
	for len(n.remedies) > 0 {
		n.pass(time.Until(n.remedies[0].due))
	}
	n.errands.Wait()
	n.say("nemesis", struck, "no more")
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
	if nodes = slices.DeleteFunc(nodes, func(node int32) bool { return n.nodes[node] >= down }); len(nodes) == 0 {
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

// layout gives the leader and the in-sync replicas of each partition of the events.
func (n *nemesis) layout() (text []string) {
	for _, p := range n.partitions(eventsTopic) {
		text = append(text, fmt.Sprintf("%v:%d%v", p.TopicPartition, p.Leader, p.InSync))
	}
	return text
}

func (n *nemesis) victims(b blow) []int32 {
	return pick(b.dice, []int32{b.node}, []int32{b.node}, []int32{b.node}, []int32{b.node, b.other}, []int32{0, 1, 2})
}

func (n *nemesis) stop(b blow) {
	n.takeAway(b, "stop", down, []int32{b.node}, func(node int32, _ ...int32) { n.cluster.StopNode(node) })
}

func (n *nemesis) crash(b blow) { n.takeAway(b, "crash", down, n.victims(b), n.cluster.CrashNode) }

// cutPower keeps within the promise: unless every write is synced, it spares an in-sync replica of each partition.
func (n *nemesis) cutPower(b blow) {
	victims := n.victims(b)
	if !n.plan.SyncEveryWrite {
		synctest.Wait() // so that no ISR changes between the look and the cut
		spared := func(node int32) bool { return !slices.Contains(victims, node) && n.nodes[node] != powerless }
		partitions := n.partitions(eventsTopic, copiesTopic, "__consumer_offsets", "__transaction_state")
		if len(partitions) == 0 || slices.ContainsFunc(partitions, func(p metadata.Partition) bool { return !slices.ContainsFunc(p.InSync, spared) }) {
			n.takeAway(b, "crash, as a power cut would break the promise,", down, victims, n.cluster.CrashNode)
			return
		}
	}
	n.takeAway(b, "cut the power of", powerless, victims, n.cluster.CutPower)
}

func (n *nemesis) isolate(b blow) {
	if n.nodes[b.node] != healthy {
		return
	}
	n.strike(b, fmt.Sprint("isolate ", b.node), func() func() {
		n.nodes[b.node] = isolated
		n.cluster.Isolate(b.node)
		return func() {
			if n.nodes[b.node] == isolated {
				n.nodes[b.node] = healthy
				n.cluster.Heal(b.node)
			}
		}
	})
}

func (n *nemesis) moveLeader(b blow) {
	partition := b.dice.Int32N(eventsPartitions)
	n.errand(fmt.Sprintf("move the leader of %s-%d", eventsTopic, partition), func() { n.cluster.MoveLeader(eventsTopic, partition) })
}

func (n *nemesis) moveCoordinator(b blow) {
	group := pick(b.dice, billingGroup, copyingGroup)
	n.errand("move the coordinator of "+group, func() { n.cluster.MoveCoordinator(group) })
}

func (n *nemesis) moveTransactionCoordinator(b blow) {
	id := pick(b.dice, append(copierNames(), transactorName)...)
	n.errand("move the coordinator of "+id, func() { n.cluster.MoveTransactionCoordinator(id) })
}

func (n *nemesis) cutLink(b blow) {
	n.inflict(b, fmt.Sprintf("cut %d from %d", b.node, b.other), func() *brokertest.Fault { return n.cluster.CutLink(b.node, b.other) })
}

func (n *nemesis) cutClients(b blow) {
	n.inflict(b, fmt.Sprintf("cut %d from clients", b.node), func() *brokertest.Fault { return n.cluster.CutClients(b.node) })
}

func (n *nemesis) holdFollower(b blow) {
	n.inflict(b, fmt.Sprint("hold follower ", b.node), func() *brokertest.Fault { return n.cluster.HoldFollower(b.node) })
}

func (n *nemesis) delay(b blow) {
	delay := time.Millisecond + b.dice.upTo(2*time.Second)
	n.inflict(b, fmt.Sprintf("delay %d by %v", b.node, delay), func() *brokertest.Fault { return n.cluster.Delay(b.node, delay) })
}

func (n *nemesis) fillDisk(b blow) {
	if n.full[b.node] {
		return
	}
	n.strike(b, fmt.Sprint("fill the disk of ", b.node), func() func() {
		n.full[b.node] = true
		fault := n.cluster.FillDisk(b.node).Optional()
		return func() { n.full[b.node] = false; fault.End() }
	})
}

// passingErrors are answers that a sound broker may give without having done anything.
func passingErrors() map[string][]protocol.Error {
	coordinator := []protocol.Error{protocol.ErrNotCoordinator, protocol.ErrCoordinatorNotAvailable, protocol.ErrCoordinatorLoadInProgress}
	leader := []protocol.Error{protocol.ErrNotLeaderOrFollower, protocol.ErrUnknownTopicOrPartition, protocol.ErrKafkaStorageError}
	return map[string][]protocol.Error{
		"Produce": append(leader, protocol.ErrNotEnoughReplicas, protocol.ErrRequestTimedOut), "Fetch": leader, "ListOffsets": leader,
		"Metadata": {protocol.ErrLeaderNotAvailable}, "FindCoordinator": {protocol.ErrCoordinatorNotAvailable},
		"JoinGroup": coordinator, "SyncGroup": coordinator, "Heartbeat": coordinator, "ConsumerGroupHeartbeat": coordinator,
		"OffsetCommit": coordinator, "OffsetFetch": coordinator, "InitProducerID": coordinator,
		"EndTxn": append(coordinator, protocol.ErrConcurrentTransactions), "TxnOffsetCommit": coordinator,
		"AddPartitionsToTxn": append(coordinator, protocol.ErrConcurrentTransactions), "AddOffsetsToTxn": coordinator,
	}
}

func (n *nemesis) api(b blow) string {
	apis := []string{
		"Produce", "Produce", "Produce", "Produce", "Fetch", "ListOffsets", "Metadata", "FindCoordinator",
		"OffsetCommit", "OffsetFetch", "InitProducerID", "EndTxn", "EndTxn", "TxnOffsetCommit",
	}
	if n.plan.TransactionVersion == 1 {
		apis = append(apis, "AddPartitionsToTxn", "AddOffsetsToTxn")
	}
	if n.plan.Protocol == group.Consumer {
		return pick(b.dice, append(apis, "ConsumerGroupHeartbeat", "ConsumerGroupHeartbeat")...)
	}
	return pick(b.dice, append(apis, "JoinGroup", "SyncGroup", "Heartbeat")...)
}

func (n *nemesis) failRequests(b blow) {
	api, times := n.api(b), 1+b.dice.IntN(6)
	code := pick(b.dice, passingErrors()[api]...)
	b.lasts += 3 * time.Second
	n.inflict(b, fmt.Sprintf("fail %s %d times with code %d", api, times, code), func() *brokertest.Fault { return n.cluster.FailRequests(api, code, times) })
}

func (n *nemesis) dropResponses(b blow) {
	api, times := n.api(b), 1+b.dice.IntN(4)
	b.lasts += 3 * time.Second
	n.inflict(b, fmt.Sprintf("drop %d responses to %s", times, api), func() *brokertest.Fault { return n.cluster.DropResponses(api, times) })
}

func (n *nemesis) rebalance(b blow) {
	group := pick(b.dice, billingGroup, copyingGroup)
	n.errand("rebalance "+group, func() { n.cluster.Rebalance(group) })
}

func (n *nemesis) expireMember(b blow) {
	group := pick(b.dice, billingGroup, copyingGroup)
	n.errand("expire a member of "+group, func() {
		if members := n.cluster.Members(group); len(members) > 0 {
			n.cluster.ExpireMember(group, pick(b.dice, members...).ID)
		}
	})
}

func (n *nemesis) restartClient(b blow) {
	a, kill := pick(b.dice, n.actors...), !b.dice.oneIn(3)
	n.say("nemesis", struck, "restart %s (kill: %t)", a.name, kill)
	a.restart(kill)
}

func (n *nemesis) duplicateClient(b blow) {
	id := pick(b.dice, append(copierNames(), transactorName)...)
	n.errand("claim the id of "+id, func() { n.usurp(id) })
}

func (n *nemesis) strandRequests(b blow) {
	a := pick(b.dice, n.actors...)
	b.lasts += requestTimeout
	n.strike(b, "strand the connections of "+a.name, func() func() {
		a.uplink.strand(b.lasts)
		return func() {}
	})
}

func (n *nemesis) freezeClient(b blow) {
	a := pick(b.dice, n.actors...)
	b.lasts *= 2
	n.strike(b, "freeze "+a.name, func() func() {
		a.uplink.freeze(b.lasts)
		return func() {}
	})
}
