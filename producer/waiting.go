package producer

import (
	"time"

	"github.com/ottla/ottla/internal/wire"
)

// creationTime is how long a missing topic is taken to be on its way.
const creationTime = 3 * time.Second

// waitingQueue holds a topic's records, in order, while none of its partitions has a leader.
// The producer's lock guards it.
type waitingQueue struct {
	topic      *topic
	head, tail *waitingRecord
	account    account
}

type waitingRecord struct {
	queue          *waitingQueue
	previous, next *waitingRecord

	encoded  []byte
	time     int64
	choice   partitionChoice
	listener listener
	from     arrival
}

func (r *waitingRecord) memory() int { return cap(r.encoded) + waitingOverhead + r.listener.memory() }

// append copies a record into the queue, if the budget allows.
func (q *waitingQueue) append(e *entry, choice partitionChoice, l *listener, from arrival) shortage {
	p := q.topic.p
	c := claim{bytes: e.size + waitingOverhead + l.memory(), failing: true, newTopic: q.topic.err == nil}
	if answer := p.budget.admit(&q.account, c); answer != admitted {
		return shortage{answer, c.bytes}
	}
	from.admitted = true
	r := &waitingRecord{queue: q, previous: q.tail, time: e.time, choice: choice, listener: *l, from: from}
	r.encoded = wire.AppendRecord(make([]byte, 0, e.size), 0, 0, e.key, e.value, e.headers)
	p.budget.charge(&q.account, r.memory())
	p.buffers.shrink(p.budget.limit - p.budget.used)
	from.group.pending++
	if l.waiter != nil {
		l.waiter.waiting = r
	}
	if q.tail != nil {
		q.tail.next = r
		q.tail = r
		return shortage{}
	}
	q.head, q.tail = r, r
	p.background.watch(q, from.at)
	q.topic.askForLeaders()
	return shortage{}
}

// mayBeRoutedSoon reports whether the records are waiting for no more than a first
// description of their topic, or for its creation. The queue must not be empty.
func (q *waitingQueue) mayBeRoutedSoon(now time.Duration) bool {
	t := q.topic
	beingCreated := len(t.partitions) == 0 && now-q.oldest() < creationTime && t.p.client.LastRefreshErr() == nil
	return beingCreated || t.awaitsFirstMetadata()
}

// remove takes a record out of the queue, its account and its flush group.
func (q *waitingQueue) remove(r *waitingRecord) {
	if r.previous == nil {
		q.head = r.next
	} else {
		r.previous.next = r.next
	}
	if r.next == nil {
		q.tail = r.previous
	} else {
		r.next.previous = r.previous
	}
	r.previous, r.next = nil, nil
	q.topic.p.budget.release(&q.account, r.memory())
	q.topic.p.flushes.leave(r.from.group)
}

// route moves the records to their partitions, once some have a leader.
func (q *waitingQueue) route() {
	var e entry
	for r := q.head; r != nil; r = q.head {
		e.decode(r.encoded, r.time)
		part, err := q.topic.choose(&e, r.choice)
		if err != nil {
			q.failFirst(err, func(*waitingRecord) bool { return false })
			continue
		}
		part.append(&e, &r.listener, r.from)
		q.remove(r)
	}
}

// failFirst fails the first record, and in one answer with it those behind for which also holds.
func (q *waitingQueue) failFirst(err error, also func(*waitingRecord) bool) {
	p := q.topic.p
	b := p.newBatch(q.topic.name, -1, q.head.from)
	b.offset, b.err = -1, err
	for r := q.head; r != nil && (b.count == 0 || r.from.group == b.group && also(r)); r = q.head {
		if !r.listener.isNobody() {
			b.listen(&r.listener)
		}
		b.count++
		q.remove(r)
	}
	p.notifier.answer(b)
}

func (q *waitingQueue) failOlder(createdBy time.Duration, err error) {
	isOlder := func(r *waitingRecord) bool { return r.from.at <= createdBy }
	for q.head != nil && isOlder(q.head) {
		q.failFirst(err, isOlder)
	}
}

func (q *waitingQueue) oldest() time.Duration {
	if q.head == nil {
		return never
	}
	return q.head.from.at
}

func (q *waitingQueue) location() (*topic, *partition) { return q.topic, nil }

func (q *waitingQueue) isFailing() bool { return true }

func (q *waitingQueue) whyWaiting() error { return q.topic.whyNoLeader() }
