package producer

// This is the path of every record. Nothing here may store a pointer from the
// caller's record or pass one to an interface: the compiler would then move the
// caller's slices to the heap, at the cost of an allocation a record.

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// target is the partition that a call named, if it named one, and its transaction.
type target struct {
	partition int32
	named     bool
	tx        *Tx // that the record must join, or nil
}

// shortage says why a record does not fit now. The zero value means that it does.
type shortage struct {
	part *partition
	need int // when the buffer as a whole is short, and not just part's share
}

func refusal(record *ottla.Record, to target, err error) error {
	if !to.named {
		to.partition = -1
	}
	return &Error{Topic: strings.Clone(record.Topic), Partition: to.partition, Err: err}
}

func (p *Producer) buffer(ctx context.Context, record *ottla.Record, to target, l listener, wait bool) error {
	var e entry // a literal would be built and then copied, which stalls the processor for a tenth of the call
	e.key, e.value, e.headers = record.Key, record.Value, record.Headers
	e.size = wire.RecordSize(0, 0, e.key, e.value, e.headers)
	if err := p.check(e.size, l.cost(), record.Time, to); err != nil {
		return refusal(record, to, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var ticket uint64 // its place in line, once it has had to wait
	for {
		if to.tx != nil && to.tx.phase != open {
			return refusal(record, to, errCommitBegun)
		}
		t, err := p.topicFor(record.Topic)
		if err != nil {
			return refusal(record, to, err)
		}
		now := p.clock.forRecord(l.waiter == nil && ticket == 0)
		if t.lastUsed = now; record.Time.IsZero() {
			e.time = p.clock.unixMilli(now)
		} else {
			e.time = record.Time.UnixMilli()
		}
		part, err := p.choose(t, &e, to)
		if err != nil {
			return refusal(record, to, err)
		}
		last := part.tail
		short := p.place(part, &e, to, l, arrival{now, p.answers.current, false})
		switch {
		case short.part == nil:
			if last != part.tail && last != nil && wait && l.waiter == nil {
				p.assist(last)
			}
			return nil
		case t.unstick(part):
			continue
		}
		if ticket == 0 {
			p.memory.tickets++
			ticket = p.memory.tickets
		}
		if err := p.awaitRoom(ctx, short, ticket, wait); err != nil {
			return refusal(record, to, err)
		}
	}
}

func (p *Producer) check(size, listening int, at time.Time, to target) error {
	size += wire.BatchHeaderSize
	memory := size + batchOverhead + max(listening, callbackOverhead)
	switch {
	case size > p.cfg.MaxRecordBytes:
		return fmt.Errorf("the record takes %d bytes and the producer's MaxRecordBytes is %d: %w", size, p.cfg.MaxRecordBytes, protocol.ErrMessageTooLarge)
	case memory > p.cfg.BufferBytes:
		return fmt.Errorf("the record takes %d bytes and the producer's BufferBytes is %d: %w", memory, p.cfg.BufferBytes, protocol.ErrMessageTooLarge)
	case !at.IsZero() && at.UnixMilli() < 0:
		return errors.New("the record's Time is before 1970, which Kafka cannot store")
	case to.named && (to.partition < 0 || to.partition > maxPartition):
		return fmt.Errorf("no topic has a partition %d: %w", to.partition, protocol.ErrUnknownTopicOrPartition)
	}
	return nil
}

// arrival says when a record was taken. One that was taken earlier, and has
// waited for metadata, has had its room and cannot be refused.
type arrival struct {
	at       time.Duration
	cohort   *cohort
	admitted bool
}

// place adds a record to the partition's open batch, or to a new one.
func (p *Producer) place(part *partition, e *entry, to target, l listener, from arrival) shortage {
	b, size := part.tail, e.size+deltaSlack
	// A batch fails as one, so a record does not join one that has used much of its time.
	if b == nil || b.closed || len(b.buf)+size > part.topic.batchSize || from.at-b.created > p.cfg.DeliveryTimeout/16 {
		b = nil
	}
	extra := l.cost()
	if b == nil || len(b.buf)+size > cap(b.buf) || extra > 0 {
		capacity, need := p.growth(part, b, e, extra)
		if !from.admitted {
			if short := p.admit(part, need+extra); short.part != nil {
				return short
			}
		}
		if b == nil {
			b = p.open(part, capacity, from)
		} else if need > 0 {
			p.regrow(b, capacity)
		}
		p.charge(b, extra)
	}
	offsetDelta := b.count
	if part.isWaitingRoom() {
		offsetDelta = to.encode()
	} else if part == part.topic.sticky {
		part.topic.stickyBytes += size
	}
	b.add(e, offsetDelta, l)
	flushing := from.cohort.id < b.cohort.id
	if flushing {
		p.answers.move(b, from.cohort)
	}
	if (flushing || l.waiter != nil || len(b.buf) >= part.topic.batchSize) && part.sender != nil {
		part.sender.alarm.ringBy(0)
	}
	return shortage{}
}

// growth returns the capacity that b, or a new batch if b is nil, must have to
// take e, and how much more memory that is.
func (p *Producer) growth(part *partition, b *batch, e *entry, listening int) (capacity, need int) {
	if b == nil {
		size := wire.BatchHeaderSize + e.size
		if part.isWaitingRoom() {
			size = min(size+deltaSlack, p.memory.limit-batchOverhead-max(listening, callbackOverhead))
		}
		// Starting large saves the copying as it grows.
		switch full := part.topic.batchSize; {
		case part.tail != nil && !part.tail.writing && len(part.tail.buf) > full/2 && full <= p.memory.limit/64 && !part.inTrouble():
			size = max(size, full) // the partition has a backlog, so the batch will fill
		case p.memory.used < p.memory.limit/4:
			size = max(size, min(part.lastSize, full))
		}
		capacity = p.memory.capacityFor(size)
		return capacity, capacity + batchOverhead
	}
	size := len(b.buf) + e.size + deltaSlack
	if size <= cap(b.buf) {
		return cap(b.buf), 0
	}
	capacity = p.memory.capacityFor(max(size, min(2*cap(b.buf), part.topic.batchSize)))
	return capacity, capacity - cap(b.buf)
}

// admit applies the bound, and two rules that keep trouble in one place from
// stopping the rest: partitions in trouble hold at most half, and one node of
// several leaves as much free as it holds. The second covers a node that has
// gone silent, which can fill the buffer long before a timeout gives it away.
func (p *Producer) admit(part *partition, need int) shortage {
	m, s := &p.memory, part.sender
	free := m.limit - m.used - need
	// A node with nothing queued deserves a try. So does a topic not yet asked
	// about, but there may be any number of those.
	untried := s != nil && s.bytes == 0 ||
		part.isWaitingRoom() && part.bytes == 0 && part.topic.err == nil && m.stuck+need <= m.limit/4*3
	switch {
	case part.inTrouble() && !untried && m.stuck > 0 && m.stuck+need > m.limit/2:
		return shortage{part: part}
	case s != nil && len(p.senders) > 1 && s.bytes > 0 && s.bytes+need > free:
		return shortage{part: part}
	case free < 0:
		return shortage{part: part, need: need}
	case free < m.reserved && (m.reserved <= m.limit-m.stuck || part.inTrouble()):
		return shortage{part: part}
	}
	return shortage{}
}

func (p *Producer) open(part *partition, capacity int, from arrival) *batch {
	b, _ := p.batches.Get().(*batch)
	if b == nil {
		b = new(batch)
	}
	*b = batch{part: part, created: from.at, cohort: from.cohort, listeners: b.listeners[:0]}
	from.cohort.pending++
	p.charge(b, capacity+batchOverhead)
	b.buf = p.memory.take(capacity)[:wire.BatchHeaderSize]
	previous := part.tail
	part.push(b)

	p.steward.ringBy(min(b.created+p.cfg.DeliveryTimeout, p.warningTime(part)))
	switch s := part.sender; {
	case s == nil:
		p.askForLeader(part)
	case previous == nil:
		s.queued[part] = struct{}{}
		p.reassess(part)
		s.alarm.ringBy(s.firstLook(b))
	default:
		s.alarm.ringBy(0)
	}
	return b
}

func (p *Producer) regrow(b *batch, capacity int) {
	old := b.buf
	p.charge(b, capacity-cap(old))
	b.buf = append(p.memory.take(capacity), old...)
	p.memory.give(old)
}

// awaitRoom is called with the lock held, and lets go of it while it waits.
func (p *Producer) awaitRoom(ctx context.Context, short shortage, ticket uint64, wait bool) error {
	p.hurry() // lingering batches hold room too
	switch {
	case !wait:
		return core.WithCause(ErrBufferFull, p.whyFull(short.part))
	case p.answers.inCallback():
		return fmt.Errorf("%w, and %w", ErrBufferFull, errInCallback)
	}
	if p.room == nil {
		p.room = make(chan struct{})
	}
	room, m := p.room, &p.memory
	if short.need > 0 && (m.reserved == 0 || ticket < m.reservedFor) {
		m.reserved, m.reservedFor = short.need, ticket
	}
	p.mu.Unlock()
	select {
	case <-room:
	case <-ctx.Done():
	}
	p.mu.Lock()
	if m.reservedFor == ticket {
		m.reserved, m.reservedFor = 0, 0
		p.announceRoom() // for those whom the reservation held back, as it may not be renewed
	}
	if err := ctx.Err(); err != nil {
		return core.WithCause(fmt.Errorf("%w: %w", ErrBufferFull, err), p.whyFull(short.part))
	}
	return nil
}

func (p *Producer) announceRoom() {
	if p.room != nil {
		close(p.room)
		p.room = nil
	}
}

func (p *Producer) whyFull(part *partition) error {
	if !part.inTrouble() {
		if part = p.oldest(); part == nil {
			return errors.New("delivery callbacks have yet to run")
		}
	}
	return p.whyWaiting(part)
}
