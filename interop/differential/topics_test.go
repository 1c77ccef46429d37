package differential_test

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func topicCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){
		kmsg.Metadata: metadata, kmsg.CreateTopics: createTopics, kmsg.DeleteTopics: deleteTopics, kmsg.CreatePartitions: createPartitions,
		kmsg.DescribeTopicPartitions: describeTopicPartitions,
		kmsg.ElectLeaders:            electLeaders, kmsg.AlterPartitionAssignments: alterReassignments, kmsg.ListPartitionReassignments: listReassignments,
	}
}

func inOrder[V any](byLabel map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, label := range slices.Sorted(maps.Keys(byLabel)) {
			if !yield(label, byLabel[label]) {
				return
			}
		}
	}
}

type topic struct {
	name string
	id   [16]byte
}

// topic creates a topic with settings given as names and values, and returns once it serves.
func (p *probe) topic(suffix string, partitions int, settings ...string) topic {
	fields := with{"Topics.Topic": p.name(suffix), "Topics.NumPartitions": partitions, "Topics.ReplicationFactor": 1}
	for i := range len(settings) / 2 {
		fields[fmt.Sprintf("Topics.Configs[%d].Name", i)], fields[fmt.Sprintf("Topics.Configs[%d].Value", i)] = settings[2*i], settings[2*i+1]
	}
	p.setUp(kmsg.CreateTopics, fields)
	p.awaitPartitions(p.name(suffix), partitions)
	return p.existingTopic(p.name(suffix))
}

func (p *probe) awaitPartitions(name string, count int) {
	for i := range count {
		p.await(succeeded, kmsg.ListOffsets, with{"Topics.Topic": name, "Topics.Partitions.Partition": i, "Topics.Partitions.Timestamp": -1})
	}
}

func (p *probe) existingTopic(name string) topic {
	id := p.setUp(kmsg.Metadata, with{"Topics.Topic": name}).(*kmsg.MetadataResponse).Topics[0].TopicID
	p.topicNames[id] = "id of " + name
	return topic{name, id}
}

func (p *probe) missingTopic() topic { return topic{p.name("missing"), [16]byte{9, 9}} }

func metadata(p *probe) {
	t := p.topic("a", 2)
	p.ask("by name", with{"Topics.Topic": t.name})
	p.ask("null for topics")
	p.ask("no topics", with{"Topics": empty{}})
	p.ask("twice", with{"Topics.Topic": t.name, "Topics[1].Topic": t.name})
	p.ask("an internal topic", with{"Topics.Topic": "__consumer_offsets"})
	p.ask("with operations", with{"Topics.Topic": t.name, "IncludeClusterAuthorizedOperations": true, "IncludeTopicAuthorizedOperations": true})
	for label, name := range inOrder(map[string]string{"an empty name": "", "an illegal name": "no spaces", "a long name": strings.Repeat("x", 250)}) {
		p.ask(label, with{"Topics.Topic": name})
		p.ask(label+" to create", with{"Topics.Topic": name, "AllowAutoTopicCreation": true})
	}
	if p.version >= 4 {
		p.ask("unknown topic", with{"Topics.Topic": p.name("missing"), "IncludeTopicAuthorizedOperations": true})
	}
	if p.version >= 12 {
		p.ask("by id", with{"Topics.TopicID": t.id})
		p.ask("by an unknown id", with{"Topics.TopicID": p.missingTopic().id})
		p.ask("by id and name", with{"Topics.Topic": t})
	}
	p.ask("created on first use", with{"Topics.Topic": p.name("new"), "AllowAutoTopicCreation": true})
	p.awaitPartitions(p.name("new"), 1)
	p.ask("after its creation", with{"Topics.Topic": p.name("new")})
}

func describeTopicPartitions(p *probe) {
	a, b := p.topic("a", 3), p.topic("b", 2)
	both := with{"Topics.Topic": b, "Topics[1].Topic": a}
	p.ask("two topics", both)
	p.ask("twice", with{"Topics.Topic": a, "Topics[1].Topic": a})
	p.ask("an internal topic", with{"Topics.Topic": "__consumer_offsets"})
	p.ask("unknown topic", with{"Topics.Topic": p.missingTopic()})
	p.ask("an illegal name", with{"Topics.Topic": "no spaces"})
	for _, limit := range []int{-1, 0, 2, 3, 4, 5} {
		p.ask(fmt.Sprint("a limit of ", limit), both, with{"ResponsePartitionLimit": limit})
	}
	for _, partition := range []int{-1, 1, 3, 9} {
		p.ask(fmt.Sprint("from partition ", partition), both, with{"Cursor.Topic": a, "Cursor.Partition": partition})
	}
	p.ask("from the second topic", both, with{"Cursor.Topic": b})
	p.ask("from a topic that is not asked for", both, with{"Cursor.Topic": p.missingTopic()})
	p.ask("all from a cursor", with{"Cursor.Topic": a, "Cursor.Partition": 2, "ResponsePartitionLimit": 2})
}

func createTopics(p *probe) {
	good := with{"Topics.Topic": p.name("a.b"), "Topics.NumPartitions": 2, "Topics.ReplicationFactor": 1}
	other := with{"Topics.Topic": p.name("other")}
	assigned := with{"Topics.NumPartitions": -1, "Topics.ReplicationFactor": -1, "Topics.ReplicaAssignment.Replicas": []int32{0}}
	p.ask("only validated", good, with{"ValidateOnly": true})
	p.ask("good", good, with{"Topics.Configs.Name": "retention.ms", "Topics.Configs.Value": "1000000"})
	p.awaitPartitions(p.name("a.b"), 2)
	p.observe("the new topic", kmsg.Metadata, with{"Topics.Topic": p.name("a.b")})
	p.ask("again", good)
	p.ask("defaults", with{"Topics.Topic": p.name("defaults"), "Topics.NumPartitions": -1, "Topics.ReplicationFactor": -1})
	p.ask("assigned", assigned, with{"Topics.Topic": p.name("assigned")})
	for label, fields := range inOrder(map[string]with{
		"no topics":                {"Topics": nil},
		"a name that collides":     {"Topics.Topic": p.name("a_b")},
		"an illegal name":          {"Topics.Topic": "no spaces"},
		"a dot for a name":         {"Topics.Topic": "."},
		"an internal topic":        {"Topics.Topic": "__consumer_offsets"},
		"twice":                    {"Topics[1].Topic": p.name("other")},
		"no partitions":            {"Topics.NumPartitions": 0},
		"too many partitions":      {"Topics.NumPartitions": 10_001},
		"no replicas":              {"Topics.ReplicationFactor": 0},
		"too many replicas":        {"Topics.ReplicationFactor": 2},
		"an unknown setting":       {"Topics.Configs.Name": "retention", "Topics.Configs.Value": "1"},
		"a bad value":              {"Topics.Configs.Name": "retention.ms", "Topics.Configs.Value": "soon"},
		"a value out of range":     {"Topics.Configs.Name": "segment.bytes", "Topics.Configs.Value": "1"},
		"a null value":             {"Topics.Configs.Name": "retention.ms"},
		"counts and an assignment": {"Topics.ReplicaAssignment.Replicas": []int32{0}},
	}) {
		p.ask(label, good, other, fields)
	}
	p.ask("assigned to an unknown node", assigned, other, with{"Topics.ReplicaAssignment.Replicas": []int32{7}})
	p.ask("assigned to a node twice", assigned, other, with{"Topics.ReplicaAssignment.Replicas": []int32{0, 0}})
	p.ask("assigned to no node", assigned, other, with{"Topics.ReplicaAssignment.Replicas": nil})
	p.ask("assigned with a gap", assigned, other, with{"Topics.ReplicaAssignment.Partition": 1})
}

func deleteTopics(p *probe) {
	byName := func(name string) with { return with{"TopicNames": []string{name}, "Topics.Topic": name} }
	t, other := p.topic("a", 1), p.topic("b", 1)
	p.ask("good", byName(t.name))
	p.await(failed, kmsg.Metadata, with{"Topics.Topic": t.name})
	p.ask("again", byName(t.name))
	p.ask("an illegal name", byName("no spaces"))
	p.ask("no topics")
	p.ask("twice", with{"TopicNames": []string{other.name, other.name}, "Topics.Topic": other.name, "Topics[1].Topic": other.name})
	if p.version >= 6 {
		p.ask("by id and name", with{"Topics.Topic": other})
		p.ask("by neither", with{"Topics.Topic": nil})
		p.ask("by an unknown id", with{"Topics.TopicID": p.missingTopic().id})
		p.ask("by id twice", with{"Topics.TopicID": other.id, "Topics[1].TopicID": other.id})
		p.ask("by id", with{"Topics.TopicID": other.id})
	}
}

func createPartitions(p *probe) {
	t := p.topic("a", 1)
	good := with{"Topics.Topic": t, "Topics.Count": 2}
	for label, fields := range inOrder(map[string]with{
		"only validated":              {"ValidateOnly": true},
		"no topics":                   {"Topics": nil},
		"unknown topic":               {"Topics.Topic": p.missingTopic()},
		"the same count":              {"Topics.Count": 1},
		"too many partitions":         {"Topics.Count": 20_000, "ValidateOnly": true},
		"a negative count":            {"Topics.Count": -1},
		"twice":                       {"Topics[1].Topic": t, "Topics[1].Count": 3},
		"assigned to an unknown node": {"Topics.Assignment.Replicas": []int32{7}},
		"assigned to no node":         {"Topics.Assignment.Replicas": nil},
		"too few assignments":         {"Topics.Count": 3, "Topics.Assignment.Replicas": []int32{0}},
		"an internal topic":           {"Topics.Topic": "__consumer_offsets", "Topics.Count": 5, "ValidateOnly": true},
	}) {
		p.ask(label, good, fields)
	}
	p.ask("good", good)
	p.ask("assigned", good, with{"Topics.Count": 3, "Topics.Assignment.Replicas": []int32{0}})
	p.awaitPartitions(t.name, 3)
	p.observe("the grown topic", kmsg.Metadata, with{"Topics.Topic": t.name})
}

// askOfListedPartitions suits the APIs that name partitions as numbers in Topics.Partitions.
func (p *probe) askOfListedPartitions(good with) {
	p.ask("good", good)
	p.ask("unknown topic", good, with{"Topics.Topic": p.missingTopic()})
	p.ask("unknown partition", good, with{"Topics.Partitions": []int32{0, 9}})
	p.ask("no partitions", good, with{"Topics.Partitions": nil})
	p.ask("no topics", good, with{"Topics": empty{}})
	p.ask("null for topics", good, with{"Topics": nil})
}

func electLeaders(p *probe) {
	good := with{"Topics.Topic": p.topic("a", 1), "Topics.Partitions": []int32{0}}
	p.askOfListedPartitions(good)
	p.ask("unclean", good, with{"ElectionType": 1})
	p.ask("an unknown type", good, with{"ElectionType": 5})
}

func alterReassignments(p *probe) {
	good := with{"Topics.Topic": p.topic("a", 1), "Topics.Partitions.Replicas": []int32{0}}
	p.ask("good", good)
	p.ask("keeping the replication factor", good, with{"AllowReplicationFactorChange": false})
	for label, replicas := range inOrder(map[string]any{
		"cancelling none": nil, "no node": empty{}, "an unknown node": []int32{7}, "a negative node": []int32{-1}, "a node twice": []int32{0, 0},
	}) {
		p.ask(label, good, with{"Topics.Partitions.Replicas": replicas})
	}
	p.askOfMissingPartitions(good)
}

func listReassignments(p *probe) {
	p.askOfListedPartitions(with{"Topics.Topic": p.topic("a", 1), "Topics.Partitions": []int32{0}})
}
