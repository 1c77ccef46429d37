package controller

import (
	"fmt"
	"slices"

	"github.com/ottla/ottla/protocol"
)

// MaxNewPartitions is how many partitions a topic can be given at once, as in Kafka.
const MaxNewPartitions = 10_000

// placement asks for new partitions.
type placement struct {
	count    int
	replicas int       // with manual, anything below 1 leaves the number open
	manual   [][]int32 // the user's own choice of nodes
	start    int       // rotates the nodes, so that topics do not all begin on one
}

// on returns the partitions, each led by its first replica with all in sync.
func (p placement) on(live []int32) ([]Partition, error) {
	if p.count < 1 || p.count > MaxNewPartitions {
		return nil, fmt.Errorf("a topic takes 1 to %d partitions at once, not %d: %w", MaxNewPartitions, p.count, protocol.ErrInvalidPartitions)
	}
	assignment, err := p.assign(live)
	if err != nil {
		return nil, err
	}
	partitions := make([]Partition, p.count)
	for i, replicas := range assignment {
		partitions[i] = Partition{Replicas: replicas, Leader: replicas[0], ISR: replicas}
	}
	return partitions, nil
}

func (p placement) assign(live []int32) ([][]int32, error) {
	if p.manual != nil {
		return p.manual, p.checkManual(live)
	}
	if p.replicas < 1 || p.replicas > len(live) {
		return nil, fmt.Errorf("the replication factor must be between 1 and the number of nodes, %d, and is %d: %w",
			len(live), p.replicas, protocol.ErrInvalidReplicationFactor)
	}
	assignment := make([][]int32, p.count)
	for i := range assignment {
		for r := range p.replicas {
			assignment[i] = append(assignment[i], live[(p.start+i+r)%len(live)])
		}
	}
	return assignment, nil
}

func (p placement) checkManual(live []int32) error {
	invalid := func(format string, args ...any) error {
		return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), protocol.ErrInvalidReplicaAssignment)
	}
	if len(p.manual) != p.count {
		return invalid("the assignment has %d partitions for %d new ones", len(p.manual), p.count)
	}
	want := p.replicas
	if want < 1 {
		want = max(1, len(p.manual[0]))
	}
	for _, replicas := range p.manual {
		if len(replicas) != want {
			return invalid("a partition has %d replicas where %d are needed", len(replicas), want)
		}
		for i, node := range replicas {
			if !slices.Contains(live, node) {
				return invalid("node %d is not among the live nodes %v", node, live)
			}
			if slices.Contains(replicas[:i], node) {
				return invalid("node %d appears twice in one partition", node)
			}
		}
	}
	return nil
}
