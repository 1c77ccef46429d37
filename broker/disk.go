package broker

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// reconcileDisk settles, at the start, where the store and the log directories differ.
func (n *node) reconcileDisk() error {
	stored, err := n.controller.Topics(n.ctx)
	if err != nil {
		return err
	}
	onDisk := map[metadata.TopicPartition]logdir.Partition{}
	unknown := map[string][]logdir.Partition{}
	for _, p := range n.logs.Partitions() {
		onDisk[p.TopicPartition] = p
		unknown[p.Topic] = append(unknown[p.Topic], p)
		if p.Log != nil {
			n.producerIDs.avoid(p.Log.MaxProducerID())
		}
	}
	for _, topic := range stored {
		delete(unknown, topic.Name)
	}
	if err := n.importTopics(unknown, onDisk); err != nil {
		return err
	}
	return n.controller.NodeStarted(n.ctx, n.id, func(topic string, index int32) int32 {
		if l := onDisk[metadata.TopicPartition{Topic: topic, Partition: index}].Log; l != nil {
			return l.LatestEpoch()
		}
		return -1
	})
}

// importTopics serves partition directories that were copied in, as from Apache
// Kafka. A topic id in each is what tells them from folders that are named alike.
func (n *node) importTopics(unknown map[string][]logdir.Partition, onDisk map[metadata.TopicPartition]logdir.Partition) error {
	if len(unknown) == 0 {
		return nil
	}
	taken, err := n.controller.DeletedTopics(n.ctx)
	if err != nil {
		return err
	}
	deletedNames := slices.Collect(maps.Values(taken))
	for _, p := range onDisk {
		if unknown[p.Topic] == nil {
			taken[p.TopicID] = p.Topic
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unknown)) {
		spec, err := importSpec(name, unknown[name], taken)
		if err == nil {
			_, err = n.controller.CreateTopic(n.ctx, spec, false)
		} else if slices.Contains(deletedNames, name) {
			continue // left to finishDeletions
		}
		if err != nil {
			n.logger.Warn("leaving alone the directories of a topic that the cluster does not have", "topic", name, "reason", err)
			continue
		}
		taken[spec.ID] = name
		n.logger.Info("imported a topic from its directories, with retention.ms=-1", "topic", name, "partitions", spec.Partitions)
	}
	return nil
}

func importSpec(name string, partitions []logdir.Partition, takenIDs map[[16]byte]string) (controller.TopicSpec, error) {
	// The topic's own settings are not in its files, and the default retention might delete it at once.
	spec := controller.TopicSpec{Name: name, ID: partitions[0].TopicID, ReplicationFactor: 1, Configs: map[string]string{"retention.ms": "-1"}}
	for _, p := range partitions {
		spec.Partitions = max(spec.Partitions, p.Partition+1)
		if p.TopicID != spec.ID || spec.ID == [16]byte{} {
			return spec, errors.New("their partition.metadata files do not give one topic id")
		}
	}
	if owner, taken := takenIDs[spec.ID]; taken {
		return spec, fmt.Errorf("their topic id belongs to %q, or did before it was deleted", owner)
	}
	if isInternal(name) || name == "__cluster_metadata" || name == "__share_group_state" {
		return spec, errors.New("the topic is internal to another cluster")
	}
	return spec, nil
}

// finishDeletions removes what a crash or a failing disk left of deleted
// topics, and lets the store forget them once nothing can be left.
func (n *node) finishDeletions() {
	if err := n.purgeDeleted(); err != nil && n.ctx.Err() == nil {
		n.logger.Warn("could not finish deleting topics; the next start tries again", "error", err)
	}
}

func (n *node) purgeDeleted() error {
	deleted, err := n.controller.DeletedTopics(n.ctx)
	if err != nil || len(deleted) == 0 {
		return err
	}
	if err := n.refresh(); err != nil {
		return err
	}
	err = n.refreshing.take(n.ctx, func() (err error) {
		names := map[string]bool{}
		for _, name := range deleted {
			names[name] = true
		}
		for _, p := range n.logs.Partitions() {
			// A power cut or damage can leave a directory without its id.
			unclaimed := p.TopicID == metadata.TopicID{} && names[p.Topic] && n.view.Topic(p.Topic) == nil
			if unclaimed || deleted[p.TopicID] != "" {
				err = errors.Join(err, n.logs.Delete(p.TopicPartition))
			}
		}
		if err != nil {
			n.filesLeft.Store(true)
		}
		return err
	})
	if n.filesLeft.Load() || err != nil || len(n.offlineDirs()) > 0 {
		return err
	}
	return n.controller.ForgetDeleted(n.ctx, deleted)
}

// noteStorageError logs what a client is told only as a code.
func (n *node) noteStorageError(topic string, partition int32, err error) {
	if errors.Is(err, protocol.ErrKafkaStorageError) && n.storageErrors.allow() {
		n.logger.Error("requests are failing with a storage error", "topic", topic, "partition", partition, "error", err)
	}
}

func (n *node) offlineDirs() []logdir.Dir {
	return slices.DeleteFunc(n.logs.Dirs(), func(d logdir.Dir) bool { return d.Err == nil })
}

func (n *node) dirFailed(dir string, partitions []metadata.TopicPartition, cause error) {
	select {
	case <-n.rolesTaken:
	case <-n.ctx.Done():
		return
	}
	for _, tp := range partitions {
		n.replicas.SetOffline(tp, fmt.Errorf("log directory %s is offline: %w", dir, cause))
	}
	if len(n.offlineDirs()) == len(n.logs.Dirs()) {
		n.fail(fmt.Errorf("every log directory has failed, last %s: %w", dir, cause))
	}
}
