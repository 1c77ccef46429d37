package log_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
)

func TestFileThatOnlyHasASegmentsNameIsSkippedAndKept(t *testing.T) {
	for _, path := range []string{segmentPath(2, ".log"), segmentPath(9, ".log"), segmentPath(12, ".log"), segmentPath(4, ".log.swap")} {
		for _, content := range []string{"", "mine", strings.Repeat("mine", 100)} {
			t.Run(fmt.Sprint(path, len(content)), func(t *testing.T) {
				f := newFixture("segment.bytes=400")
				records := f.fill(10)
				f.kill()
				Check(vfs.WriteFile(f.disk, path, []byte(content)))
				Check(f.open(log.Offsets{}))
				wantEqual(t, "records", Records(f.Log), records)
				wantEqual(t, "end", f.EndOffset(), 10)
				WantText(t, f.messages.Take(), "skipping", path)

				records = f.fill(4) // a segment starts at 12
				f.restart()
				wantEqual(t, "records later", Records(f.Log), records)
				if path == segmentPath(12, ".log") {
					wantEqual(t, "renamed content", string(Must(vfs.ReadFile(f.disk, path+".stray"))), content)
				} else {
					wantEqual(t, "content", string(Must(vfs.ReadFile(f.disk, path))), content)
				}
			})
		}
	}
}

func TestTornSegmentWithoutIndexesIsNotTakenForForeign(t *testing.T) {
	f := newFixture("segment.bytes=400")
	records := f.fill(5)
	f.tasks.Run()
	f.kill()
	for _, path := range f.files("index") {
		Check(f.disk.Remove(path))
	}
	f.edit(segmentPath(4, ".log"), func(data []byte) []byte { return data[:10] })
	Check(f.open(log.Offsets{}))
	wantEqual(t, "records", Records(f.Log), records[:4])
	WantText(t, f.messages.Take(), "torn tail")
}

func TestMissingRecordsAreReported(t *testing.T) {
	for name, test := range map[string]struct {
		base, keep int64 // keep is -1 to remove the file
		cleaned    int64
		want       string
	}{
		"first segment removed":     {base: 0, keep: -1, want: "position=0 from_offset=0 to_offset=3"},
		"middle segment removed":    {base: 4, keep: -1, want: "position=0 from_offset=4 to_offset=7"},
		"compacted segment removed": {base: 4, keep: -1, cleaned: 8, want: "position=0 from_offset=4 to_offset=7"},
		"cut between batches":       {base: 4, keep: 97, want: "position=97 from_offset=5 to_offset=7"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture("segment.bytes=400")
			f.fill(10)
			Check(f.Close())
			path := segmentPath(test.base, ".log")
			if test.keep < 0 {
				Check(f.disk.Remove(path))
			} else {
				f.edit(path, func(data []byte) []byte { return data[:test.keep] })
			}
			Check(f.open(log.Offsets{RecoveryPoint: 10, Cleaned: test.cleaned}))
			WantText(t, f.messages.Take(), "in no segment", path, test.want)
		})
	}
}

func TestRetentionBeyondTheCheckpointIsNotReportedAsALoss(t *testing.T) {
	f := newFixture("segment.bytes=400", "retention.bytes=100")
	f.fill(10)
	Check(f.EnforceRetention())
	f.messages.Take()
	f.killAndRestart()
	wantEqual(t, "start", f.StartOffset(), 8)
	wantEqual(t, "warnings", f.messages.Take(), "")
}

func TestFlippedBitThatLoadingSkippedIsReportedByTheFirstRead(t *testing.T) {
	for _, maxBytes := range []int{100, 250, 1 << 20} {
		f := newFixture("segment.bytes=1000")
		f.fill(25)
		Check(f.Close())
		path := segmentPath(10, ".log")
		f.edit(path, func(data []byte) []byte { data[3*98+90]++; return data })
		Check(f.open(f.Offsets()))
		var served []byte
		for offset := int64(0); offset < 25; {
			slice := Must(f.Read(offset, 25, maxBytes, true))
			served, offset = Must(slice.AppendTo(served)), slice.NextOffset()
			slice.Release()
		}
		messages := f.messages.Take()
		WantText(t, messages, "level=ERROR", path, "position 294")
		wantEqual(t, "reports", strings.Count(messages, "level="), 1)
		wantEqual(t, "served as it is", slices.Equal(served[970:1950], Must(vfs.ReadFile(f.disk, path))), true)
	}
}

func TestReadsCheckOldRecordsOnceAndNewOnesNever(t *testing.T) {
	f := newFixture()
	fill := func() {
		for range 10 {
			Put(f.Log, "k", strings.Repeat("v", 100_000))
		}
	}
	fill()
	Check(f.Close())
	read := 0
	f.Log = Must(log.Open(f.env(countReads{FS: f.disk, bytes: &read}), dir, f.Offsets()))
	fill()
	for pass, limit := range []int{1_400_000, 10_000} {
		read = 0
		Must(f.Read(0, 20, 1<<30, true)).Release()
		if read > limit {
			t.Errorf("pass %d read %d bytes", pass, read)
		}
	}
}
