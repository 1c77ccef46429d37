package checker

// The faults of nodes, links, requests and clients, which any schedule may have.

import (
	"fmt"
	"slices"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// layout gives the leader and the in-sync replicas of each partition of the events.
func (n *nemesis) layout() (text []string) {
	for _, p := range n.partitions(events) {
		text = append(text, fmt.Sprintf("%v:%d%v", p.TopicPartition, p.Leader, p.InSync))
	}
	return text
}

func (n *nemesis) victims(b blow) []int32 {
	return pick(b.dice, []int32{b.node}, []int32{b.node}, []int32{b.node}, []int32{b.node, b.other}, []int32{0, 1, 2})
}

// group returns the duty of one of the schedule's groups.
func (n *nemesis) group(b blow) duty {
	return pick(b.dice, slices.DeleteFunc(n.plan.duties(), func(d duty) bool { return d.group == "" })...)
}

func (n *nemesis) transactionalID(b blow) string {
	return pick(b.dice, slices.DeleteFunc(slices.Clone(n.actors), func(a *actor) bool { return !a.claims })...).name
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
		unsynced := slices.DeleteFunc(n.plan.topics(), func(t topic) bool { return t.lossy })
		partitions := n.partitions(append(unsynced, internalTopics()...)...)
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
	partition := b.dice.Int32N(int32(events.Partitions))
	n.errand(fmt.Sprintf("move the leader of %s-%d", events.Name, partition), func() { n.cluster.MoveLeader(events.Name, partition) })
}

func (n *nemesis) moveCoordinator(b blow) {
	group := n.group(b).group
	n.errand("move the coordinator of "+group, func() { n.cluster.MoveCoordinator(group) })
}

func (n *nemesis) moveTransactionCoordinator(b blow) {
	id := n.transactionalID(b)
	n.errand("move the coordinator of "+id, func() { n.cluster.MoveTransactionCoordinator(id) })
}

func (n *nemesis) cutLink(b blow) {
	n.inflict(b, fmt.Sprintf("cut %d from %d", b.node, b.other), func() *brokertest.Fault { return n.cluster.CutLink(b.node, b.other) })
}

func (n *nemesis) cutClients(b blow) {
	n.inflict(b, fmt.Sprintf("cut %d from clients", b.node), func() *brokertest.Fault { return n.cluster.CutClients(b.node) })
}

func (n *nemesis) slowClients(b blow) {
	rate := pick(b.dice, 300, 2000, 10_000)
	n.inflict(b, fmt.Sprintf("slow the clients of %d to %d bytes a second", b.node, rate), func() *brokertest.Fault { return n.cluster.SlowClients(b.node, rate) })
}

func (n *nemesis) silenceConnections(b blow) {
	b.lasts += requestTimeout
	n.inflict(b, fmt.Sprint("silence the connections to ", b.node), func() *brokertest.Fault { return n.cluster.SilenceConnections(b.node) })
}

func (n *nemesis) halfCloseConnections(b blow) {
	b.lasts += requestTimeout
	n.inflict(b, fmt.Sprint("half close the connections to ", b.node), func() *brokertest.Fault { return n.cluster.HalfCloseConnections(b.node) })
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

func (n *nemesis) silenceRequests(b blow) {
	api, times := n.api(b), 1+b.dice.IntN(2)
	b.lasts += 3 * time.Second
	if b.dice.oneIn(2) {
		n.inflict(b, fmt.Sprintf("silence %d requests to %s", times, api), func() *brokertest.Fault { return n.cluster.SilenceRequests(api, times) })
	} else {
		n.inflict(b, fmt.Sprintf("silence %d responses to %s", times, api), func() *brokertest.Fault { return n.cluster.SilenceResponses(api, times) })
	}
}

func (n *nemesis) rebalance(b blow) {
	group := n.group(b).group
	n.errand("rebalance "+group, func() { n.cluster.Rebalance(group) })
}

func (n *nemesis) expireMember(b blow) {
	group := n.group(b).group
	n.errand("expire a member of "+group, func() {
		if members := n.cluster.Members(group); len(members) > 0 {
			n.cluster.ExpireMember(group, pick(b.dice, members...).ID)
		}
	})
}

func (n *nemesis) restartClient(b blow) {
	a, kill := pick(b.dice, n.actors...), !b.dice.oneIn(3)
	n.say("nemesis", struck, "restart %s (kill: %t)", a.name, kill)
	a.restart(kill, 0)
}

func (n *nemesis) duplicateClient(b blow) {
	id := n.transactionalID(b)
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
