package producer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Later versions of these APIs tell the broker that the producer follows KIP-890.
const (
	lastOlderProduce = 11
	lastOlderEnd     = 4 // This is for EndTxn and TxnOffsetCommit.
)

var errSequenceLost = fmt.Errorf("the topic was made anew, or has lost the producer's records: %w", protocol.ErrOutOfOrderSequenceNumber)

// txSequencer writes every batch under the identity that the coordinator gave. Only
// the coordinator can raise that epoch, so a gap in a sequence aborts the transaction.
type txSequencer struct{ t *Transactional }

func (txSequencer) needsIdentity() bool                             { return false }
func (txSequencer) fetchIdentity(context.Context, *conn.Conn) error { return nil }

func (s txSequencer) configure(e *requestEncoder) error {
	e.template.TransactionID, e.attributes = &s.t.id, wire.Transactional
	if !s.t.v2 {
		e.template.Version = min(e.template.Version, lastOlderProduce)
	} else if e.template.Version <= lastOlderProduce {
		return fmt.Errorf("the cluster has transaction.version 2, but a node lacks its Produce request: %w", protocol.ErrUnsupportedVersion)
	}
	return nil
}

func (s txSequencer) mayWrite(from *sender) bool {
	t, tx := s.t, s.t.current
	if tx == nil || tx.phase == aborting {
		return false
	}
	allAdded := true
	for part := range from.queued {
		if part.upcoming.identity != t.identity {
			// The id changes when its epochs run out, and the broker has not seen the new one.
			if part.state == broken || part.upcoming.id != t.identity.id {
				part.state = unconfirmed
			}
			part.upcoming = numbering{identity: t.identity}
		}
		if part.state == broken {
			tx.abortForGap(errorIn(part, errSequenceLost, false))
			return false
		}
		allAdded = allAdded && (t.v2 || tx.added[part])
	}
	tx.begun = true
	if !allAdded {
		tx.startAddingPartitions()
	}
	return allAdded
}

// send never lets the queue choose an identity, as mayWrite has given it the current one.
func (s txSequencer) send(b *batch) bool {
	current := s.t.identity
	return b.part.send(b, &current)
}

// attemptEnded may hear of an attempt that belongs to a transaction that is over.
func (s txSequencer) attemptEnded(sent sentBatch, a attempt, now time.Duration) {
	tx, part := s.t.current, sent.part
	switch {
	case tx == nil || sent.number.identity != s.t.identity:
	case tx.phase == aborting:
		tx.drop(part) // These were being written when the rest were dropped.
		if part.state == broken {
			tx.nextEpoch = newEpochRequired
		}
	case part.state == broken:
		tx.abortForGap(errorIn(part, cmp.Or(a.err, errSequenceLost), false))
	case a.code == protocol.ErrConcurrentTransactions && part.head != nil:
		part.retryAt = now + core.BusyDelay(part.failures-1)
		part.wakeSender(part.retryAt)
	}
}

func (s txSequencer) recordsFailed(err error, leavesGap bool) {
	switch tx := s.t.current; {
	case tx == nil:
	case leavesGap:
		tx.abortForGap(err)
	default:
		tx.startAbort(err)
	}
}

// forget keeps a topic whose sequence numbers, under the current epoch, must not start again.
func (s txSequencer) forget(t *topic) bool {
	return !slices.ContainsFunc(t.known, func(part *partition) bool { return part.upcoming.identity == s.t.identity })
}
