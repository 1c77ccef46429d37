package producer

// What a transaction changes on the way of a batch. The callers hold the lock.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Later versions of these APIs tell the broker that the producer follows KIP-890.
const (
	lastOlderProduce = 11
	lastOlderEnd     = 4 // EndTxn and TxnOffsetCommit
)

var errSequenceLost = fmt.Errorf("the topic was made anew, or has lost the producer's records: %w", protocol.ErrOutOfOrderSequenceNumber)

// clears reports whether a sender may write what it has queued. If not, the sender is woken when it may.
func (t *Transactional) clears(s *sender) bool {
	tx := t.current
	if tx == nil || tx.phase == aborting {
		return false
	}
	cleared := true
	for part := range s.queued {
		if part.upcoming.identity != t.identity {
			part.confirmed = part.confirmed && part.upcoming.id == t.identity.id // the id changes when its epochs run out
			part.upcoming, part.gap = numbering{identity: t.identity}, false
		}
		if part.gap {
			tx.breakSequence(part.failure(errSequenceLost, false))
			return false
		}
		cleared = cleared && (t.v2 || tx.enlisted[part])
	}
	if tx.begun = true; !cleared && !tx.enlisting {
		tx.enlisters.Add(1)
		if tx.enlisting = t.spawn(tx.enlistQueued); !tx.enlisting {
			tx.enlisters.Done()
		}
	}
	return cleared
}

// enlistQueued tells the coordinator of every partition that has records, for all senders at once.
func (tx *Tx) enlistQueued() {
	defer tx.enlisters.Done()
	p := tx.owner.p
	var parts []*partition
	p.mu.Lock()
	for part := range p.queuedPartitions() {
		if !part.isWaitingRoom() && !tx.enlisted[part] {
			parts = append(parts, part)
		}
	}
	p.mu.Unlock()

	err := tx.addPartitions(parts)

	p.mu.Lock()
	defer p.mu.Unlock()
	if tx.enlisting = false; err != nil {
		tx.doom(err)
		return
	}
	for _, part := range parts {
		tx.enlisted[part] = true
	}
	for _, s := range p.senders {
		if len(s.queued) > 0 {
			s.alarm.ringBy(0)
		}
	}
}

// breakSequence is for trouble that an idempotent producer mends by raising its own epoch.
func (tx *Tx) breakSequence(cause error) {
	tx.begun, tx.gap = true, true
	tx.doom(cause)
}

// landed follows the end of an attempt, which may belong to a transaction that is over.
func (t *Transactional) landed(s seat, a attempt, now time.Duration) {
	tx, part := t.current, s.part
	switch {
	case tx == nil || s.number.identity != t.identity:
	case tx.phase == aborting:
		tx.drop(part) // these were being written when the rest were dropped
		tx.gap = tx.gap || part.gap
	case part.gap:
		tx.breakSequence(part.failure(cmp.Or(a.err, errSequenceLost), false))
	case a.code == protocol.ErrConcurrentTransactions && part.head != nil:
		part.retryAt = now + busyDelay(part.failures-1)
		if part.sender != nil {
			part.sender.alarm.ringBy(part.retryAt)
		}
	}
}

// failed dooms the transaction of a batch.
func (t *Transactional) failed(b *batch) {
	switch tx := t.current; {
	case tx == nil:
	case b.numbered:
		tx.breakSequence(b.err)
	default:
		tx.doom(b.err)
	}
}

// needs reports whether a topic has sequence numbers that must not start again.
func (t *Transactional) needs(topic *topic) bool {
	return t != nil && slices.ContainsFunc(topic.created, func(part *partition) bool { return part.upcoming.identity == t.identity })
}

// shape fits a sender's requests to the protocol in use. It needs no lock.
func (t *Transactional) shape(r *request) error {
	r.template.TransactionID, r.attributes = &t.id, wire.Transactional
	if !t.v2 {
		r.template.Version = min(r.template.Version, lastOlderProduce)
	} else if r.template.Version <= lastOlderProduce {
		return fmt.Errorf("the cluster has transaction.version 2, but a node lacks its Produce request: %w", protocol.ErrUnsupportedVersion)
	}
	return nil
}
