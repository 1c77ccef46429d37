package producer

import (
	"math"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// A queue holds one partition's batches and decides which may be sent, under
// which numbers. It is a state machine without I/O or clocks, and keeps these rules:
//
//  1. Batches are answered in order, each once.
//  2. Only the first five can be sent, because a broker recognises repeats of a
//     producer's last five batches and no more.
//  3. One batch is in flight until the broker has acknowledged one. A broker
//     that does not know a producer takes any sequence number, so a second
//     batch could land although the first had failed. Any trouble returns to this.
//  4. A batch in doubt is only ever sent again under the same numbers, where
//     the broker can tell a repeat. If those numbers are refused, it fails.
//  5. A failed batch leaves a gap in the sequence. Once nothing is in flight,
//     the rest is numbered from 0 under a new epoch.
//
// Brokers keep an epoch for each producer and partition, so here each queue has
// its own, and trouble in one partition never touches another.
type queue struct {
	idempotent bool
	head, tail *batch
	inFlight   int
	confirmed  bool
	gap        bool
	upcoming   numbering // for the next batch
}

const maxInFlight = 5

// identity is a producer id and epoch. An id below 0 means none.
type identity struct {
	id    int64
	epoch int16
}

type numbering struct {
	identity
	sequence int32
}

var unnumbered = numbering{identity{-1, -1}, -1}

// bumped returns the next epoch, or no identity when the id has run out of them.
func (i identity) bumped() identity {
	if i.id < 0 || i.epoch >= math.MaxInt16-1 {
		return unnumbered.identity
	}
	return identity{i.id, i.epoch + 1}
}

func newQueue(idempotent bool) queue {
	return queue{idempotent: idempotent, upcoming: numbering{identity: unnumbered.identity}}
}

func (q *queue) push(b *batch) {
	if q.tail == nil {
		q.head = b
	} else {
		q.tail.closed, q.tail.next = true, b
	}
	q.tail = b
}

// pop removes the oldest batch if it is settled.
func (q *queue) pop() *batch {
	b := q.head
	if b == nil || !b.settled {
		return nil
	}
	if q.head, b.next = b.next, nil; q.head == nil {
		q.tail = nil
	}
	return b
}

// sendable returns the batch that may be sent now, if there is one.
func (q *queue) sendable() *batch {
	window := maxInFlight
	if !q.confirmed {
		if q.inFlight > 0 {
			return nil
		}
		window = 1
	}
	for b := q.head; b != nil && window > 0; b, window = b.next, window-1 {
		switch {
		case b.inFlight || b.settled:
		case b.writing: // a caller is compressing it
			return nil
		default:
			return b
		}
	}
	return nil
}

// send numbers the batch that sendable gave, and puts it in flight. A queue with
// no identity adopts the one in shared. If it cannot, shared is left empty, and
// send reports false until the caller has put a new one there.
func (q *queue) send(b *batch, shared *identity) bool {
	if q.gap && !b.doubt {
		q.renumber(shared)
	}
	switch {
	case !q.idempotent:
		b.number = unnumbered
	case !b.numbered:
		if q.upcoming.id < 0 {
			if shared.id < 0 {
				return false
			}
			q.upcoming.identity = *shared
		}
		b.number, b.numbered = q.upcoming, true
		q.upcoming.sequence = wire.AddSequence(q.upcoming.sequence, b.count)
	}
	b.closed, b.inFlight = true, true
	q.inFlight++
	return true
}

func (q *queue) renumber(shared *identity) {
	for b := q.head; b != nil; b = b.next {
		if b.doubt && !b.settled {
			q.fail(b, protocol.ErrOutOfOrderSequenceNumber)
		}
		b.numbered = false
	}
	next := q.upcoming.bumped()
	if next.id < 0 && shared.id == q.upcoming.id {
		*shared = unnumbered.identity
	}
	q.upcoming, q.gap = numbering{identity: next}, false
}

// restart gives up the numbering, as when the topic has been made anew.
func (q *queue) restart() { q.confirmed, q.gap = false, q.upcoming.id >= 0 }

// fail settles a batch, in flight or not, with an error.
func (q *queue) fail(b *batch, err error) {
	b.doubt = b.doubt || b.inFlight
	b.closed, b.settled, b.offset, b.err = true, true, -1, err
	if b.numbered {
		q.restart()
	}
}

// attempt is how one sending of a batch ended.
type attempt struct {
	offset  int64
	err     error          // nil if stored
	code    protocol.Error // 0 if there was no reply
	notSent bool
}

// reaction is what the queue's owner must do after an attempt.
type reaction int8

const (
	carryOn reaction = iota
	backOff
	// splitUp means that some of the batch's records are to blame, and replace must find out which.
	splitUp
)

// land takes in the end of an attempt. Attempts of one queue land in the order sent.
func (q *queue) land(b *batch, a attempt) reaction {
	b.inFlight = false
	q.inFlight--
	switch {
	case b.settled: // it ran out of time
		return carryOn
	case a.err == nil, a.code == protocol.ErrDuplicateSequenceNumber:
		b.settled, b.offset = true, a.offset
		if a.err != nil {
			b.offset = -1
		}
		q.confirmed = q.idempotent && !q.gap && (q.confirmed || q.inFlight == 0)
		return carryOn
	}
	q.confirmed = false
	b.doubt = b.doubt || a.mayHaveStored()
	switch {
	case a.code == 0, a.code.Retriable():
		return backOff
	case a.refusesNumbers() && q.idempotent:
		return q.numbersRefused(b, a)
	case a.blamesRecords() && b.count > 1:
		return splitUp
	}
	q.fail(b, a.err)
	return carryOn
}

func (q *queue) numbersRefused(b *batch, a attempt) reaction {
	for earlier := q.head; earlier != b; earlier = earlier.next {
		if !earlier.settled {
			return carryOn // it only arrived before its turn
		}
	}
	if a.code != protocol.ErrOutOfOrderSequenceNumber && a.code != protocol.ErrUnknownProducerID {
		q.upcoming.epoch = math.MaxInt16 // the id itself is no good
	}
	q.restart()
	if b.doubt {
		q.fail(b, a.err)
	}
	return backOff
}

// replace puts pieces in the place of b. They keep its sequence numbers, so the batches behind keep theirs.
func (q *queue) replace(b *batch, pieces []*batch) {
	link := &q.head
	for *link != b {
		link = &(*link).next
	}
	number := b.number
	for _, piece := range pieces {
		piece.number, piece.numbered, piece.doubt = number, b.numbered, b.doubt
		number.sequence = wire.AddSequence(number.sequence, piece.count)
		*link, link = piece, &piece.next
	}
	if *link = b.next; q.tail == b {
		q.tail = pieces[len(pieces)-1]
	}
}

// mayHaveStored lists the errors that come before the append, and doubts the rest.
func (a attempt) mayHaveStored() bool {
	switch a.code {
	case 0:
		return !a.notSent
	case protocol.ErrUnknownTopicOrPartition, protocol.ErrUnknownTopicID, protocol.ErrLeaderNotAvailable,
		protocol.ErrNotEnoughReplicas, protocol.ErrCorruptMessage, protocol.ErrInvalidTopic, protocol.ErrInvalidRequiredAcks,
		protocol.ErrTopicAuthorizationFailed, protocol.ErrClusterAuthorizationFailed, protocol.ErrPolicyViolation,
		protocol.ErrUnsupportedCompressionType, protocol.ErrUnsupportedForMessageFormat, protocol.ErrUnsupportedVersion,
		protocol.ErrConcurrentTransactions, protocol.ErrInvalidTxnState, protocol.ErrTransactionAbortable:
		return false
	}
	return !a.refusesNumbers() && !a.blamesRecords()
}

func (a attempt) refusesNumbers() bool {
	switch a.code {
	case protocol.ErrOutOfOrderSequenceNumber, protocol.ErrUnknownProducerID,
		protocol.ErrInvalidProducerEpoch, protocol.ErrInvalidProducerIDMapping, protocol.ErrProducerFenced:
		return true
	}
	return false
}

func (a attempt) tooLarge() bool {
	return a.code == protocol.ErrMessageTooLarge || a.code == protocol.ErrRecordListTooLarge
}

func (a attempt) blamesRecords() bool {
	return a.tooLarge() || a.code == protocol.ErrInvalidRecord || a.code == protocol.ErrInvalidTimestamp
}
