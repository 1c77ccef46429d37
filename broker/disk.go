package broker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func (n *node) partitionsOnDisk() map[metadata.TopicPartition]logdir.Partition {
	found := map[metadata.TopicPartition]logdir.Partition{}
	for _, p := range n.logs.Partitions() {
		found[p.TopicPartition] = p
	}
	return found
}

// finishDeletions removes what an absence, a crash or a failing disk left of deleted
// topics, and lets the store forget them once nothing can be left.
func (n *node) finishDeletions() {
	if err := n.purgeDeleted(); err != nil && n.ctx.Err() == nil && !errors.Is(err, store.ErrExpired) {
		n.logger.Warn("could not finish deleting topics; the next start tries again", "error", err)
	}
}

func (n *node) purgeDeleted() error {
	deleted := n.view.Leftovers(n.id)
	if len(deleted) == 0 {
		return nil
	}
	err := n.refreshing.take(n.ctx, func() (err error) {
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
	return n.editor().ForgetLeftovers(n.ctx, n.id, deleted)
}

// noteStorageError logs what a client is told only as a code.
func (n *node) noteStorageError(topic string, partition int32, err error) {
	if errors.Is(err, protocol.ErrKafkaStorageError) && n.storageErrors.Allow() {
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
	n.duties.noteAll()
	if len(n.offlineDirs()) == len(n.logs.Dirs()) {
		n.fail(fmt.Errorf("every log directory has failed, last %s: %w", dir, cause))
	}
}
