package api

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	firstProduceWithAbortable      = 11
	firstProduceThatAddsPartitions = 12
)

// batchVerifier has the coordinator vouch for a transaction's first write to a partition.
type batchVerifier struct {
	partitions         *cluster.Partitions
	coordinator        *cluster.Verifier
	transactionVersion int16
}

// verification says whether a transactional batch may be appended.
type verification struct {
	verification replica.Verification
	err          error
}

// verifyBatches asks the coordinator, once, about each partition in which a request's
// transaction has not written yet. It returns an entry for each transactional batch.
func (v *batchVerifier) verifyBatches(ctx context.Context, from *server.Client, req *kmsg.ProduceRequest) map[*kmsg.ProduceRequestTopicPartition]*verification {
	if req.TransactionID == nil {
		return nil
	}
	adds := req.Version >= firstProduceThatAddsPartitions && v.transactionVersion >= txn.Version2
	e := txn.Verification{ID: *req.TransactionID, VerifyOnly: !adds}
	all := map[*kmsg.ProduceRequestTopicPartition]*verification{}
	var asked []*verification
	for _, topic := range req.Topics {
		ref := v.partitions.Resolve(cluster.TopicRef{Name: topic.Topic, ID: topic.TopicID, ByID: req.Version >= firstProduceWithIDs})
		for i, part := range topic.Partitions {
			p, err := v.partitions.Replica(ref, part.Partition)
			h, transactional := transactionalHeader(part.Records)
			if !transactional || cluster.IsInternal(ref.Name) {
				continue
			}
			c := &verification{err: err}
			all[&topic.Partitions[i]] = c
			if err == nil {
				c.verification, c.err = p.StartVerification(h.ProducerID, h.ProducerEpoch, h.BaseSequence)
			}
			c.verification.FromZero = adds
			switch {
			case c.err != nil || c.verification.Open:
			case len(asked) > 0 && (h.ProducerID != e.ProducerID || h.ProducerEpoch != e.ProducerEpoch):
				c.err = fmt.Errorf("the batches of one request have different producer ids or epochs: %w", protocol.ErrInvalidProducerIDMapping)
			default:
				e.ProducerID, e.ProducerEpoch = h.ProducerID, h.ProducerEpoch
				e.Partitions, asked = append(e.Partitions, metadata.TopicPartition{Topic: ref.Name, Partition: part.Partition}), append(asked, c)
			}
		}
	}
	if len(asked) > 0 {
		for i, code := range v.coordinator.Verify(ctx, e, from.Park) {
			asked[i].err = produceError(code, req.Version)
		}
	}
	return all
}

// transactionalHeader leaves a malformed batch to the log, which says what is wrong with it.
func transactionalHeader(data []byte) (h wire.BatchHeader, ok bool) {
	batch, _, err := wire.NextBatch(data)
	if err != nil || batch == nil {
		return h, false
	}
	h = batch.Header()
	return h, h.Attributes.Has(wire.Transactional) && !h.Attributes.Has(wire.Control) && h.ProducerID >= 0
}

// produceError turns the coordinator's answer into what a producer understands.
func produceError(code protocol.Error, version int16) error {
	switch code {
	case 0:
		return nil
	case protocol.ErrProducerFenced:
		return fmt.Errorf("the transaction's coordinator has another epoch for this producer: %w", protocol.ErrInvalidProducerEpoch)
	case protocol.ErrTransactionAbortable:
		if version < firstProduceWithAbortable {
			code = protocol.ErrInvalidTxnState
		}
		return fmt.Errorf("the partition is not part of an open transaction of this producer: %w", code)
	case protocol.ErrInvalidProducerIDMapping, protocol.ErrInvalidRequest:
		return code
	case protocol.ErrConcurrentTransactions:
		if version >= firstProduceThatAddsPartitions {
			return code
		}
	}
	// Producers retry this one, and know that nothing was written.
	return fmt.Errorf("the transaction's coordinator cannot vouch for the write yet (%s): %w", code.Error(), protocol.ErrNotEnoughReplicas)
}
