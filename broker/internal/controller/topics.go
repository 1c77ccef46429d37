package controller

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/ottla/ottla/broker/internal/store"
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
	// ID, if set, is the id that the topic's files already carry.
	ID [16]byte
}

// newTopicID avoids the ids whose text starts with '-', which tools take for a flag.
func newTopicID() (id textID) {
	for id == (textID{}) || strings.HasPrefix(id.String(), "-") {
		_, _ = rand.Read(id[:]) // never fails
	}
	return id
}

// CreateTopic makes a topic whose partitions all have leaders.
func (c *Controller) CreateTopic(ctx context.Context, spec TopicSpec, dryRun bool) (*Topic, error) {
	if err := protocol.CheckTopicName(spec.Name); err != nil {
		return nil, err
	}
	topic := &Topic{Name: spec.Name, ID: spec.ID, Configs: spec.Configs}
	if topic.ID == [16]byte{} {
		topic.ID = newTopicID()
	}
	err := c.decide(ctx, func() ([]store.Op, error) {
		existing, err := c.session.Get(ctx, topicKey(spec.Name))
		if err != nil {
			return nil, err
		}
		if existing.Version != store.Absent {
			return nil, fmt.Errorf("topic %q already exists: %w", spec.Name, protocol.ErrTopicAlreadyExists)
		}
		live, err := c.liveNodes(ctx)
		if err != nil {
			return nil, err
		}
		want := placement{count: int(spec.Partitions), replicas: int(spec.ReplicationFactor), manual: spec.Assignment, start: int(topic.ID[15])}
		if spec.Assignment != nil {
			want.count = len(spec.Assignment)
		}
		if topic.Partitions, err = want.on(live); err != nil || dryRun {
			return nil, err
		}
		record := topicRecord{ID: topic.ID, Partitions: int32(len(topic.Partitions)), Configs: spec.Configs}
		return append(putPartitions(spec.Name, 0, topic.Partitions), put(topicKey(spec.Name), store.Absent, record)), nil
	})
	return topic, err
}

func putPartitions(topic string, first int32, partitions []Partition) []store.Op {
	ops := make([]store.Op, len(partitions))
	for i, p := range partitions {
		ops[i] = put(partitionKey(topic, first+int32(i)), store.Absent, p)
	}
	return ops
}

// changeTopic is decide for a topic that must exist.
func (c *Controller) changeTopic(ctx context.Context, name string, plan func(topicRecord, store.Version) ([]store.Op, error)) error {
	return c.decide(ctx, func() ([]store.Op, error) {
		record, version, err := get[topicRecord](ctx, c.session, topicKey(name))
		if err != nil {
			return nil, err
		}
		if version == store.Absent {
			return nil, fmt.Errorf("there is no topic %.300q: %w", name, protocol.ErrUnknownTopicOrPartition)
		}
		return plan(record, version)
	})
}

// GrowTopic raises a topic's number of partitions to total. The assignment of
// the new ones is optional.
func (c *Controller) GrowTopic(ctx context.Context, name string, total int32, assignment [][]int32, dryRun bool) error {
	return c.changeTopic(ctx, name, func(record topicRecord, version store.Version) ([]store.Op, error) {
		had := record.Partitions
		if total <= had {
			return nil, fmt.Errorf("topic %q has %d partitions and can only grow, which %d would not do: %w", name, had, total, protocol.ErrInvalidPartitions)
		}
		first, _, err := get[Partition](ctx, c.session, partitionKey(name, 0))
		if err != nil {
			return nil, err
		}
		live, err := c.liveNodes(ctx)
		if err != nil {
			return nil, err
		}
		want := placement{count: int(total - had), replicas: len(first.Replicas), manual: assignment, start: int(record.ID[15]) + int(had)}
		added, err := want.on(live)
		if err != nil || dryRun {
			return nil, err
		}
		record.Partitions = total
		return append(putPartitions(name, had, added), put(topicKey(name), version, record)), nil
	})
}

// AlterTopic edits a topic's settings.
func (c *Controller) AlterTopic(ctx context.Context, name string, edit Edit, dryRun bool) error {
	return c.changeTopic(ctx, name, func(record topicRecord, version store.Version) (_ []store.Op, err error) {
		if record.Configs, err = edit.appliedTo(record.Configs); err != nil || dryRun {
			return nil, err
		}
		return []store.Op{put(topicKey(name), version, record)}, nil
	})
}

// DeleteTopic removes the topic with this name and id. The id stays in
// DeletedTopics, so that a node which missed the deletion can tell the topic's
// files from ones that it must keep.
func (c *Controller) DeleteTopic(ctx context.Context, name string, id [16]byte) error {
	return c.changeTopic(ctx, name, func(record topicRecord, version store.Version) ([]store.Op, error) {
		if record.ID != id {
			return nil, fmt.Errorf("topic %q was deleted and made again meanwhile: %w", name, protocol.ErrUnknownTopicID)
		}
		ops := []store.Op{{Key: topicKey(name), Version: version, Delete: true}, put(deletedKey(id), store.Absent, tombstone{id, name})}
		for index := range record.Partitions {
			e, err := c.session.Get(ctx, partitionKey(name, index))
			if err != nil {
				return nil, err
			}
			ops = append(ops, store.Op{Key: e.Key, Version: e.Version, Delete: true})
		}
		return ops, nil
	})
}

type tombstone struct {
	ID   textID `json:"id"`
	Name string `json:"name"`
}

func deletedKey(id textID) string { return deletedDir + "/" + id.String() }

// DeletedTopics returns the names, by id, of the deleted topics whose files may remain.
func (c *Controller) DeletedTopics(ctx context.Context) (map[[16]byte]string, error) {
	entries, err := c.session.List(ctx, deletedDir)
	if err != nil {
		return nil, err
	}
	ids := make(map[[16]byte]string, len(entries))
	for _, e := range entries {
		deleted, err := decode[tombstone](e)
		if err != nil {
			return nil, err
		}
		ids[deleted.ID] = deleted.Name
	}
	return ids, nil
}

// ForgetDeleted drops ids from DeletedTopics, once no node has their files.
func (c *Controller) ForgetDeleted(ctx context.Context, ids map[[16]byte]string) error {
	return c.decide(ctx, func() (ops []store.Op, _ error) {
		for id := range ids {
			e, err := c.session.Get(ctx, deletedKey(id))
			if err != nil {
				return nil, err
			}
			if e.Version != store.Absent {
				ops = append(ops, store.Op{Key: e.Key, Version: e.Version, Delete: true})
			}
		}
		return ops, nil
	})
}

// Topics returns every topic as the store has it now.
func (c *Controller) Topics(ctx context.Context) ([]*Topic, error) {
	var entries []store.Entry
	for _, dir := range []string{partitionsDir, topicsDir} {
		listed, err := c.session.List(ctx, dir)
		if err != nil {
			return nil, err
		}
		entries = append(entries, listed...)
	}
	delta, err := newView(nil).change(entries)
	return delta.Changed, err
}
