package share

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/ottla/ottla/protocol"
)

// recordState is where a record is in its delivery:
//
//	available ─► acquired   when a member fetches it, which counts as a delivery
//	acquired  ─► available  when it is released, or its lock or its share session ends
//	acquired  ─► finished   when it is accepted or rejected, or would be available with no deliveries left
//	available ─► finished   when the log turns out to have no record there that a member may see
type recordState uint8

const (
	available recordState = iota
	acquired
	finished
)

// span is a run of offsets that are alike in everything.
type span struct {
	first, last int64
	delivery
}

// delivery is the state of one record. Only an acquired one has a holder and an expiry, and a finished one has no count.
type delivery struct {
	state   recordState
	count   int16
	holder  string
	expires time.Time
}

// window is the state machine of one share-partition. It has no I/O, clock or lock.
//
// Every offset below start is finished, and none from end on has been delivered. The spans cover
// those between, in order. After any change its user calls settle, which moves start and joins spans.
type window struct {
	start, end int64
	spans      []span
	changes
}

// changes is what has happened to a window since its user last cleared them.
type changes struct {
	unstored bool  // What is stored of the window is out of date.
	freed    bool  // Records have become available again.
	spent    int64 // This many records ran out of deliveries.
	// deletedBefore, unless it is zero, is the start of a log that has deleted records which were not finished.
	deletedBefore int64
}

// index returns that of the first span that reaches an offset.
func (w *window) index(offset int64) int {
	return sort.Search(len(w.spans), func(i int) bool { return w.spans[i].last >= offset })
}

// splitAt makes an offset within the window the first of a span. It returns the index of the first span from there on.
func (w *window) splitAt(offset int64) int {
	i := w.index(offset)
	if i == len(w.spans) || w.spans[i].first >= offset {
		return i
	}
	w.spans = slices.Insert(w.spans, i, w.spans[i])
	w.spans[i].last = offset - 1
	w.spans[i+1].first = offset
	return i + 1
}

// isolate returns the spans that cover just the offsets from first to last, and grows the window if it ends before them.
func (w *window) isolate(first, last int64) []span {
	if last >= w.end {
		w.spans = append(w.spans, span{first: w.end, last: last})
		w.end = last + 1
	}
	from := w.splitAt(first)
	to := w.splitAt(last + 1)
	return w.spans[from:to]
}

// settle drops the finished spans at the start and joins neighbours that are alike. It returns the earliest expiry, or the zero time.
func (w *window) settle() (due time.Time) {
	kept := w.spans[:0]
	for _, s := range w.spans {
		switch {
		case len(kept) == 0 && s.state == finished:
			w.start = s.last + 1
		case len(kept) > 0 && kept[len(kept)-1].delivery == s.delivery:
			kept[len(kept)-1].last = s.last
		default:
			kept = append(kept, s)
		}
		if s.state == acquired && (due.IsZero() || s.expires.Before(due)) {
			due = s.expires
		}
	}
	w.spans = kept
	return due
}

// nextAvailable returns the first run of available offsets from an offset on. The run past the window's end has no end.
func (w *window) nextAvailable(from int64) span {
	for _, s := range w.spans[w.index(from):] {
		if s.state == available {
			s.first = max(s.first, from)
			return s
		}
	}
	return span{first: max(from, w.end), last: math.MaxInt64}
}

// acquire locks a run that nextAvailable returned, or the beginning of one.
func (w *window) acquire(run span, holder string, expires time.Time) {
	count := min(run.count, math.MaxInt16-1) + 1
	w.isolate(run.first, run.last)[0].delivery = delivery{acquired, count, holder, expires}
}

// skip finishes the available offsets from first to last, at which the log has nothing to deliver.
func (w *window) skip(first, last int64) {
	if first > last {
		return
	}
	spans := w.isolate(first, last)
	for i := range spans {
		if spans[i].state == available {
			spans[i].delivery = delivery{state: finished}
			w.unstored = true
		}
	}
}

// cut forgets the offsets from end on, which the log has lost and will use again.
func (w *window) cut(end int64) {
	kept := w.splitAt(end)
	w.spans = w.spans[:kept]
	w.start, w.end = min(w.start, end), min(w.end, end)
	w.unstored = true
}

// release takes an acquired span from its holder.
func (w *window) release(s *span, deliveryLimit int) {
	w.unstored = true
	if int(s.count) >= deliveryLimit {
		s.delivery = delivery{state: finished}
		w.spent += s.last - s.first + 1
		return
	}
	s.delivery = delivery{state: available, count: s.count}
	w.freed = true
}

// releaseIf releases the acquired spans that a test picks.
func (w *window) releaseIf(deliveryLimit int, picks func(*span) bool) {
	for i := range w.spans {
		if s := &w.spans[i]; s.state == acquired && picks(s) {
			w.release(s, deliveryLimit)
		}
	}
}

func (s *span) isHeldBy(member string) bool { return s.state == acquired && s.holder == member }

// checkHeld fails unless a member holds every offset that it acknowledges. As on Kafka, those below the start pass.
// With mayRepeat, so do those of which an acknowledgement says what is already so.
func (w *window) checkHeld(member string, acks []Acknowledgement, mayRepeat bool) error {
	for _, ack := range acks {
		if ack.LastOffset >= w.end {
			code := protocol.ErrInvalidRequest
			if len(w.spans) == 0 {
				code = protocol.ErrInvalidRecordState
			}
			return fmt.Errorf("offset %d has not been delivered: %w", ack.LastOffset, code)
		}
		for run := range ack.runs {
			for i := w.index(run.first); i < len(w.spans) && w.spans[i].first <= run.last; i++ {
				s := &w.spans[i]
				isRepeat := run.kind == ackRelease || run.kind != ackRenew && s.state == finished
				if s.isHeldBy(member) || mayRepeat && isRepeat {
					continue
				}
				return fmt.Errorf("the member does not hold offset %d, whose lock may have expired: %w", max(s.first, run.first), protocol.ErrInvalidRecordState)
			}
		}
	}
	return nil
}

// acknowledge applies acknowledgements that have passed checkHeld. A renewed lock lasts until expires.
func (w *window) acknowledge(member string, acks []Acknowledgement, deliveryLimit int, expires time.Time) {
	for _, ack := range acks {
		for run := range ack.runs {
			if run.last < w.start {
				continue
			}
			spans := w.isolate(max(run.first, w.start), run.last)
			for i := range spans {
				if !spans[i].isHeldBy(member) {
					continue
				}
				switch run.kind {
				case ackRenew:
					spans[i].expires = expires
				case ackRelease:
					w.release(&spans[i], deliveryLimit)
				default:
					spans[i].delivery = delivery{state: finished}
					w.unstored = true
				}
			}
		}
	}
}
