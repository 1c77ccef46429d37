package txn

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// warnAfter is how long markers may be undelivered before that is logged, and again and again.
const warnAfter = 30 * time.Second

// delivery is a decision whose markers have to be written.
type delivery struct {
	id               string
	decision         state
	coordinatorEpoch int32
}

func (d *delivery) request(partitions []metadata.TopicPartition) *kmsg.WriteTxnMarkersRequest {
	marker := kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: d.decision.producer.id, ProducerEpoch: d.decision.producer.epoch, Committed: d.decision.committed(),
		CoordinatorEpoch: d.coordinatorEpoch, Topics: byTopic[kmsg.WriteTxnMarkersRequestMarkerTopic](partitions),
	}
	if d.decision.bumped {
		marker.TransactionVersion = Version2
	}
	return &kmsg.WriteTxnMarkersRequest{Version: 2, Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}
}

// markerSender takes markers to the leaders of their partitions.
type markerSender struct {
	cluster Cluster
	logger  *slog.Logger
}

// deliver tries until every partition that still exists has committed its marker. It gives up only with ctx.
func (c markerSender) deliver(ctx context.Context, d delivery) bool {
	pause, warned := backoff.Backoff{Min: time.Millisecond, Max: 250 * time.Millisecond}, time.Now()
	for missing, attempt := d.decision.partitions, 0; ; attempt++ {
		var cause error
		missing, cause = c.try(ctx, &d, missing)
		if len(missing) == 0 {
			return true
		}
		if time.Since(warned) >= warnAfter {
			warned = time.Now()
			c.logger.Warn("cannot finish a transaction yet, so read-committed consumers of its partitions wait; trying again",
				"transactional_id", d.id, "partitions", len(missing), "error", cause)
		}
		select {
		case <-time.After(pause.Delay(attempt)):
		case <-ctx.Done():
			return false
		}
	}
}

// try asks all leaders at once, and returns the partitions that still lack the marker, and why one does.
func (c markerSender) try(ctx context.Context, d *delivery, partitions []metadata.TopicPartition) (missing []metadata.TopicPartition, cause error) {
	byLeader := map[int32][]metadata.TopicPartition{}
	for _, tp := range partitions {
		if leader, exists := c.cluster.Leader(tp); exists {
			byLeader[leader] = append(byLeader[leader], tp)
		}
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for leader, led := range byLeader {
		ask := func() {
			if failed, err := c.ask(ctx, leader, d, led); len(failed) > 0 {
				mu.Lock()
				defer mu.Unlock()
				missing, cause = append(missing, failed...), err
			}
		}
		if len(byLeader) == 1 {
			ask()
		} else {
			asking.Go(ask)
		}
	}
	asking.Wait()
	return missing, cause
}

func (c markerSender) ask(ctx context.Context, leader int32, d *delivery, partitions []metadata.TopicPartition) (missing []metadata.TopicPartition, cause error) {
	resp, err := c.cluster.WriteMarkers(ctx, leader, d.request(partitions))
	if err != nil {
		return partitions, err
	}
	codes := make(map[metadata.TopicPartition]protocol.Error, len(partitions))
	for _, marker := range resp.Markers {
		for _, t := range marker.Topics {
			for _, p := range t.Partitions {
				codes[metadata.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = protocol.Error(p.ErrorCode)
			}
		}
	}
	for _, tp := range partitions {
		// A partition that has seen a later epoch of the producer has had this marker.
		if code, answered := codes[tp]; !answered || code != noError && code != protocol.ErrInvalidProducerEpoch {
			missing, cause = append(missing, tp), fmt.Errorf("%s on node %d: %w", tp, leader, code)
		}
	}
	return missing, cause
}
