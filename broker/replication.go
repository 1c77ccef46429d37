package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

const rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

func replicationTable(s *replica.Settings) []setting {
	return []setting{
		{"replica.lag.time.max.ms", "30000", millis(&s.MaxLag, 1)},
		// Ten times Kafka's, for a quieter idle cluster. Nothing waits for a fetch to time out here.
		{"replica.fetch.wait.max.ms", "5000", millis(&s.FetchWait, 1)},
		{"replica.fetch.backoff.ms", "1000", millis(&s.FetchBackoff, 1)},
		{"replica.fetch.max.bytes", "1048576", integer(&s.FetchBytes, 0, 1<<27)},
		{"replica.fetch.response.max.bytes", "10485760", integer(&s.FetchResponseBytes, 0, 1<<27)},
		{"replica.socket.timeout.ms", "30000", millis(&s.SocketTimeout, 1)},
		{"replica.high.watermark.checkpoint.interval.ms", "5000", millis(&s.CheckpointInterval, 1)},
		{"replica.selector.class", "", parser{kmsg.ConfigTypeString, func(value string) error {
			if s.RackAware = value == rackAwareSelector; !s.RackAware {
				return errors.New("it must be " + rackAwareSelector + ", or empty to read from leaders only")
			}
			return nil
		}}},
	}
}

func (n *node) startReplication() {
	cluster := replica.Cluster{Dial: n.dial, Secure: n.secured, BrokerEpoch: n.brokerEpoch.Load, AlterISR: n.alterISR}
	n.replicas = replica.NewManager(n.ctx, n.id, n.logs, cluster, n.settings.replication, n.logger)
	n.onStop(func() error { n.replicas.Close(); return nil })
}

// leaderHint returns the node that a client should go to after an error, if that is known (KIP-951).
func (n *node) leaderHint(topic string, index int32, code int16) (leader controller.Broker, epoch int32, ok bool) {
	if code := protocol.Error(code); code != protocol.ErrNotLeaderOrFollower && code != protocol.ErrFencedLeaderEpoch {
		return leader, 0, false
	}
	id := controller.NoNode
	if p, err := n.replicas.Partition(topic, index); err == nil {
		id, epoch = p.Leader() // replicas hear of a change before the view shows it
	} else if state, found := n.partitionState(topic, index); found {
		id, epoch = state.Leader, state.LeaderEpoch
	}
	leader, ok = n.view.Broker(id)
	return leader, epoch, ok
}

func (n *node) partitionState(name string, index int32) (controller.Partition, bool) {
	if topic := n.view.Topic(name); topic != nil && index >= 0 && int(index) < len(topic.Partitions) {
		return topic.Partitions[index], true
	}
	return controller.Partition{}, false
}
