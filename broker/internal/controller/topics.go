package controller

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// TopicSpec asks for a topic. The caller has checked Configs.
type TopicSpec struct {
	Name              string
	Partitions        int32
	ReplicationFactor int16
	Configs           map[string]string
	// Assignment, if set, lists each partition's replicas in place of Partitions and ReplicationFactor.
	Assignment [][]int32
}

// newTopicID avoids the ids whose text starts with '-', which tools take for a flag.
func newTopicID() (id textID) {
	for id == (textID{}) || strings.HasPrefix(id.String(), "-") {
		_, _ = rand.Read(id[:]) // It never fails.
	}
	return id
}

// CreateTopic makes a topic whose partitions all have leaders.
func (e *Editor) CreateTopic(ctx context.Context, spec TopicSpec, dryRun bool) (*Topic, error) {
	if err := wire.CheckTopicName(spec.Name); err != nil {
		return nil, err
	}
	topic := &Topic{Name: spec.Name, ID: newTopicID(), Configs: spec.Configs}
	err := e.decide(ctx, func() (_ []store.Op, err error) {
		if e.view.Topic(spec.Name) != nil {
			return nil, fmt.Errorf("topic %q already exists: %w", spec.Name, protocol.ErrTopicAlreadyExists)
		}
		if other := e.view.lookalike(spec.Name); other != "" {
			return nil, fmt.Errorf("topic %q collides with %q, since Kafka takes '.' and '_' for the same: %w", spec.Name, other, protocol.ErrInvalidTopic)
		}
		want := placement{count: int(spec.Partitions), replicas: int(spec.ReplicationFactor), manual: spec.Assignment, start: e.view.partitionCount()}
		if spec.Assignment != nil {
			want.count = len(spec.Assignment)
		}
		topic.Partitions, err = e.place(spec.Name, want)
		if err != nil || dryRun {
			return nil, err
		}
		return topic.putFrom(0), nil
	})
	return topic, err
}

func (e *Editor) place(topic string, want placement) ([]Partition, error) {
	placed, err := want.on(e.view.nodeState())
	if err == nil && e.CheckRoom != nil {
		err = e.CheckRoom(topic, e.view.partitionCount()+len(placed))
	}
	return placed, err
}

// lookalike returns a topic whose name differs only in '.' for '_'. None keeps an internal topic from being made.
func (v *View) lookalike(name string) string {
	if !strings.ContainsAny(name, "._") || strings.HasPrefix(name, "__") {
		return ""
	}
	unified := strings.ReplaceAll(name, ".", "_")
	v.mu.RLock()
	defer v.mu.RUnlock()
	for other := range v.byName {
		if len(other) == len(name) && strings.ReplaceAll(other, ".", "_") == unified {
			return other
		}
	}
	return ""
}

// ImportTopic stores a topic whose files exist already.
func (e *Editor) ImportTopic(ctx context.Context, topic *Topic) error {
	if err := wire.CheckTopicName(topic.Name); err != nil {
		return err
	}
	return e.session.Write(ctx, store.AnyEpoch, topic.putFrom(0)...)
}

// putFrom returns the writes that store the topic, and its partitions from first on.
func (t *Topic) putFrom(first int) []store.Op {
	ops := []store.Op{put(topicKey(t.Name), t.version, topicRecord{t.ID, int32(len(t.Partitions)), t.Configs})}
	for i := first; i < len(t.Partitions); i++ {
		ops = append(ops, t.put(i, t.Partitions[i]))
	}
	if first > 0 { // The topic's own key could belong to a namesake by now.
		ops = append(ops, store.Op{Key: t.partitionKey(0), Version: t.Partitions[0].Version, Check: true})
	}
	return ops
}

// changeTopic is decide for a topic that must exist. plan gets a copy.
func (e *Editor) changeTopic(ctx context.Context, name string, plan func(Topic) ([]store.Op, error)) error {
	return e.decide(ctx, func() ([]store.Op, error) {
		topic := e.view.Topic(name)
		if topic == nil {
			return nil, fmt.Errorf("there is no topic %.300q: %w", name, protocol.ErrUnknownTopicOrPartition)
		}
		return plan(*topic)
	})
}

// GrowTopic raises a topic's number of partitions to total. The assignment of
// the new ones is optional.
func (e *Editor) GrowTopic(ctx context.Context, name string, total int32, assignment [][]int32, dryRun bool) error {
	return e.changeTopic(ctx, name, func(topic Topic) ([]store.Op, error) {
		had := len(topic.Partitions)
		if int(total) <= had {
			return nil, fmt.Errorf("topic %q has %d partitions and can only grow, which %d would not do: %w", name, had, total, protocol.ErrInvalidPartitions)
		}
		if total > maxTopicPartitions {
			return nil, fmt.Errorf("a topic has at most %d partitions, not %d: %w", maxTopicPartitions, total, protocol.ErrInvalidPartitions)
		}
		want := placement{count: int(total) - had, replicas: topic.ReplicationFactor(), manual: assignment, after: topic.Partitions[had-1].Replicas[:1]}
		added, err := e.place(name, want)
		if err != nil || dryRun {
			return nil, err
		}
		topic.Partitions = slices.Concat(topic.Partitions, added)
		return topic.putFrom(had), nil
	})
}

// AlterTopic edits a topic's settings.
func (e *Editor) AlterTopic(ctx context.Context, name string, edit Edit, dryRun bool) error {
	return e.changeTopic(ctx, name, func(topic Topic) (_ []store.Op, err error) {
		topic.Configs, err = edit.appliedTo(topic.Configs)
		if err != nil || dryRun {
			return nil, err
		}
		return topic.putFrom(len(topic.Partitions)), nil
	})
}

// DeleteTopics removes, in one write, those of the topics that still have the same name and id, and
// returns their ids. Each id stays among each node's Leftovers, so that one which missed the
// deletion can tell the topic's files from ones that it must keep.
func (e *Editor) DeleteTopics(ctx context.Context, topics ...*Topic) (removed map[[16]byte]bool, err error) {
	err = e.decide(ctx, func() (ops []store.Op, _ error) {
		removed = map[[16]byte]bool{}
		// Not only its replicas: a node that is away may have missed a reassignment too.
		nodes := slices.Sorted(maps.Keys(e.view.nodeState().members))
		for _, asked := range topics {
			topic := e.view.Topic(asked.Name)
			if topic == nil || topic.ID != asked.ID || removed[topic.ID] {
				continue
			}
			removed[topic.ID] = true
			ops = append(ops, store.Op{Key: topicKey(topic.Name), Version: topic.version, Delete: true})
			ops = append(ops, put(deletedKey(topic.ID), store.Absent, tombstone{ID: topic.ID, Name: topic.Name, Nodes: nodes}))
			for i, p := range topic.Partitions {
				ops = append(ops, store.Op{Key: topic.partitionKey(i), Version: p.Version, Delete: true})
			}
		}
		return ops, nil
	})
	return removed, err
}

type tombstone struct {
	ID    textID  `json:"id"`
	Name  string  `json:"name"`
	Nodes []int32 `json:"nodes"` // These may still have files.

	version store.Version
}

func deletedKey(id textID) string { return deletedDir + "/" + id.String() }

// Leftovers returns the names, by id, of the deleted topics whose files a node may have.
func (v *View) Leftovers(node int32) map[[16]byte]string {
	names := map[[16]byte]string{}
	for _, deleted := range v.nodeState().deleted {
		if slices.Contains(deleted.Nodes, node) {
			names[deleted.ID] = deleted.Name
		}
	}
	return names
}

// ForgetLeftovers records that a node has no files of these topics.
func (e *Editor) ForgetLeftovers(ctx context.Context, node int32, ids map[[16]byte]string) error {
	return e.decide(ctx, func() (ops []store.Op, _ error) {
		for key, deleted := range e.view.nodeState().deleted {
			if _, done := ids[deleted.ID]; !done || !slices.Contains(deleted.Nodes, node) {
				continue
			}
			deleted.Nodes = without(deleted.Nodes, node)
			if len(deleted.Nodes) > 0 {
				ops = append(ops, put(key, deleted.version, deleted))
			} else {
				ops = append(ops, store.Op{Key: key, Version: deleted.version, Delete: true})
			}
		}
		return ops, nil
	})
}
