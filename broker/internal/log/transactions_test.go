package log_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
)

// inTransaction appends a producer's next batch, and leaves the high watermark where it is.
func (f *fixture) inTransaction(id int64, words string) int64 {
	h := Idempotent(id, 0, 0)
	h.Attributes = wire.Transactional
	for _, p := range f.Producers() {
		if p.ID == id {
			h.BaseSequence = p.LastSequence + 1
		}
	}
	return Must(f.AppendVerified(Batch(h, keyed(words)...), 0, new(f.StartVerification(id, 0, h.BaseSequence)))).BaseOffset
}

func (f *fixture) end(id int64, commit bool) int64 {
	return Must(f.AppendMarker(log.Marker{ProducerID: id, Commit: commit}, 0)).BaseOffset
}

func (f *fixture) transact(id int64, commit bool, batches ...string) {
	for _, words := range batches {
		f.inTransaction(id, words)
	}
	f.end(id, commit)
	f.SetHighWatermark(f.EndOffset())
}

// readCommitted filters as a consumer does that starts at an offset and fetches so many bytes at a time.
func (f *fixture) readCommitted(offset int64, maxBytes int) (records []Record) {
	for stable := f.StableOffset(); offset < stable; {
		slice, aborted, err := f.ReadCommitted(offset, stable, maxBytes, true)
		Check(err)
		dropping := map[int64]bool{}
		for _, batch := range Split(Must(slice.AppendTo(nil))) {
			h := batch.Header()
			aborted = slices.DeleteFunc(aborted, func(a log.Aborted) bool {
				dropping[a.ProducerID] = dropping[a.ProducerID] || a.FirstOffset <= h.LastOffset()
				return a.FirstOffset <= h.LastOffset()
			})
			if h.Attributes.Has(wire.Control) {
				dropping[h.ProducerID] = dropping[h.ProducerID] && Must(log.ReadMarker(batch)).Commit
			} else if !dropping[h.ProducerID] {
				records = append(records, Decode([]wire.Batch{batch}, offset)...)
			}
		}
		slice.Release()
		if slice.NextOffset() == offset {
			break // compaction has left nothing below the stable offset
		}
		offset = slice.NextOffset()
	}
	return records
}

func (f *fixture) committed() string {
	var words []string
	for _, r := range f.readCommitted(f.StartOffset(), 1<<20) {
		words = append(words, fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, strings.TrimSuffix(r.Value, Null)))
	}
	return strings.Join(words, " ")
}

// entry is a batch of one record, as the model has it.
type entry struct {
	producer       int64 // -1 for a plain record
	marker, commit bool
	key            string
}

// outcome returns the offset of the marker that ends the transaction of the entry at an offset, or len(entries).
func outcome(entries []entry, offset int) (marker int, committed bool) {
	if entries[offset].producer < 0 {
		return offset, true
	}
	for i, e := range entries[offset:] {
		if e.marker && e.producer == entries[offset].producer {
			return offset + i, e.commit
		}
	}
	return len(entries), false
}

func TestTransactionsAgreeWithAModelThroughCutsCrashesAndCompaction(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := newFixture("cleanup.policy=compact", "segment.bytes=250", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0")
		var entries []entry
		compacted, reloaded := false, false
		reopen := func(stop func()) func(*rapid.T) {
			return func(*rapid.T) {
				offsets := f.Offsets()
				stop()
				f.Log = Must(log.Open(f.env(f.disk), dir, offsets))
				f.SetConfig(f.config)
				reloaded = true
			}
		}
		write := func(t *rapid.T) {
			e := entry{producer: rapid.Int64Range(-1, 2).Draw(t, "producer"), key: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "key")}
			if entries = append(entries, e); e.producer >= 0 {
				f.inTransaction(e.producer, e.key+"=v")
			} else {
				Must(f.Append(Batch(Plain(0), keyed(e.key+"=v")...), 0))
			}
		}
		end := func(t *rapid.T) {
			e := entry{producer: rapid.Int64Range(0, 2).Draw(t, "producer"), marker: true, commit: rapid.Bool().Draw(t, "commit")}
			entries = append(entries, e)
			f.end(e.producer, e.commit)
		}
		uncommitted := func(t *rapid.T) int64 { return rapid.Int64Range(f.HighWatermark(), f.EndOffset()).Draw(t, "offset") }
		t.Repeat(map[string]func(*rapid.T){
			"write": write, "write more": write, "write again": write, "end": end, "end too": end,
			"replicate": func(t *rapid.T) { f.SetHighWatermark(uncommitted(t)) },
			"catch up":  func(*rapid.T) { f.SetHighWatermark(f.EndOffset()); reloaded = false },
			"snapshot":  func(*rapid.T) { Check(f.Snapshot()) },
			"restart":   reopen(func() { Check(f.Close()) }),
			"kill":      reopen(f.kill),
			"cut": func(t *rapid.T) {
				entries = entries[:uncommitted(t)]
				Check(f.Truncate(int64(len(entries)), func() error { return nil }))
				reloaded = true
			},
			"compact": func(t *rapid.T) {
				if reloaded {
					return // a cut could take a marker away, and unlike a coordinator the model may then decide otherwise
				}
				Check(f.Compact(context.Background(), rapid.SampledFrom([]int64{64, 1 << 20}).Draw(t, "buffer")))
				compacted = true
			},
			"": func(t *rapid.T) { checkAgainstModel(t, f, entries, compacted, reloaded) },
		})
	})
}

// checkAgainstModel allows a log that was reloaded to count markers that are not yet committed: a snapshot does not show them.
func checkAgainstModel(t *rapid.T, f *fixture, entries []entry, compacted, reloaded bool) {
	stable, committed := f.StableOffset(), f.HighWatermark()
	least, most := committed, committed
	lastOfKey := map[string]int64{}
	var want []int64
	for i, e := range entries {
		marker, commit := outcome(entries, i)
		if offset := int64(i); marker == len(entries) {
			least, most = min(least, offset), min(most, offset)
		} else if int64(marker) >= committed {
			least = min(least, offset)
		}
		if commit && !e.marker && int64(i) < stable {
			want, lastOfKey[e.key] = append(want, int64(i)), int64(i)
		}
	}
	if stable < least || stable > most || !reloaded && stable != least {
		t.Fatalf("the stable offset is %d, want %d, or after a reload up to %d", stable, least, most)
	}
	from := rapid.Int64Range(0, stable).Draw(t, "from")
	var got []int64
	for _, r := range f.readCommitted(from, rapid.SampledFrom([]int{1, 160, 1 << 20}).Draw(t, "bytes")) {
		got = append(got, r.Offset)
	}
	want = slices.DeleteFunc(want, func(offset int64) bool {
		return offset < from || compacted && !slices.Contains(got, offset) && !slices.Contains(slices.Collect(maps.Values(lastOfKey)), offset)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("from offset %d a consumer gets the offsets %v, want %v", from, got, want)
	}
	if messages := f.messages.Take(); strings.Contains(messages, "aborted") {
		t.Fatal(messages)
	}
}

func TestALostOrDamagedAbortIndexIsRebuilt(t *testing.T) {
	index, list := segmentPath(0, ".txnindex"), dir+"/aborted-transactions-checkpoint"
	remove := func(paths ...string) func(*fixture) {
		return func(f *fixture) {
			for _, path := range paths {
				Check(f.disk.Remove(path))
			}
		}
	}
	for name, harm := range map[string]func(*fixture){
		"removed":                  remove(index),
		"removed with all indexes": remove(index, list, segmentPath(0, ".index")),
		"emptied":                  func(f *fixture) { f.edit(index, func([]byte) []byte { return nil }) },
		"cut between entries":      func(f *fixture) { f.edit(index, func(b []byte) []byte { return b[:34] }) },
		"with another producer":    func(f *fixture) { f.edit(index, func(b []byte) []byte { b[9]++; return b }) },
		"garbled, and not listed": func(f *fixture) {
			remove(list)(f)
			f.edit(index, func(b []byte) []byte { return bytes.Repeat([]byte{0xa5}, len(b)) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.transact(1, false, "a=1")
			f.transact(1, true, "a=2")
			f.transact(2, false, "a=3")
			Check(f.Close())
			whole := Must(vfs.ReadFile(f.disk, index))
			harm(f)
			Check(f.open(f.Offsets()))
			wantEqual(t, "committed", f.committed(), "2:a=2")
			WantText(t, f.messages.Take(), "rebuilt the indexes of aborted transactions")
			f.restart()
			wantEqual(t, "the file", Must(vfs.ReadFile(f.disk, index)), whole)
			wantEqual(t, "messages of the next start", f.messages.Take(), "")
		})
	}
}

func TestAbortsSurviveAPowerCut(t *testing.T) {
	for seed := range uint64(20) {
		f := newFixture("segment.bytes=200", "flush.messages=1")
		for i := range 6 {
			if f.transact(1, i%3 == 0, fmt.Sprint("k=", i)); uint64(i) == seed%6 {
				f.tasks.Run()
			}
		}
		f.disk, f.tasks = f.disk.Crash(seed), Tasks{}
		Check(f.open(log.Offsets{}))
		wantEqual(t, "committed", f.committed(), "0:k=0 6:k=3")
	}
}

func TestCompactionDropsAbortedRecordsAndLaterTheirMarkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCompacted("delete.retention.ms=1000")
		f.transact(1, true, "a=1 b=1")
		f.transact(1, false, "a=aborted b=")
		f.transact(1, true, "c=1")
		f.transact(1, true, "c=2")
		f.put("d=1")
		f.inTransaction(2, "a=open")
		f.put("d=2", "e=1")
		f.SetConfig(Config("cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "delete.retention.ms=1000"))
		markers := func() (offsets []int64) {
			for _, batch := range Batches(f.Log) {
				if h := batch.Header(); h.Attributes.Has(wire.Control) {
					offsets = append(offsets, h.BaseOffset)
				}
			}
			return offsets
		}
		if left := f.compact(); strings.Contains(left, "aborted") {
			t.Errorf("an aborted record is left: %q", left)
		}
		wantEqual(t, "committed", f.committed(), "0:a=1 1:b=1 8:c=2 10:d=1")
		wantEqual(t, "markers", markers(), []int64{2, 5, 7, 9})
		wantEqual(t, "abort indexes", f.files(".txnindex"), nil)

		time.Sleep(time.Second)
		f.transact(2, true)
		f.compact()
		f.restart()
		wantEqual(t, "committed later", f.committed(), "1:b=1 8:c=2 11:a=open 12:d=2 13:e=1")
		wantEqual(t, "markers later", markers(), []int64{2, 9, 14})
	})
}

func TestRetentionAndExpiryStopAtAnOpenTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture("segment.bytes=61", "retention.ms=1000")
		f.transact(1, false, "a=1")
		f.inTransaction(2, "a=2")
		f.put("a=3")
		time.Sleep(time.Hour)
		f.Maintain(time.Minute)
		Check(f.EnforceRetention())
		wantEqual(t, "start and stable offset", []int64{f.StartOffset(), f.StableOffset()}, []int64{2, 2})
		wantEqual(t, "abort indexes", f.files(".txnindex"), nil)

		f.transact(2, false)
		wantEqual(t, "committed", f.committed(), "3:a=3")
		Check(f.EnforceRetention())
		wantEqual(t, "start", f.StartOffset(), 4)
	})
}

// Whatever the files about aborts hold, the log opens, and with its list intact it hides the same records.
func FuzzAbortFiles(f *testing.F) {
	f.Add([]byte{}, []byte("0 34 1\n"))
	f.Add(make([]byte, 34), []byte{})
	f.Add(append(make([]byte, 25), 1, 0, 0, 0, 0, 0, 0, 0, 2), []byte("0 -1 0\n9 9"))
	f.Fuzz(func(t *testing.T, index, list []byte) {
		f := newFixture()
		f.transact(1, false, "a=1")
		f.transact(1, true, "a=2")
		Check(f.Close())
		f.edit(segmentPath(0, ".txnindex"), func([]byte) []byte { return index })
		if len(list) > 0 {
			f.edit(dir+"/aborted-transactions-checkpoint", func([]byte) []byte { return list })
		}
		Check(f.open(f.Offsets()))
		if got := f.committed(); len(list) == 0 {
			wantEqual(t, "committed", got, "2:a=2")
		}
	})
}

func FuzzReadMarker(f *testing.F) {
	f.Add([]byte(log.Marker{Commit: true, CoordinatorEpoch: 3}.Batch(1)[wire.BatchHeaderSize:]))
	f.Add([]byte{0x0c, 0, 0, 0, 1, 1, 0})
	f.Fuzz(func(t *testing.T, records []byte) {
		m, err := log.ReadMarker(Seal(wire.BatchHeader{Attributes: wire.Transactional | wire.Control, Count: 1}, records))
		if err == nil && m != nil {
			wantEqual(t, "the marker written again", Must(log.ReadMarker(m.Batch(1))), m)
		}
	})
}
