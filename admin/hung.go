package admin

// A transaction is hung if a partition has it open and no coordinator means to end it there.
// Three looks tell that from one that is merely ending: at the partition, at the coordinators,
// and at the partition again. A coordinator forgets a partition only once the marker is in
// it, so a transaction that is still open at the third look was not in its care at the second.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// HungTransaction is open in a partition, and no coordinator will ever end it. Consumers of committed records wait at Start.
type HungTransaction struct {
	metadata.TopicPartition
	Start      int64 // It is the offset of the transaction's first record.
	ProducerID int64
	LastTime   time.Time // It is the time of the producer's last record.
}

// String returns the partition and the offset, such as "orders-3 at 1200".
func (h HungTransaction) String() string { return fmt.Sprintf("%v at %d", h.TopicPartition, h.Start) }

const transactionTopic = "__transaction_state"

// openTransactions is what the leaders of some partitions say is open in them.
type openTransactions map[metadata.TopicPartition][]Producer

func (open openTransactions) find(h HungTransaction) (Producer, bool) {
	for _, p := range open[h.TopicPartition] {
		if p.ID == h.ProducerID && p.TransactionStart == h.Start && h.Start >= 0 {
			return p, true
		}
	}
	return Producer{}, false
}

// producerIn is one producer's work in one partition.
type producerIn struct {
	partition metadata.TopicPartition
	producer  int64
}

// coordinated returns the transactional id of each of the suspects that a coordinator means to end.
// It fails unless every coordinator has answered, as a silent one would make live transactions look hung.
func coordinated(ctx context.Context, a *Admin, suspects []HungTransaction) (map[producerIn]string, error) {
	states, _ := a.describeTopics(ctx, []string{transactionTopic}) // A caller that may not see the topic goes without this check.
	for _, p := range states[transactionTopic].Partitions {
		if p.Leader < 0 {
			return nil, fmt.Errorf("%v has no leader, so some transactions have no coordinator to ask: %w", p.TopicPartition, protocol.ErrCoordinatorNotAvailable)
		}
	}
	listed, err := a.ListTransactions(ctx)
	if err != nil {
		return nil, err
	}
	suspected := map[int64]bool{}
	for _, h := range suspects {
		suspected[h.ProducerID] = true
	}
	var ids []string
	for _, t := range listed {
		if suspected[t.ProducerID] {
			ids = append(ids, t.ID)
		}
	}
	described, err := a.DescribeTransactions(ctx, ids...)
	if err != nil && !errors.Is(err, protocol.ErrTransactionalIDNotFound) {
		return nil, err
	}
	owners := map[producerIn]string{}
	for _, t := range described {
		for _, tp := range t.Partitions {
			owners[producerIn{tp, t.ProducerID}] = t.ID
		}
	}
	return owners, nil
}

func findHung(ctx context.Context, a *Admin, idle time.Duration, partitions []metadata.TopicPartition) ([]HungTransaction, error) {
	const op = "find hung transactions"
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	first, cancelFirst := firstStepContext(ctx)
	defer cancelFirst()
	before, failed := describeProducers(first, a, partitions)
	var suspects []HungTransaction
	var suspectPartitions []metadata.TopicPartition
	for _, tp := range slices.SortedFunc(maps.Keys(before), core.ComparePartitions) {
		for _, p := range before[tp] {
			if p.TransactionStart >= 0 && (idle <= 0 || time.Since(p.LastTime) >= idle) {
				suspects = append(suspects, HungTransaction{tp, p.TransactionStart, p.ID, p.LastTime})
				suspectPartitions = append(suspectPartitions, tp)
			}
		}
	}
	if len(suspects) == 0 {
		return nil, errorOf(op, failed)
	}
	owners, err := coordinated(ctx, a, suspects)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", op, err)
	}
	after, failedAfter := describeProducers(ctx, a, suspectPartitions)
	maps.Copy(failed, failedAfter)
	return slices.DeleteFunc(suspects, func(h HungTransaction) bool {
		_, stillOpen := after.find(h)
		return !stillOpen || owners[producerIn{h.TopicPartition, h.ProducerID}] != ""
	}), errorOf(op, failed)
}

// abortHung takes the caller's look at the partition for the first of the three.
func abortHung(ctx context.Context, a *Admin, h HungTransaction) error {
	op := "abort the transaction in " + h.String()
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	owners, err := coordinated(ctx, a, []HungTransaction{h})
	if err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	if id := owners[producerIn{h.TopicPartition, h.ProducerID}]; id != "" {
		return fmt.Errorf("%s: %w", op, messageError{protocol.ErrInvalidTxnState,
			fmt.Sprintf("it is not hung, and its other partitions could still commit; to abort all of it, fence the transactional id %.300q", id)})
	}
	var sent bool
	_, failed := call[metadata.TopicPartition, none]{route: toLeaders, ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, none]) error {
		// Each attempt looks again, since a second marker could abort the producer's next transaction.
		look := &exchange[metadata.TopicPartition, []Producer]{admin: a, node: x.node, keys: x.keys, done: openTransactions{}, failed: x.failed}
		if err := askProducers(ctx, look); err != nil || x.failed[h.TopicPartition] != nil {
			return err
		}
		producer, open := openTransactions(look.done).find(h)
		switch {
		case open:
			sent = true
			return writeAbortMarker(ctx, x, producer)
		case sent:
			x.setResult(h.TopicPartition, none{}, nil)
			return nil
		}
		return messageError{protocol.ErrResourceNotFound, fmt.Sprintf("producer %d has no open transaction that starts there", h.ProducerID)}
	}}.run(ctx, a, []metadata.TopicPartition{h.TopicPartition})
	if err := failed[h.TopicPartition]; err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	return nil
}

func writeAbortMarker(ctx context.Context, x *exchange[metadata.TopicPartition, none], p Producer) error {
	tp := x.keys[0]
	resp, err := send[*kmsg.WriteTxnMarkersResponse](ctx, x, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: p.ID, ProducerEpoch: p.Epoch, CoordinatorEpoch: max(p.CoordinatorEpoch, 0),
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: tp.Topic, Partitions: []int32{tp.Partition}}},
	}}})
	if err != nil {
		return err
	}
	for _, marker := range resp.Markers {
		for _, topic := range marker.Topics {
			for _, answer := range topic.Partitions {
				x.setResult(partitionOf(topic.Topic, answer.Partition), none{}, leaderError(answer.ErrorCode, nil))
			}
		}
	}
	return nil
}

// fenceProducers does what a new producer with the same id does first.
func fenceProducers(ctx context.Context, a *Admin, ids []string) error {
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	first, cancelFirst := firstStepContext(ctx)
	defer cancelFirst()
	known, absent := describeTransactions(first, a, ids) // Without this look, a misspelt id would be created.
	route := rejecting(func(id string) error { return absent[id] }, toCoordinators(core.OfTransaction))
	return call[string, none]{route: route, ask: func(ctx context.Context, x *exchange[string, none]) error {
		for _, id := range x.keys {
			req := kmsg.NewPtrInitProducerIDRequest()
			req.TransactionalID, req.TransactionTimeoutMillis = &id, int32(known[id].Timeout.Milliseconds())
			resp, err := send[*kmsg.InitProducerIDResponse](ctx, x, req)
			if err != nil {
				return err
			}
			err = protocol.ErrorFor(resp.ErrorCode)
			if errors.Is(err, protocol.ErrConcurrentTransactions) { // The coordinator is aborting the open transaction.
				err = retriableError{err}
			}
			x.setResult(id, none{}, err)
		}
		return nil
	}}.change(ctx, a, "fence producers", ids)
}
