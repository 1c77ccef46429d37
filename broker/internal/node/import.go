package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/internal/wire"
)

// foundLog is a partition's directory on a node.
type foundLog struct {
	logdir.Partition
	node int32
}

// importTopics serves partition directories that were copied in, as from Apache
// Kafka. A topic id in each is what tells them from folders that are named
// alike. It takes a look at every node's disk, so mayImport says that all are starting together.
func importTopics(group []loaded, mayImport bool, logger *slog.Logger) error {
	first := group[0]
	editor, view := controller.Snapshot(first.session)
	if err := editor.Refresh(first.ctx); err != nil {
		return err
	}
	unknown, deleted := map[string][]foundLog{}, map[[16]byte]string{}
	var floor int64 // New producer ids stay above those in the logs, which may have come from another cluster.
	for _, n := range group {
		maps.Copy(deleted, view.Leftovers(n.NodeID))
		for _, p := range n.storage.logs.Partitions() {
			if topic := view.Topic(p.Topic); topic == nil {
				unknown[p.Topic] = append(unknown[p.Topic], foundLog{p, n.NodeID})
			} else if int(p.Partition) >= len(topic.Partitions) {
				n.logger.Warn("leaving alone the directory of a partition that its topic does not have", "partition", p.String(), "dir", p.Dir)
			}
			// A client can write any id. One that would leave no room above it cannot be reached by counting.
			if p.Log != nil && p.Log.MaxProducerID() < math.MaxInt64/2 {
				floor = max(floor, p.Log.MaxProducerID()+1)
			}
		}
	}
	taken, deletedNames := maps.Clone(deleted), slices.Collect(maps.Values(deleted))
	for _, topic := range view.Topics() {
		taken[topic.ID] = topic.Name
	}
	for _, name := range slices.Sorted(maps.Keys(unknown)) {
		topic, err := importedTopic(name, unknown[name], taken)
		switch {
		case err != nil && slices.Contains(deletedNames, name):
			continue // The reconciler deletes these.
		case err == nil && !mayImport:
			err = errors.New("topics are imported only when all nodes start in one process")
		case err == nil:
			err = abortOpenTransactions(topic, unknown[name], logger)
			if err == nil {
				err = editor.ImportTopic(first.ctx, topic)
			}
		}
		if err != nil {
			logger.Warn("leaving alone the directories of a topic that the cluster does not have", "topic", name, "reason", err)
			continue
		}
		taken[topic.ID] = name
		logger.Info("imported a topic from its directories, with retention.ms=-1", "topic", name, "partitions", len(topic.Partitions))
	}
	return editor.AvoidProducerIDs(first.ctx, floor)
}

// abortOpenTransactions ends those in the leaders' logs. Their coordinator is in another cluster, so nobody else would.
func abortOpenTransactions(topic *controller.Topic, logs []foundLog, logger *slog.Logger) error {
	if err := wire.CheckTopicName(topic.Name); err != nil {
		return err
	}
	for _, l := range logs {
		if l.Log == nil || l.node != topic.Partitions[l.TopicPartition.Partition].Leader {
			continue
		}
		for _, p := range l.Log.Producers() {
			if p.TransactionStart < 0 {
				continue
			}
			logger.Warn("aborting a transaction that was open when its partition was copied", "partition", l.String(), "producer", p.ID, "first_offset", p.TransactionStart)
			marker := log.Marker{ProducerID: p.ID, ProducerEpoch: p.Epoch, CoordinatorEpoch: max(p.CoordinatorEpoch, 0)}
			if _, err := l.Log.AppendMarker(marker, max(l.Log.LatestEpoch(), 0)); err != nil {
				return err
			}
			if err := l.Log.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// importedTopic makes each node that has a partition a replica of it, with only the longest log in sync.
func importedTopic(name string, logs []foundLog, takenIDs map[[16]byte]string) (*controller.Topic, error) {
	// The topic's own settings are not in its files, and the default retention might delete it at once.
	topic := &controller.Topic{Name: name, ID: logs[0].TopicID, Configs: map[string]string{"retention.ms": "-1"}}
	slices.SortStableFunc(logs, func(a, b foundLog) int {
		return cmp.Or(cmp.Compare(a.TopicPartition.Partition, b.TopicPartition.Partition), describeCopy(b.Partition, false).Compare(describeCopy(a.Partition, false)))
	})
	last := logs[len(logs)-1].TopicPartition.Partition
	if last >= controller.MaxNewPartitions {
		return nil, fmt.Errorf("a topic takes at most %d partitions at once", controller.MaxNewPartitions)
	}
	topic.Partitions = make([]controller.Partition, last+1)
	for _, l := range logs {
		if l.TopicID != topic.ID || topic.ID == [16]byte{} {
			return nil, errors.New("their partition.metadata files do not give one topic id")
		}
		if p := &topic.Partitions[l.TopicPartition.Partition]; !slices.Contains(p.Replicas, l.node) {
			p.Replicas = append(p.Replicas, l.node)
		}
	}
	for i := range topic.Partitions {
		p := &topic.Partitions[i]
		if p.Replicas == nil {
			p.Replicas = []int32{logs[0].node}
		}
		p.Leader, p.ISR = p.Replicas[0], p.Replicas[:1]
	}
	if owner, taken := takenIDs[topic.ID]; taken {
		return nil, fmt.Errorf("their topic id belongs to %q, or did before it was deleted", owner)
	}
	if cluster.IsInternal(name) || name == "__cluster_metadata" || name == "__share_group_state" {
		return nil, errors.New("the topic is internal to another cluster")
	}
	return topic, nil
}
