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
//     batch could be stored although the first had failed. Any trouble returns to this.
//  4. A batch that may have been stored is only ever sent again under the same numbers,
//     where the broker can tell a repeat. If those numbers are refused, it fails.
//  5. A failed batch leaves a gap in the sequence. Once nothing is in flight,
//     the rest is numbered from 0 under a new epoch.
//  6. A batch's records can change only while no broker can have it, nor any behind it.
//
// Brokers keep an epoch for each producer and partition, so here each queue has
// its own, and trouble in one partition never touches another.
type queue struct {
	idempotent bool
	head, tail *batch
	inFlight   int
	state      sequenceState
	upcoming   numbering // The next batch gets these numbers.
}

const maxInFlight = 5

// sequenceState is what a queue knows of the broker's view of its sequence.
type sequenceState int8

const (
	// unconfirmed allows one batch in flight, and its acknowledgement confirms the sequence.
	unconfirmed sequenceState = iota
	// confirmed allows five. Any failed attempt makes the sequence unconfirmed again.
	confirmed
	// broken follows the failure of a numbered batch, and lasts until a new epoch begins.
	broken
)

// identity is a producer id and epoch. An id below 0 means none.
type identity struct {
	id    int64
	epoch int16
}

type numbering struct {
	identity
	sequence int32
}

var (
	noIdentity = identity{-1, -1}
	unnumbered = numbering{noIdentity, -1}
)

// bumped returns the next epoch, or no identity when the id has run out of them.
func (i identity) bumped() identity {
	if i.id < 0 || i.epoch >= math.MaxInt16-1 {
		return noIdentity
	}
	return identity{i.id, i.epoch + 1}
}

func newQueue(idempotent bool) queue {
	return queue{idempotent: idempotent, upcoming: numbering{identity: noIdentity}}
}

func (q *queue) push(b *batch) {
	b.number = unnumbered
	if q.tail == nil {
		q.head = b
	} else {
		q.tail.close()
		q.tail.next = b
	}
	q.tail = b
}

// pop removes the oldest batch if it is settled.
func (q *queue) pop() *batch {
	b := q.head
	if b == nil || b.state != batchSettled {
		return nil
	}
	q.head, b.next = b.next, nil
	if q.head == nil {
		q.tail = nil
	}
	return b
}

// sendable returns the batch that may be sent now, if there is one.
func (q *queue) sendable() *batch {
	window := maxInFlight
	if q.state != confirmed {
		if q.inFlight > 0 {
			return nil
		}
		window = 1
	}
	for b := q.head; b != nil && window > 0; b, window = b.next, window-1 {
		switch {
		case b.inFlight() || b.state == batchSettled:
		case b.activity == compressing:
			return nil
		default:
			return b
		}
	}
	return nil
}

// isBeyondWindow reports whether the last batch must wait for an answer to an earlier one.
func (q *queue) isBeyondWindow() bool {
	b := q.head
	for ahead := 0; b != nil && ahead < maxInFlight; ahead++ {
		b = b.next
	}
	return b != nil
}

// send numbers the batch that sendable gave, and puts it in flight. A queue with
// no identity adopts the one in shared. If it cannot, shared is left empty, and
// send reports false until the caller has put a new one there.
func (q *queue) send(b *batch, shared *identity) bool {
	if q.state == broken && !b.maybeStored {
		q.renumber(shared)
	}
	if q.idempotent && !b.isNumbered() {
		if q.upcoming.id < 0 {
			if shared.id < 0 {
				return false
			}
			q.upcoming.identity = *shared
		}
		b.number = q.upcoming
		q.upcoming.sequence = wire.AddSequence(q.upcoming.sequence, b.count)
	}
	b.close()
	b.activity = writing
	q.inFlight++
	return true
}

// renumber begins a new epoch.
func (q *queue) renumber(shared *identity) {
	for b := q.head; b != nil; b = b.next {
		if b.maybeStored && b.state != batchSettled {
			q.fail(b, protocol.ErrOutOfOrderSequenceNumber)
		}
		b.number = unnumbered
	}
	next := q.upcoming.bumped()
	if next.id < 0 && shared.id == q.upcoming.id {
		*shared = noIdentity
	}
	q.upcoming = numbering{identity: next}
	q.state = unconfirmed
}

// recall reports whether records can still be taken out of b. If so, b has no numbers
// afterwards. Any that it had go back to the queue, with those of the batches behind it.
func (q *queue) recall(b *batch) bool {
	unsent := func(b *batch) bool { return b.state != batchSettled && !b.inFlight() && !b.maybeStored }
	if !unsent(b) || !b.isNumbered() {
		return unsent(b)
	}
	for later := b.next; later != nil; later = later.next {
		if later.isNumbered() && !unsent(later) {
			return false
		}
	}
	q.upcoming.sequence = b.number.sequence
	for ; b != nil; b = b.next {
		b.number = unnumbered
	}
	return true
}

func (q *queue) unconfirm() {
	if q.state == confirmed {
		q.state = unconfirmed
	}
}

// breakSequence gives up the numbering, as when the topic has been made anew.
func (q *queue) breakSequence() {
	q.state = unconfirmed
	if q.upcoming.id >= 0 {
		q.state = broken
	}
}

// fail settles a batch, in flight or not, with an error.
func (q *queue) fail(b *batch, err error) {
	b.maybeStored = b.maybeStored || b.inFlight()
	b.state = batchSettled
	b.offset, b.err = -1, err
	if b.isNumbered() {
		q.breakSequence()
	}
}

// reaction is what the queue's owner must do after an attempt.
type reaction int8

const (
	carryOn reaction = iota
	backOff
	// splitUp means that some of the batch's records are to blame, and replace must find out which.
	splitUp
)

// complete takes in the end of an attempt. The attempts of one queue end in the order sent.
func (q *queue) complete(b *batch, a attempt) reaction {
	b.activity = idle
	q.inFlight--
	switch {
	case b.state == batchSettled: // It has run out of time.
		return carryOn
	case a.err == nil:
		q.acknowledge(b, a.offset)
		return carryOn
	case a.code == protocol.ErrDuplicateSequenceNumber:
		q.acknowledge(b, -1)
		return carryOn
	}
	q.unconfirm()
	b.maybeStored = b.maybeStored || a.mayHaveStored()
	switch {
	case a.isRetriable():
		return backOff
	case a.refusesNumbers() && q.idempotent:
		return q.numbersRefused(b, a)
	case a.blamesRecords() && b.count > 1:
		return splitUp
	}
	q.fail(b, a.err)
	return carryOn
}

func (q *queue) acknowledge(b *batch, offset int64) {
	b.state, b.offset = batchSettled, offset
	if q.idempotent && q.state == unconfirmed && q.inFlight == 0 {
		q.state = confirmed
	}
}

// isNext reports whether every batch before b is settled.
func (q *queue) isNext(b *batch) bool {
	for earlier := q.head; earlier != b; earlier = earlier.next {
		if earlier.state != batchSettled {
			return false
		}
	}
	return true
}

// suggestsLoss reports, before complete, whether the broker has found a gap in the
// sequence although it had acknowledged every batch before this one.
func (q *queue) suggestsLoss(b *batch, a attempt) bool {
	return a.code == protocol.ErrOutOfOrderSequenceNumber && q.state != broken && b.state != batchSettled && b.number.sequence > 0 && q.isNext(b)
}

func (q *queue) numbersRefused(b *batch, a attempt) reaction {
	if !q.isNext(b) {
		return carryOn // It only arrived before its turn.
	}
	if a.code != protocol.ErrOutOfOrderSequenceNumber && a.code != protocol.ErrUnknownProducerID {
		q.upcoming.epoch = math.MaxInt16 // The id itself is no good.
	}
	q.breakSequence()
	if b.maybeStored {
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
		piece.number, piece.maybeStored = number, b.maybeStored
		if b.isNumbered() {
			number.sequence = wire.AddSequence(number.sequence, piece.count)
		}
		*link = piece
		link = &piece.next
	}
	*link = b.next
	if q.tail == b {
		q.tail = pieces[len(pieces)-1]
	}
}
