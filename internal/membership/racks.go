package membership

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

// rackFinder tells a leader in which racks partitions can be read. It goes by the replicas and
// their order, and remembers the rack of a node that is down, so a broker's restart moves nothing.
type rackFinder struct {
	match  group.RackMatch
	ofNode map[int32]string
}

func (f *rackFinder) note(node int32, rack string) {
	if f.ofNode == nil {
		f.ofNode = map[int32]string{}
	}
	f.ofNode[node] = rack
}

func (f *rackFinder) of(replicas []int32) (racks []string) {
	if f.match == group.MatchLeader {
		replicas = replicas[:min(len(replicas), 1)]
	}
	for _, node := range replicas {
		if rack := f.ofNode[node]; rack != "" {
			racks = append(racks, rack)
		}
	}
	return core.SortedDistinct(racks)
}

// inResponse returns the racks of the topics that a response describes.
func (f *rackFinder) inResponse(response *kmsg.MetadataResponse) group.Racks {
	for _, node := range response.Brokers {
		f.note(node.NodeID, wire.Text(node.Rack))
	}
	racks := group.Racks{}
	for _, topic := range response.Topics {
		byNumber := make([][]string, len(topic.Partitions))
		for _, p := range topic.Partitions {
			if 0 <= p.Partition && int(p.Partition) < len(byNumber) {
				byNumber[p.Partition] = f.of(p.Replicas)
			}
		}
		racks[wire.Text(topic.Topic)] = byNumber
	}
	return racks
}

// inSnapshot returns the racks of those of the topics that a snapshot has.
func (f *rackFinder) inSnapshot(cluster *metadata.Cluster, topics []string) group.Racks {
	for _, node := range cluster.Nodes() {
		f.note(node.ID, node.Rack)
	}
	racks := group.Racks{}
	for _, topic := range topics {
		for _, p := range cluster.Partitions(topic) {
			racks[topic] = append(racks[topic], f.of(p.Replicas))
		}
	}
	return racks
}

// racksMoved reports whether a partition that both know of has other racks now.
func racksMoved(before, now group.Racks) bool {
	for topic := range before {
		shared := min(len(before[topic]), len(now[topic]))
		if !slices.EqualFunc(before[topic][:shared], now[topic][:shared], slices.Equal) {
			return true
		}
	}
	return false
}
