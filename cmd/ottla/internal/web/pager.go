package web

// A page of records is a merge of partitions by time, forward or backward. Each
// partition is read a window of offsets at a time, and only when the merge has
// run out of its records. Windows start small and grow while they find too few,
// so a page costs about its own size whatever the size of the topic, and a search
// soon reads at full speed. The work of one page is bounded; its cursor says
// where the next one goes on.

import (
	"context"
	"maps"
	"slices"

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
	decoder  decoder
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

// refill reads one window of each partition, and keeps the nearest matches of each.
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
		l := scans[m.Partition]
		decoded := &decodedMessage{Message: m}
		p.decoder.decode(ctx, decoded)
		cost := costOf(decoded)
		l.cost += cost
		p.spent += cost
		p.scanned++
		if p.search.matches(decoded) {
			l.found = append(l.found[max(0, len(l.found)+1-keep):], newRow(decoded, previewLimits()))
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

// rest returns the offsets of a partition that no page has covered yet.
func (p *pager) rest(l *partitionScan) span {
	switch {
	case len(l.rows) == 0:
		return l.unread
	case p.backward:
		return span{l.unread.from, l.rows[0].Offset + 1}
	}
	return span{l.rows[0].Offset, l.unread.to}
}

// countRest counts the matches that the page has left out, as far as its budget
// goes, and the offsets that it then has not searched.
func (p *pager) countRest(ctx context.Context) (matches, unsearched int64, err error) {
	rests := map[int32]span{}
	for _, l := range p.scans {
		if rest := p.rest(l); rest.from < rest.to {
			rests[l.partition] = rest
		}
	}
	if len(rests) > 0 && p.spent < p.budget {
		visit := func(m consumer.Message) bool {
			decoded := &decodedMessage{Message: m}
			p.decoder.decode(ctx, decoded)
			p.spent += costOf(decoded)
			rests[m.Partition] = span{m.Offset + 1, rests[m.Partition].to}
			if p.search.matches(decoded) {
				matches++
			}
			return false
		}
		var finished []int32
		finished, err = p.read(ctx, maps.Clone(rests), visit, func(int) bool { return p.spent < p.budget })
		for _, partition := range finished {
			delete(rests, partition)
		}
	}
	for _, rest := range rests {
		unsearched += rest.to - rest.from
	}
	return matches, unsearched, err
}

func costOf(m *decodedMessage) int64 {
	cost := recordOverhead + len(m.Key) + len(m.Value) + len(m.key.json()) + len(m.value.json())
	for _, h := range m.Headers {
		cost += 2 + len(h.Key) + len(h.Value)
	}
	return int64(cost)
}
