package controller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ottla/ottla/protocol"
)

// MaxNewPartitions is how many partitions a topic can be given at once, as in Kafka.
const MaxNewPartitions = 10_000

// maxTopicPartitions keeps one damaged number in the store from taking all of a node's memory.
const maxTopicPartitions = 200_000

// placement asks for new partitions. Leaders go round the live nodes. Followers
// go first to live nodes, then to racks that the partition lacks, then to the
// nodes that have had the fewest.
type placement struct {
	count    int
	replicas int       // With manual, anything below 1 leaves the number open.
	manual   [][]int32 // This is the user's own choice of nodes.
	start    int       // The round begins there, so that small topics do not pile up on one node.
	after    []int32   // If it names a live node, the round begins behind that instead.
}

// on returns the partitions, each with its live replicas in sync and led by the first of them.
func (p placement) on(nodes nodeState) ([]Partition, error) {
	if p.count < 1 || p.count > MaxNewPartitions {
		code := protocol.ErrInvalidPartitions
		if p.count > 0 {
			code = protocol.ErrPolicyViolation // Kafka gives this code.
		}
		return nil, fmt.Errorf("a topic takes 1 to %d partitions at once, not %d: %w", MaxNewPartitions, p.count, code)
	}
	var err error
	assignment := p.manual
	if p.manual != nil {
		err = p.checkManual(nodes.members)
	} else {
		assignment, err = p.assign(nodes)
	}
	if err != nil {
		return nil, err
	}
	partitions := make([]Partition, p.count)
	for i, replicas := range assignment {
		inSync := Partition{}.fit(replicas, nodes.brokers)
		if len(inSync) == 0 {
			return nil, fmt.Errorf("none of the nodes %v is live: %w", replicas, protocol.ErrInvalidReplicaAssignment)
		}
		partitions[i] = Partition{Replicas: replicas, Leader: inSync[0], ISR: inSync}
	}
	return partitions, nil
}

func (p placement) assign(nodes nodeState) ([][]int32, error) {
	ring := alternateRacks(nodes.members)
	live := Partition{}.fit(ring, nodes.brokers)
	if p.replicas < 1 || p.replicas > len(ring) || len(live) == 0 {
		return nil, fmt.Errorf("the replication factor must be between 1 and the number of nodes, %d (%d live), and is %d: %w",
			len(ring), len(live), p.replicas, protocol.ErrInvalidReplicationFactor)
	}
	if len(p.after) > 0 {
		p.start = slices.Index(live, p.after[0]) + 1
	}
	held := map[int32]int{}
	assignment := make([][]int32, p.count)
	for i := range assignment {
		leader := live[(p.start+i)%len(live)]
		assignment[i] = []int32{leader}
		held[leader]++
	}
	for i, replicas := range assignment {
		// Each lap shifts the followers, so that a node's partitions fail over to all the others.
		at := slices.Index(ring, replicas[0])
		others := slices.Concat(ring[at+1:], ring[:at])
		shift := (p.start + i) / len(live) % max(1, len(others))
		others = slices.Concat(others[shift:], others[:shift])
		chosen := chooseFollowers(replicas[0], others, p.replicas-1, nodes, held)
		assignment[i] = append(replicas, filter(others, func(node int32) bool { return chosen[node] })...)
	}
	return assignment, nil
}

// chooseFollowers counts its choices in held. Of equal candidates it takes the earlier.
func chooseFollowers(leader int32, candidates []int32, count int, nodes nodeState, held map[int32]int) map[int32]bool {
	away := func(node int32) int {
		if broker, ok := nodes.brokers[node]; ok && !broker.Draining {
			return 0
		}
		return 1
	}
	inRack := map[string]int{nodes.members[leader].Rack: 1}
	chosen := map[int32]bool{}
	for range count {
		best := slices.MinFunc(candidates, func(a, b int32) int {
			return cmp.Or(away(a)-away(b), inRack[nodes.members[a].Rack]-inRack[nodes.members[b].Rack], held[a]-held[b])
		})
		candidates, chosen[best] = without(candidates, best), true
		inRack[nodes.members[best].Rack]++
		held[best]++
	}
	return chosen
}

// alternateRacks lists one node of each rack, then a second of each, and so on.
func alternateRacks(members map[int32]member) []int32 {
	ring := slices.Sorted(maps.Keys(members))
	rank, seen := map[int32]int{}, map[string]int{}
	for _, node := range ring {
		rank[node] = seen[members[node].Rack]
		seen[members[node].Rack]++
	}
	slices.SortStableFunc(ring, func(a, b int32) int {
		return cmp.Or(rank[a]-rank[b], cmp.Compare(members[a].Rack, members[b].Rack))
	})
	return ring
}

func invalidAssignment(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), protocol.ErrInvalidReplicaAssignment)
}

func (p placement) checkManual(members map[int32]member) error {
	if len(p.manual) != p.count {
		return invalidAssignment("the assignment has %d partitions for %d new ones", len(p.manual), p.count)
	}
	want := p.replicas
	if want < 1 {
		want = max(1, len(p.manual[0]))
	}
	for _, replicas := range p.manual {
		if len(replicas) != want {
			return invalidAssignment("a partition has %d replicas where %d are needed", len(replicas), want)
		}
		if err := checkReplicas(replicas, members); err != nil {
			return err
		}
	}
	return nil
}

func checkReplicas(replicas []int32, members map[int32]member) error {
	if len(replicas) == 0 {
		return invalidAssignment("a partition needs at least one replica")
	}
	for i, node := range replicas {
		if _, known := members[node]; !known {
			return invalidAssignment("node %d is not among the cluster's nodes %v", node, slices.Sorted(maps.Keys(members)))
		}
		if slices.Contains(replicas[:i], node) {
			return invalidAssignment("node %d appears twice in one partition", node)
		}
	}
	return nil
}
