package share

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	// maxOvershoot is how far past the limit on locks a fetch may go to end on a whole batch.
	maxOvershoot = 10_000
	// maxReads bounds the reads of one turn, so that a long stretch of aborted records does not hold up acknowledgements.
	maxReads = 64
)

// Acquired is a run of offsets that a member now holds.
type Acquired = kmsg.ShareFetchResponseTopicPartitionAcquiredRecord

// Limits say how much one fetch takes.
type Limits struct {
	MaxRecords, MaxBytes int
	// BatchSize is about how many records each Acquired should have.
	BatchSize int
	// RecordLimit holds MaxRecords exactly (KIP-1206). Otherwise the last batch is taken whole.
	RecordLimit bool
	MaxWait     time.Duration
}

// budget is what is left of a fetch's limits, over all its partitions.
type budget struct {
	Limits
	hasRecords bool // Until it does, a batch may exceed MaxBytes.
}

func (b *budget) isSpent() bool { return b.MaxRecords <= 0 || b.MaxBytes <= 0 }

// outcome is why an acquisition ended.
type outcome uint8

const (
	// underWay says that it has not.
	underWay outcome = iota
	// caughtUp says that there is nothing more until the log grows, or records are released.
	caughtUp
	// windowFull says that there is nothing more until the start offset moves, or records are released.
	windowFull
	// cutShort says that the next turn may find more at once.
	cutShort
)

// acquisition is one member's turn at one share-partition.
type acquisition struct {
	*window
	log      *replica.Partition
	epoch    int32
	settings *coordinator.ShareSettings
	member   string
	expires  time.Time
	budget   *budget
	result   *Result

	next    int64 // The turn has dealt with the offsets below this.
	outcome outcome
}

// run acquires what the budget allows, and puts it in the result with the batches that hold it.
func (a *acquisition) run() error {
	a.next = a.start
	for reads := 0; a.outcome == underWay; reads++ {
		wanted := a.nextAvailable(a.next)
		switch {
		case a.budget.isSpent() || reads == maxReads:
			a.outcome = cutShort
		case wanted.first >= max(a.end, a.ceiling()):
			a.outcome = windowFull
		default:
			a.next = wanted.first
			last := min(wanted.last, wanted.first+int64(a.budget.MaxRecords)-1, max(a.end, a.ceiling())-1)
			if err := a.readThrough(last); err != nil {
				return err
			}
		}
	}
	return nil
}

// ceiling is the offset from which records wait for the start offset to move.
func (a *acquisition) ceiling() int64 { return a.start + int64(a.settings.MaxLocks) }

// readThrough takes from the batches that end by an offset or, if there are none, from the one that goes past it.
func (a *acquisition) readThrough(last int64) error {
	reader := replica.Consumer{Committed: a.settings.ReadCommitted}
	f := replica.Fetch{Offset: a.next, Before: last + 1, LeaderEpoch: a.epoch, LastFetchedEpoch: replica.AnyEpoch, MaxBytes: a.budget.MaxBytes}
	got, err := a.log.Read(f, reader)
	if err == nil && got.Records.Len() == 0 && a.next < got.HighWatermark {
		f.Before, f.MaxBytes = 0, 0
		f.AtLeastOne = true
		got, err = a.log.Read(f, reader)
	}
	defer got.Records.Release()
	switch {
	case errors.Is(err, protocol.ErrOffsetOutOfRange) && a.next < got.LogStart:
		a.deletedBefore = got.LogStart
		a.skipThrough(got.LogStart - 1)
	case errors.Is(err, protocol.ErrOffsetOutOfRange) && a.next > got.HighWatermark:
		a.cut(got.HighWatermark)
		a.outcome = caughtUp
	case errors.Is(err, protocol.ErrOffsetOutOfRange): // The log's start moved during the read, which the next one will show.
	case err != nil:
		return err
	case got.Records.Len() > a.budget.MaxBytes && a.budget.hasRecords:
		a.outcome = cutShort
	case got.Records.Len() > 0:
		return a.takeBatches(got)
	case got.Records.NextOffset() > a.next:
		a.skipThrough(got.Records.NextOffset() - 1)
	default:
		a.outcome = caughtUp
	}
	return nil
}

func (a *acquisition) skipThrough(last int64) {
	if last < a.next {
		return
	}
	atStart := a.next == a.start
	a.skip(a.next, last)
	a.next = last + 1
	if atStart { // The start offset moves, and the ceiling with it.
		a.settle()
	}
}

// takeBatches reads batches into the result, and keeps those in which it acquires something.
func (a *acquisition) takeBatches(got replica.Fetched) error {
	kept := len(a.result.Records)
	data, err := got.Records.AppendTo(a.result.Records)
	defer func() { a.result.Records = data[:kept] }()
	aborted := got.Aborted
	for rest := data[kept:]; err == nil && len(rest) > 0 && a.outcome == underWay; {
		var batch wire.Batch
		batch, rest, err = wire.NextBatch(rest)
		if batch == nil {
			return errors.Join(protocol.ErrCorruptMessage, err)
		}
		header := batch.Header()
		isOf := func(t log.Aborted) bool {
			return t.ProducerID == header.ProducerID && t.FirstOffset <= header.LastOffset()
		}
		a.skipThrough(header.BaseOffset - 1)
		switch {
		case header.Attributes.Has(wire.Control):
			aborted = slices.DeleteFunc(aborted, isOf)
			a.skipThrough(header.LastOffset())
		case header.Count == 0, header.Attributes.Has(wire.Transactional) && slices.ContainsFunc(aborted, isOf):
			a.skipThrough(header.LastOffset())
		case a.takeFrom(&header):
			kept += copy(data[kept:], batch)
			a.budget.MaxBytes -= len(batch)
			a.budget.hasRecords = true
		}
	}
	return err
}

// takeFrom acquires what it may of one batch, and reports whether that was anything.
func (a *acquisition) takeFrom(batch *wire.BatchHeader) (took bool) {
	if a.budget.MaxRecords <= 0 {
		a.outcome = cutShort
	}
	for a.outcome == underWay {
		run := a.nextAvailable(a.next)
		if run.first > batch.LastOffset() {
			a.next = batch.LastOffset() + 1
			break
		}
		run.last = min(run.last, batch.LastOffset())
		allowed, then := a.allowance(run, batch)
		if allowed <= run.last-run.first || then == cutShort {
			a.outcome = max(then, windowFull)
		}
		if allowed <= 0 {
			break
		}
		run.last = min(run.last, run.first+allowed-1)
		a.acquire(run, a.member, a.expires)
		a.note(run, took)
		a.next, took = run.last+1, true
	}
	return took
}

// allowance returns how many offsets of a run may be acquired, and cutShort if the turn must end with them.
//
// A record that has failed often is handed out among ever fewer others, and alone for its last
// delivery, as on Kafka. So one that crashes its consumer does not use up its neighbours' deliveries.
func (a *acquisition) allowance(run span, batch *wire.BatchHeader) (allowed int64, then outcome) {
	allowed = math.MaxInt32
	if run.first >= a.end {
		allowed = a.ceiling() - run.first
		if !a.budget.RecordLimit && allowed > 0 {
			allowed += maxOvershoot
		}
	}
	if left := int64(a.budget.MaxRecords); a.budget.RecordLimit && left <= min(allowed, run.last-run.first+1) {
		allowed, then = left, cutShort
	}
	limit, count := a.settings.DeliveryLimit, int(run.count)
	suspectFrom := max(2, (limit+1)/2)
	switch {
	case count < suspectFrom:
		return allowed, then
	case len(a.result.Acquired) > 0:
		return 0, cutShort
	case count >= limit-1:
		return 1, cutShort
	}
	return min(allowed, max(1, (int64(batch.LastOffsetDelta)+1)>>(count-suspectFrom+1))), cutShort
}

// note adds an acquired run to the result. sameBatch says that the one before it is of the same batch.
func (a *acquisition) note(run span, sameBatch bool) {
	a.budget.MaxRecords -= int(run.last - run.first + 1)
	count := min(run.count, math.MaxInt16-1) + 1
	if n := len(a.result.Acquired); n > 0 {
		previous := &a.result.Acquired[n-1]
		hasRoom := sameBatch || a.budget.RecordLimit || run.first-previous.FirstOffset < int64(a.budget.BatchSize)
		if hasRoom && previous.LastOffset+1 == run.first && previous.DeliveryCount == count {
			previous.LastOffset = run.last
			return
		}
	}
	a.result.Acquired = append(a.result.Acquired, Acquired{FirstOffset: run.first, LastOffset: run.last, DeliveryCount: count})
}
