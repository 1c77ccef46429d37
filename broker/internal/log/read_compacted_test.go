package log_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/internal/wire"
)

// Many clients move on only by the records that they decode, so a reply that has none stalls them.
func TestAConsumersReadStartsWithARecordWhereverOneFollows(t *testing.T) {
	skipped := 0
	rapid.Check(t, func(t *rapid.T) {
		f := newCompacted("delete.retention.ms=0", fmt.Sprint("segment.bytes=", rapid.SampledFrom([]int{61, 300}).Draw(t, "segment")))
		word := rapid.SampledFrom([]string{"a=1", "a=", "b=1", "c=1", "d=1", "e="})
		for id := range int64(rapid.IntRange(1, 20).Draw(t, "batches")) {
			words := strings.Join(rapid.SliceOfN(word, 1, 4).Draw(t, "words"), " ")
			switch rapid.IntRange(0, 4).Draw(t, "kind") {
			case 0:
				f.transact(id, rapid.Bool().Draw(t, "commit"), words)
			case 1:
				Commit(f.Log, Batch(Idempotent(id, 0, 0), keyed(words)...))
			default:
				Commit(f.Log, Batch(Plain(rapid.SampledFrom(codecs[:2]).Draw(t, "codec")), keyed(words)...))
			}
			if rapid.IntRange(0, 3).Draw(t, "compact") == 0 {
				f.compact()
			}
		}
		f.compact()
		f.Maintain(time.Hour)

		upTo := rapid.Int64Range(1, f.EndOffset()).Draw(t, "upTo")
		batches := slices.DeleteFunc(Batches(f.Log), func(b wire.Batch) bool { return new(b.Header()).LastOffset() >= upTo })
		for offset := range upTo {
			first := slices.IndexFunc(batches, func(b wire.Batch) bool { return new(b.Header()).LastOffset() >= offset })
			want := slices.IndexFunc(batches, func(b wire.Batch) bool { return len(Decode([]wire.Batch{b}, offset)) > 0 })
			if want < 0 && first >= 0 {
				want = len(batches) - 1
			}
			if want != first {
				skipped++
			}
			var wanted []byte
			if want >= 0 {
				wanted = batches[want]
			}
			slice := Must(f.ReadUncommitted(offset, upTo, 1, true))
			got := Must(slice.AppendTo(nil))
			slice.Release()
			if !slices.Equal(got, wanted) {
				t.Fatalf("from offset %d: got %x, want batch %d, %x", offset, got, want, wanted)
			}
		}
		Check(f.Close())
		if open := f.disk.OpenFiles(); open != 0 {
			t.Fatalf("%d files are still open", open)
		}
	})
	if skipped == 0 {
		t.Error("no read had a batch to skip")
	}
}
