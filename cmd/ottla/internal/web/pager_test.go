package web

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
)

// fakeTopic has each partition's records, and counts those that are read.
type fakeTopic struct {
	partitions [][]consumer.Message
	reads      int
}

func (f *fakeTopic) read(_ context.Context, spans map[int32]span, visit func(consumer.Message) bool, more func(int) bool) (finished []int32, _ error) {
	for _, number := range slices.Sorted(maps.Keys(spans)) {
		for _, m := range f.partitions[number] {
			if m.Offset < spans[number].from || m.Offset >= spans[number].to {
				continue
			}
			if !more(len(finished)) {
				return finished, nil
			}
			if f.reads++; visit(m) {
				break
			}
		}
		finished = append(finished, number)
	}
	return finished, nil
}

func TestPagesGiveEveryMatchOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(1, 4).Draw(t, "partitions")
		search := rapid.SampledFrom([]string{"", "a", "RARE"}).Draw(t, "search")
		backward, limit := rapid.Bool().Draw(t, "backward"), rapid.IntRange(1, 9).Draw(t, "limit")
		budget := rapid.SampledFrom([]int64{1, 300, pageBudget}).Draw(t, "budget")
		topic, rests := &fakeTopic{partitions: make([][]consumer.Message, count)}, make([]span, count)
		var want []int64 // a record is known by its time
		for at := range int64(rapid.IntRange(0, 80).Draw(t, "records")) {
			p := rapid.IntRange(0, count-1).Draw(t, "partition")
			value := rapid.SampledFrom([]string{"a", "b", "b", "b", "rare", strings.Repeat("b", 900)}).Draw(t, "value")
			offset := rests[p].to + rapid.SampledFrom([]int64{0, 0, 0, 1, 40}).Draw(t, "gap")
			topic.partitions[p] = append(topic.partitions[p], consumer.Message{
				Record: ottla.Record{Value: []byte(value), Time: time.UnixMilli(at)}, Partition: int32(p), Offset: offset,
			})
			rests[p].to = offset + rapid.Int64Range(1, 2).Draw(t, "and a marker")
			if strings.Contains(value, strings.ToLower(search)) {
				want = append(want, at)
			}
		}

		var got []int64
		for slices.ContainsFunc(rests, func(s span) bool { return s.from < s.to }) {
			p, before := pager{read: topic.read, backward: backward, search: newMatcher(search), budget: budget}, slices.Clone(rests)
			for number, rest := range rests {
				p.scans = append(p.scans, &partitionScan{partition: int32(number), unread: rest})
			}
			rows, err := p.page(t.Context(), limit)
			for i, l := range p.scans {
				rests[i] = p.rest(l)
			}
			if err != nil || len(rows) > limit || slices.Equal(before, rests) {
				t.Fatalf("a page from %v has %d rows, ends at %v, and has the error %v", before, len(rows), rests, err)
			}
			for _, r := range rows {
				got = append(got, r.Time)
			}
		}
		if budget != pageBudget { // a page that its budget cuts short cannot know what comes first
			slices.Sort(got)
		} else if backward {
			slices.Reverse(got)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got the records %v, want %v", got, want)
		}
	})
}

func TestASearchStopsAtItsBudget(t *testing.T) {
	topic := &fakeTopic{partitions: make([][]consumer.Message, 1)}
	for offset := range int64(10_000) {
		topic.partitions[0] = append(topic.partitions[0], consumer.Message{Offset: offset})
	}
	only := &partitionScan{unread: span{0, 10_000}}
	p := pager{read: topic.read, scans: []*partitionScan{only}, backward: true, search: newMatcher("absent"), budget: 1000 * recordOverhead}
	if _, err := p.page(t.Context(), 10); err != nil || topic.reads < 1000 || topic.reads > 2000 || p.rest(only).to != int64(10_000-topic.reads) {
		t.Errorf("read %d records and left %v, with the error %v", topic.reads, p.rest(only), err)
	}
}
