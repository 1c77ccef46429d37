package ledger_test

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/metadata"
)

const cluster = "east"

var topic, otherTopic = metadata.TopicID{1}, metadata.TopicID{2}

func at(offset int64) records.Position { return records.Position{Offset: offset, Epoch: 3} }

func covers(p ledger.Progress, offset int64) bool {
	rest := p.Finished.From(offset)
	return offset < p.Offset || !rest.Empty() && rest.Ranges[0].From <= offset
}

func TestACommitCoversExactlyWhatHasFinishedInAnyOrder(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		base, count := random.Int64N(1<<50), 1+random.IntN(80)
		tracker, finished := ledger.NewTracker(at(base)), make([]bool, count)
		for _, i := range random.Perm(count) {
			tracker.Finish(base+int64(i), at(base+int64(i)+1))
			finished[i] = true
			sent := ledger.Progress{Topic: topic, Position: tracker.Oldest(), Finished: tracker.Finished(records.Finished{}, 0)}
			got := ledger.Decode(cluster, sent.Position, ledger.Encode(cluster, sent))
			limit := random.IntN(count)
			held := got.Before(at(base + int64(limit)))
			for j, want := range finished {
				if covers(got, base+int64(j)) != want || covers(held, base+int64(j)) != (want && j < limit) {
					t.Fatalf("seed %d: record %d has finished: %v; the commit is %+v, and before %d %+v", seed, j, want, got, limit, held)
				}
			}
			if got.Topic != topic || covers(got, got.Offset) {
				t.Fatalf("seed %d: the commit is %+v", seed, got)
			}
		}
	}
}

func TestInheritedRangesAreCarriedButNeverMoveTheOffset(t *testing.T) {
	tracker := ledger.NewTracker(at(10))
	tracker.Finish(12, at(15))
	inherited := records.Finished{Ranges: []records.Range{{From: 11, To: 12}, {From: 14, To: 20}, {From: 30, To: 31}}, Epoch: 7}
	got := tracker.Finished(inherited, 15)
	if want := []records.Range{{From: 12, To: 20}, {From: 30, To: 31}}; !slices.Equal(got.Ranges, want) || got.Epoch != 7 || tracker.Oldest().Offset != 10 {
		t.Errorf("got %+v at %+v", got, tracker.Oldest())
	}
}

// spread returns the progress of a partition with so many unfinished records, at random distances up to a limit.
func spread(random *rand.Rand, unfinished int, limit int64) ledger.Progress {
	p := ledger.Progress{Position: at(0), Finished: records.Finished{Epoch: 3}}
	next := int64(0)
	for range unfinished {
		from := next + 1
		next = from + 1 + random.Int64N(limit)
		p.Finished.Ranges = append(p.Finished.Ranges, records.Range{From: from, To: next})
	}
	return p
}

func TestWhatFitsIsKeptWholeAndTheRestIsCutToKafkasLimit(t *testing.T) {
	whole := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		unfinished := 1 + random.IntN(1<<random.IntN(14))
		sent := spread(random, unfinished, 1<<random.IntN(30))
		text := ledger.Encode(cluster, sent)
		got := ledger.Decode(cluster, sent.Position, text).Finished.Ranges
		if len(text) > 4096 || len(got) == 0 || !slices.Equal(got, sent.Finished.Ranges[:len(got)]) {
			t.Fatalf("seed %d: %d bytes hold %d of %d ranges, or others", seed, len(text), len(got), unfinished)
		}
		if ledger.Fits(unfinished, sent.Finished.End()) {
			whole++
			if len(got) < unfinished {
				t.Fatalf("seed %d: %d ranges were said to fit, and %d did", seed, unfinished, len(got))
			}
		}
	}
	if whole < 50 || whole == 200 || !ledger.Fits(2048, 5*2048) {
		t.Errorf("%d of 200 fit, or a window of a key with a fifth of the records does not", whole)
	}
}

func TestMetadataInDoubtAddsNothingToTheOffset(t *testing.T) {
	sent := spread(rand.New(rand.NewPCG(1, 1)), 20, 9)
	sent.Topic = topic
	text := ledger.Encode(cluster, sent)
	doubtful := []ledger.Progress{
		ledger.Decode("west", sent.Position, text),
		ledger.Decode(cluster, at(1), text),
		ledger.Decode(cluster, sent.Position, strings.Replace(text, "1:", "2:", 1)),
		ledger.Decode(cluster, sent.Position, "a member's id"),
	}
	for i := range text {
		doubtful = append(doubtful, ledger.Decode(cluster, sent.Position, text[:i]), ledger.Decode(cluster, sent.Position, text[:i]+string(text[i]^1)+text[i+1:]))
	}
	for i, got := range doubtful {
		if !got.Finished.Empty() || !got.BelongsTo(otherTopic) {
			t.Errorf("case %d decodes as %+v", i, got)
		}
	}
	sent.Finished.Epoch = records.NoEpoch
	if got := ledger.Decode(cluster, sent.Position, ledger.Encode(cluster, sent)); !got.Finished.Empty() || got.BelongsTo(otherTopic) {
		t.Errorf("without an epoch it decodes as %+v", got)
	}
}

// The input is the bytes under the checksum, which is put right, or no mutation would get past it.
func FuzzCommitMetadata(f *testing.F) {
	for seed := range uint64(4) {
		text := ledger.Encode(cluster, spread(rand.New(rand.NewPCG(seed, 0)), 10*int(seed), 1<<(15*seed)))
		data, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(text, "ottla1:"))
		f.Add(data[:len(data)-4], int64(0))
	}
	f.Fuzz(func(t *testing.T, data []byte, offset int64) {
		if raw := ledger.Decode(cluster, at(offset), string(data)); raw.Offset != offset {
			t.Fatalf("the offset %d became %d", offset, raw.Offset)
		}
		sealed := binary.BigEndian.AppendUint32(slices.Clone(data), crc32.ChecksumIEEE(data))
		got := ledger.Decode(cluster, at(offset), "ottla1:"+base64.RawURLEncoding.EncodeToString(sealed))
		last := offset - 1
		for _, r := range got.Finished.Ranges {
			if r.From <= last || r.To <= r.From || got.Finished.Epoch < 0 {
				t.Fatalf("at %d the ranges are %+v", offset, got.Finished)
			}
			last = r.To
		}
		again := ledger.Decode(cluster, got.Position, ledger.Encode(cluster, got)).Finished.Ranges
		if got.Offset != offset || !slices.Equal(again, got.Finished.Ranges[:len(again)]) {
			t.Fatalf("%+v is written again as %+v", got, again)
		}
	})
}

func TestALedgerSaysWhatNeedsACommit(t *testing.T) {
	var book ledger.Ledger
	now := time.Now()
	progress := func(id metadata.TopicID, offset int64) ledger.Progress {
		return ledger.Progress{Topic: id, Position: at(offset)}
	}
	expect := func(what string, holds bool) {
		t.Helper()
		if !holds {
			t.Fatalf("%s: %+v", what, book)
		}
	}
	expect("nothing is due before reading begins", !book.Uncommitted() && !book.Stale(now))

	start := &ledger.Origin{Progress: progress(topic, 5)}
	book.Begin(start, now)
	expect("a start is due, and is no progress", book.Uncommitted() && !book.Moved(start.Progress) && book.Stands(progress(topic, 100)))

	book.Stored(progress(topic, 100), now)
	book.Begin(start, now)
	expect("another's commit stands until there is progress", !book.Uncommitted() && !book.Moved(start.Progress) && book.Moved(progress(topic, 6)))

	book.Advanced(progress(topic, 6), now)
	expect("a commit is renewed in time", !book.Moved(progress(topic, 6)) && !book.Stale(now) && book.Stale(now.Add(ledger.RenewAfter)))

	book.Begin(&ledger.Origin{Progress: progress(otherTopic, 0), Recreated: true}, now)
	book.Advanced(progress(topic, 7), now)
	fallback, _ := book.Fallback()
	expect("a recreated topic inherits nothing", book.Uncommitted() && fallback.Offset == 0 && !book.Stands(progress(metadata.TopicID{}, 7)))
}
