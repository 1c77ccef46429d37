// Package overview has what the command line and the web page both show of a
// cluster. Its JSON is that of `ottla groups describe --json`, which programs
// read: a field may be added, but not renamed or removed.
package overview

import (
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/metadata"
)

// Group is an admin.Group for JSON and tables. Its slices are never nil.
type Group struct {
	ID          string   `json:"group"`
	Type        string   `json:"type"`
	State       string   `json:"state"`
	Assignor    string   `json:"assignor"`
	Coordinator int32    `json:"coordinator"`
	Lag         int64    `json:"lag"`
	LagPartial  bool     `json:"lag_partial"`
	Offsets     []Offset `json:"offsets"`
	Members     []Member `json:"members"`
}

// Offset is how far a group has read in one partition. What is unknown is -1.
type Offset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Member    string `json:"member"`
}

// Member is one consumer in a group.
type Member struct {
	ID         string `json:"member"`
	Instance   string `json:"instance"`
	Client     string `json:"client"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
}

// Groups converts described groups. It never returns nil.
func Groups(described []admin.Group) []Group {
	groups := []Group{}
	for _, g := range described {
		group := Group{g.ID, g.Type, g.State, g.Assignor, g.Coordinator, g.Lag(), g.LagPartial, []Offset{}, []Member{}}
		for _, o := range g.Offsets {
			group.Offsets = append(group.Offsets, Offset{o.Topic, o.Partition, o.Committed, o.End, o.Lag, o.Member})
		}
		for _, m := range g.Members {
			group.Members = append(group.Members, Member{m.ID, m.InstanceID, m.ClientID, m.Host, len(m.Partitions)})
		}
		groups = append(groups, group)
	}
	return groups
}

// Led returns the partitions that have a leader. A question about the others' offsets would wait.
func Led(topics []admin.Topic) (led []metadata.TopicPartition) {
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if p.Leader >= 0 {
				led = append(led, p.TopicPartition)
			}
		}
	}
	return led
}
