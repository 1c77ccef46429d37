package producer

import (
	"errors"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// modelBroker is Kafka's rules for idempotent appends. A batch's baseTime stands for its first record's number.
type modelBroker struct {
	log       []int64
	producers map[int64]*modelProducer
}

type modelProducer struct {
	epoch  int16
	next   int32
	recent []modelAppend
}

type modelAppend struct {
	number numbering
	count  int32
	first  int64 // a record's number in a request, and an offset in recent
}

func (m *modelBroker) append(a modelAppend) attempt {
	refuse := func(code protocol.Error) attempt { return attempt{code: code, err: code} }
	p := m.producers[a.number.id]
	switch {
	case p == nil:
		p = &modelProducer{epoch: a.number.epoch}
		m.producers[a.number.id] = p
	case a.number.epoch < p.epoch:
		return refuse(protocol.ErrInvalidProducerEpoch)
	case a.number.epoch > p.epoch && a.number.sequence == 0:
		*p = modelProducer{epoch: a.number.epoch}
	default:
		for _, earlier := range p.recent {
			if earlier.number == a.number && earlier.count == a.count {
				return attempt{offset: earlier.first}
			}
		}
		if a.number.epoch != p.epoch || a.number.sequence != p.next {
			return refuse(protocol.ErrOutOfOrderSequenceNumber)
		}
	}
	offset := int64(len(m.log))
	for i := range int64(a.count) {
		m.log = append(m.log, a.first+i)
	}
	p.next = wire.AddSequence(a.number.sequence, a.count)
	p.recent = append(p.recent[max(len(p.recent)-4, 0):], modelAppend{a.number, a.count, offset})
	return attempt{offset: offset}
}

func modelBatch(count int32, first int64) *batch {
	return &batch{recipients: recipients{count: count}, baseTime: first}
}

// simulation is a queue, one connection and a broker.
type simulation struct {
	queue
	broker    modelBroker
	shared    identity
	lastID    int64
	wire      []*batch
	pushed    int64
	answered  []*batch
	withdrawn []int64
}

func (s *simulation) sendOne(t *rapid.T) {
	b := s.sendable()
	if b == nil {
		return
	}
	before := b.number
	for !s.send(b, &s.shared) {
		s.lastID++
		s.shared = identity{id: s.lastID}
	}
	if s.wire = append(s.wire, b); b.maybeStored && b.number != before || len(s.wire) > maxInFlight {
		t.Fatalf("with %d in flight, a batch went from %+v to %+v (in doubt: %v)", len(s.wire), before, b.number, b.maybeStored)
	}
}

func (s *simulation) store() attempt {
	b := s.wire[0]
	return s.broker.append(modelAppend{b.number, b.count, b.baseTime})
}

func (s *simulation) reply(a attempt) {
	b := s.wire[0]
	if s.wire = s.wire[1:]; s.complete(b, a) == splitUp {
		half := b.count / 2
		s.replace(b, []*batch{modelBatch(half, b.baseTime), modelBatch(b.count-half, b.baseTime+int64(half))})
	}
}

func (s *simulation) collect(*rapid.T) {
	for b := s.pop(); b != nil; b = s.pop() {
		s.answered = append(s.answered, b)
	}
}

func (s *simulation) actions() map[string]func(*rapid.T) {
	onWire := func(action func(*rapid.T)) func(*rapid.T) {
		return func(t *rapid.T) {
			if len(s.wire) > 0 {
				action(t)
			}
		}
	}
	refuse := func(t *rapid.T, codes ...protocol.Error) {
		code := rapid.SampledFrom(codes).Draw(t, "code")
		s.reply(attempt{code: code, err: code})
	}
	return map[string]func(*rapid.T){
		"": s.collect,
		"push": func(t *rapid.T) {
			for range rapid.IntRange(1, 7).Draw(t, "batches") {
				count := rapid.Int32Range(1, 4).Draw(t, "count")
				s.push(modelBatch(count, s.pushed))
				s.pushed += int64(count)
			}
		},
		"send": func(t *rapid.T) {
			for range rapid.IntRange(1, 7).Draw(t, "batches") {
				s.sendOne(t)
			}
		},
		"acknowledge": onWire(func(t *rapid.T) {
			s.reply(s.store())
			s.collect(t)
			for range maxInFlight {
				s.sendOne(t)
			}
		}),
		"refuse": onWire(func(t *rapid.T) {
			refuse(t, protocol.ErrNotEnoughReplicas, protocol.ErrNotLeaderOrFollower, protocol.ErrMessageTooLarge,
				protocol.ErrInvalidRecord, protocol.ErrTopicAuthorizationFailed, protocol.ErrUnknownProducerID, protocol.ErrInvalidProducerEpoch)
		}),
		"store, then fail": onWire(func(t *rapid.T) {
			s.store()
			refuse(t, protocol.ErrRequestTimedOut, protocol.ErrNotLeaderOrFollower, protocol.ErrUnknownServerError)
		}),
		"drop the connection": func(t *rapid.T) {
			for stored := rapid.IntRange(0, len(s.wire)).Draw(t, "stored"); len(s.wire) > 0; stored-- {
				if stored > 0 {
					s.store()
				}
				s.reply(attempt{err: errors.New("dropped")})
			}
		},
		"withdraw": func(t *rapid.T) {
			b := s.head
			for skip := rapid.IntRange(0, 5).Draw(t, "skip"); b != nil && skip > 0; skip-- {
				b = b.next
			}
			if b != nil && b.count > 1 && s.recall(b) {
				b.count--
				s.withdrawn = append(s.withdrawn, b.baseTime+int64(b.count))
			}
		},
		"time out": func(*rapid.T) {
			if s.head != nil {
				s.fail(s.head, ErrDeliveryTimeout)
			}
		},
	}
}

func TestQueueStoresEachRecordOnceInOrderAndTellsTheTruth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{queue: newQueue(true), broker: modelBroker{producers: map[int64]*modelProducer{}}}
		s.shared.epoch = rapid.SampledFrom([]int16{0, math.MaxInt16 - 2}).Draw(t, "epoch")
		s.upcoming.sequence = rapid.SampledFrom([]int32{0, math.MaxInt32 - 5}).Draw(t, "sequence")
		t.Repeat(s.actions())
		for steps := 0; s.head != nil || len(s.wire) > 0; steps++ {
			if s.sendOne(t); len(s.wire) == 0 || steps > 1000 {
				t.Fatalf("no progress once the faults have stopped: %+v", s.queue)
			}
			s.reply(s.store())
			s.collect(t)
		}

		log := s.broker.log
		if !slices.IsSorted(log) || len(slices.Compact(slices.Clone(log))) != len(log) {
			t.Fatalf("the log is %v", log)
		}
		next := int64(0)
		skipWithdrawn := func() {
			for ; slices.Contains(s.withdrawn, next); next++ {
				if slices.Contains(log, next) {
					t.Fatalf("record %d was withdrawn, and the log is %v", next, log)
				}
			}
		}
		for _, b := range s.answered {
			for i := range int64(b.count) {
				offset, stored := slices.BinarySearch(log, next)
				switch {
				case b.baseTime+i != next:
					t.Fatalf("record %d was answered in the turn of %d", b.baseTime+i, next)
				case b.err == nil && (!stored || int64(offset) != b.offset+i):
					t.Fatalf("record %d was acknowledged at %d, and the log is %v", next, b.offset+i, log)
				case b.err != nil && !b.maybeStored && stored:
					t.Fatalf("record %d was certainly not written, and the log is %v", next, log)
				}
				next++
			}
			skipWithdrawn()
		}
		if next != s.pushed {
			t.Fatalf("%d of %d records were answered", next, s.pushed)
		}
	})
}
