package web

// A page of records is a merge of partitions by time, forward or backward. Each
// partition is read a window of offsets at a time, and only when the merge has
// run out of its records. Windows start small and grow while they find too few,
// so a page costs about its own size whatever the size of the topic, and a search
// soon reads at full speed. The work of one page is bounded; its cursor says
// where the next one goes on.

import (
	"bytes"
	"context"
	"slices"
	"unicode/utf8"

	"github.com/ottla/ottla/consumer"
)

const (
	pageBudget     = 32 << 20 // No further window is begun after so many bytes of records.
	recordOverhead = 32       // Even an empty record counts for this much.
	maxWindow      = 1 << 18
	maxWaitingRows = 2000 // So many rows may wait to be merged, though each partition may have one.
)

// span is the offsets from one up to, and without, another.
type span struct{ from, to int64 }

// A spanReader calls visit for the records in each span, in order, until visit
// says that it has had enough of that partition. It goes on while more says so,
// and returns the partitions that it has finished.
type spanReader func(ctx context.Context, spans map[int32]span, visit func(consumer.Message) (enough bool), more func(finished int) bool) ([]int32, error)

// partitionScan is one partition's part in a page.
type partitionScan struct {
	partition int32
	unread    span
	window    int64
	rows      []row // These wait to be merged, the next one first.

	// Of the window being read.
	reading span
	found   []row
	cost    int64
}

type pager struct {
	read     spanReader
	scans    []*partitionScan
	backward bool
	search   matcher
	budget   int64

	spent, scanned int64
	advanced       bool
}

// page returns up to limit rows, and fewer if the partitions or the budget end first.
func (p *pager) page(ctx context.Context, limit int) ([]row, error) {
	keep := min(limit, max(1, maxWaitingRows/max(1, len(p.scans))))
	for _, l := range p.scans {
		l.window = int64(min(keep, 2*limit/len(p.scans)+1))
	}
	rows := []row{}
	for len(rows) < limit {
		var exhausted []*partitionScan
		var next *partitionScan
		for _, l := range p.scans {
			if len(l.rows) == 0 && l.unread.from < l.unread.to {
				exhausted = append(exhausted, l)
			} else if len(l.rows) > 0 && (next == nil || p.before(l.rows[0], next.rows[0])) {
				next = l
			}
		}
		switch {
		case len(exhausted) > 0 && p.spent < p.budget:
			if err := p.refill(ctx, exhausted, keep); err != nil {
				return nil, err
			}
		case next == nil:
			return rows, nil
		default:
			rows, next.rows = append(rows, next.rows[0]), next.rows[1:]
		}
	}
	return rows, nil
}

func (p *pager) before(a, b row) bool {
	if p.backward {
		return a.Time > b.Time
	}
	return a.Time < b.Time
}

// refill reads one window of each lane, and keeps the nearest matches of each.
func (p *pager) refill(ctx context.Context, exhausted []*partitionScan, keep int) error {
	scans, spans := map[int32]*partitionScan{}, map[int32]span{}
	for _, l := range exhausted {
		l.reading = l.unread
		l.found = nil
		l.cost = 0
		if length := min(l.window, l.unread.to-l.unread.from); p.backward {
			l.reading.from = l.unread.to - length
		} else {
			l.reading.to = l.unread.from + length
		}
		scans[l.partition], spans[l.partition] = l, l.reading
	}
	visit := func(m consumer.Message) bool {
		l, cost := scans[m.Partition], costOf(m)
		l.cost = l.cost + cost
		p.spent = p.spent + cost
		p.scanned = p.scanned + 1
		if p.search.matches(m) {
			l.found = append(l.found[max(0, len(l.found)+1-keep):], newRow(m, previewLimits()))
		}
		return !p.backward && len(l.found) == keep
	}
	// A window may hold far more than the one before it. It is given up, unless the page would then get nowhere.
	more := func(finished int) bool { return p.spent < 2*p.budget || !p.advanced && finished == 0 }
	finished, err := p.read(ctx, spans, visit, more)
	for _, partition := range finished {
		p.advance(scans[partition], keep, len(exhausted))
	}
	return err
}

func (p *pager) advance(l *partitionScan, keep, sharers int) {
	p.advanced = true
	switch full := len(l.found) == keep; {
	case p.backward && full:
		l.unread.to = l.found[0].Offset
	case p.backward:
		l.unread.to = l.reading.from
	case full:
		l.unread.from = l.found[keep-1].Offset + 1
	default:
		l.unread.from = l.reading.to
	}
	if len(l.found) < keep {
		perOffset := max(1, l.cost/(l.reading.to-l.reading.from))
		l.window = max(1, min(4*l.window, maxWindow, p.budget/2/int64(sharers)/perOffset))
	}
	l.rows = l.found
	if p.backward {
		slices.Reverse(l.rows)
	}
}

// rest returns the offsets of a lane that no page has covered yet.
func (p *pager) rest(l *partitionScan) span {
	switch {
	case len(l.rows) == 0:
		return l.unread
	case p.backward:
		return span{l.unread.from, l.rows[0].Offset + 1}
	}
	return span{l.rows[0].Offset, l.unread.to}
}

func costOf(m consumer.Message) int64 {
	cost := recordOverhead + len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		cost += 2 + len(h.Key) + len(h.Value)
	}
	return int64(cost)
}

// matcher finds a text in either case. The zero value matches every record.
type matcher struct {
	text    []byte
	ascii   bool
	scratch []byte
}

func newMatcher(text string) matcher {
	return matcher{text: bytes.ToLower([]byte(text)), ascii: utf8.RuneCountInString(text) == len(text)}
}

func (s *matcher) matches(m consumer.Message) bool {
	if len(s.text) == 0 || s.in(m.Key) || s.in(m.Value) {
		return true
	}
	for _, h := range m.Headers {
		if s.in([]byte(h.Key)) || s.in(h.Value) {
			return true
		}
	}
	return false
}

func (s *matcher) in(data []byte) bool {
	if !s.ascii {
		return bytes.Contains(bytes.ToLower(data), s.text)
	}
	s.scratch = append(s.scratch[:0], data...)
	for i, c := range s.scratch {
		if 'A' <= c && c <= 'Z' {
			s.scratch[i] += 'a' - 'A'
		}
	}
	return bytes.Contains(s.scratch, s.text)
}
