package log_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// randomLog returns a log of batches of any size and times, which may have been restarted.
func randomLog(t *rapid.T) (*fixture, []wire.Batch) {
	f := newFixture(
		fmt.Sprint("segment.bytes=", rapid.SampledFrom([]int{300, 2000, 1 << 20}).Draw(t, "segment")),
		fmt.Sprint("index.interval.bytes=", rapid.SampledFrom([]int{0, 200, 4096}).Draw(t, "interval")))
	var batches []wire.Batch
	for i := range int64(rapid.IntRange(1, 40).Draw(t, "batches")) {
		batch := Batch(Plain(compress.None), timed(rapid.SliceOfN(rapid.Int64Range(i-1, i+30), 1, 9).Draw(t, "times")...)...)
		Commit(f.Log, batch)
		batches = append(batches, batch)
		switch rapid.IntRange(0, 20).Draw(t, "event") {
		case 18:
			f.restart()
		case 19:
			f.killAndRestart()
		case 20:
			f.tasks.Run()
			f.Maintain(time.Hour)
			f.Maintain(time.Hour)
		}
	}
	return f, batches
}

func TestReadReturnsWholeBatchesWithinItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, batches := randomLog(t)
		for range 10 {
			offset, upTo := rapid.Int64Range(0, f.EndOffset()).Draw(t, "offset"), rapid.Int64Range(0, f.EndOffset()).Draw(t, "upTo")
			maxBytes, atLeastOne := rapid.IntRange(0, 3000).Draw(t, "maxBytes"), rapid.Bool().Draw(t, "atLeastOne")
			var want []byte
			next := offset
			for _, batch := range batches {
				h := batch.Header()
				if h.LastOffset() < offset {
					continue
				}
				first, startsSegment := want == nil, slices.Contains(f.files(".log"), segmentPath(h.BaseOffset, ".log"))
				fits := len(want)+len(batch) <= maxBytes || first && atLeastOne
				if h.LastOffset() >= upTo || !fits || !first && startsSegment {
					break
				}
				want, next = append(want, batch...), h.LastOffset()+1
			}
			slice := Must(f.Read(offset, upTo, maxBytes, atLeastOne))
			if got := Must(slice.AppendTo(nil)); !bytes.Equal(got, want) || slice.NextOffset() != next {
				t.Fatalf("read %d bytes up to offset %d, want %d up to %d", len(got), slice.NextOffset(), len(want), next)
			}
			slice.Release()
		}
		if warnings := f.messages.Take(); strings.Contains(warnings, "level=ERROR") {
			t.Fatal(warnings)
		}
	})
}

func TestLookUpsByTimeAgreeWithAPlainSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, _ := randomLog(t)
		start := Must(f.DeleteBefore(rapid.Int64Range(0, f.EndOffset()/2).Draw(t, "start")))
		upTo := rapid.Int64Range(start, f.EndOffset()).Draw(t, "upTo")
		records := Records(f.Log)[:upTo-start]
		search := func(time int64) log.Found {
			if i := slices.IndexFunc(records, func(r Record) bool { return r.Time >= time }); i >= 0 {
				return log.Found{Offset: records[i].Offset, Time: records[i].Time}
			}
			return log.Found{Offset: -1, Time: -1, LeaderEpoch: -1}
		}
		largest := search(0)
		for time := range int64(72) {
			want := search(time)
			if got := Must(f.OffsetForTime(time, upTo)); got != want {
				t.Fatalf("time %d: got %+v, want %+v", time, got, want)
			}
			if want.Offset >= 0 {
				largest = want
			}
		}
		if got := Must(f.LargestTime(upTo)); got != largest {
			t.Fatalf("largest time: got %+v, want %+v", got, largest)
		}
	})
}

func TestLookUpByTimeFindsTheFirstRecordAtOrAfter(t *testing.T) {
	for _, codec := range codecs {
		f := newFixture()
		Commit(f.Log, Batch(Plain(codec), timed(100, 200, 200, 300)...))
		Commit(f.Log, Batch(Plain(codec), timed(150)...))
		for time, want := range map[int64]int64{0: 0, 150: 1, 200: 1, 300: 3, 301: -1} {
			wantEqual(t, fmt.Sprint(codec, " at ", time), Must(f.OffsetForTime(time, 5)).Offset, want)
		}
		wantEqual(t, "largest", Must(f.LargestTime(5)), log.Found{Offset: 3, Time: 300})
	}
}

func TestReadOutsideTheLogIsOutOfRange(t *testing.T) {
	f := newFixture()
	f.fill(5)
	Must(f.DeleteBefore(2))
	for _, offset := range []int64{-1, 1, 6} {
		_, err := f.Read(offset, 5, 1000, true)
		WantText(t, wantCode(t, err, protocol.ErrOffsetOutOfRange).Message, "starts at 2 and ends at 5")
	}
}

func TestEndOfEpoch(t *testing.T) {
	for name, restart := range map[string]func(*fixture){"running": func(*fixture) {}, "restarted": (*fixture).restart, "killed": (*fixture).killAndRestart} {
		f := newFixture()
		for _, epoch := range []int32{2, 2, 5, 7} {
			f.BeginEpoch(epoch - 1) // has no records, so it is forgotten
			Must(f.Append(Batch(Plain(compress.None), timed(1)...), epoch))
		}
		restart(f)
		for asked, want := range map[int32][2]int64{-1: {-1, -1}, 1: {1, 0}, 2: {2, 2}, 4: {2, 2}, 5: {5, 3}, 7: {7, 4}, 8: {-1, -1}} {
			epoch, end := f.EndOfEpoch(asked)
			wantEqual(t, fmt.Sprint(name, ": end of epoch ", asked), [2]int64{int64(epoch), end}, want)
		}
		wantEqual(t, "epochs at offsets", []int32{f.EpochAt(1), f.EpochAt(2), f.EpochAt(4)}, []int32{2, 5, 7})
		_, err := f.Append(Batch(Plain(compress.None), timed(1)...), 6)
		wantCode(t, err, protocol.ErrNotLeaderOrFollower)
	}
}

func socketPair(t *testing.T) (server, client net.Conn) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client = Must(net.Dial("tcp", listener.Addr().String()))
	server = Must(listener.Accept())
	t.Cleanup(func() { Check(errors.Join(client.Close(), server.Close())) })
	Check(server.(*net.TCPConn).SetWriteBuffer(64 << 10)) // so that a write has to wait
	return server, client
}

func largeLogOnDisk(t *testing.T) *log.Log {
	f := newFixture()
	l := Must(log.Create(f.env(vfs.NoSync(vfs.OS())), t.TempDir(), f.TopicID()))
	t.Cleanup(func() { Check(l.Close()) })
	for i := range 8 {
		Put(l, "k", strings.Repeat(fmt.Sprint(i), 300_000))
	}
	return l
}

func TestSlicesOfOneFileAreSentToSeveralSocketsAtOnce(t *testing.T) {
	l := largeLogOnDisk(t)
	var group sync.WaitGroup
	defer group.Wait()
	for offset := range int64(4) {
		server, client := socketPair(t)
		slice := Must(l.Read(offset, 7, 1<<30, true))
		want := Must(slice.AppendTo(nil))
		var to io.Writer = server
		if offset == 0 {
			to = struct{ io.Writer }{server} // as under TLS
		}
		group.Go(func() {
			defer slice.Release()
			wantEqual(t, "bytes written", Must(slice.WriteTo(to)), int64(len(want)))
		})
		group.Go(func() {
			got := make([]byte, len(want))
			if Must(io.ReadFull(client, got)); !bytes.Equal(got, want) {
				t.Errorf("the slice from offset %d arrived changed", offset)
			}
		})
	}
}

func TestSendingHonoursTheWriteDeadline(t *testing.T) {
	server, _ := socketPair(t)
	slice := Must(largeLogOnDisk(t).Read(0, 8, 1<<30, true))
	defer slice.Release()
	Check(server.SetWriteDeadline(time.Now().Add(10 * time.Millisecond)))
	var err error
	for i := 0; err == nil && i < 100; i++ { // until the system's buffers are full
		_, err = slice.WriteTo(server)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("writing to a peer that does not read: %v", err)
	}
}

func TestReadersAppendersAndMaintenanceRunTogether(t *testing.T) {
	f := newFixture("segment.bytes=1000", "index.interval.bytes=200", "cleanup.policy=compact,delete", "retention.bytes=8000", "min.cleanable.dirty.ratio=0", "flush.messages=7")
	const perProducer = 300
	var producers, others sync.WaitGroup
	for id := range int64(3) {
		producers.Go(func() {
			for i := range int32(perProducer) {
				Commit(f.Log, Batch(Idempotent(id, 0, i), Record{Key: fmt.Sprint(i % 50), Value: fmt.Sprint(i), Time: time.Now().UnixMilli()}))
			}
		})
	}
	read := func() {
		slice, err := f.Read(f.StartOffset(), f.HighWatermark(), 500, true)
		defer slice.Release()
		if !errors.Is(err, protocol.ErrOffsetOutOfRange) {
			Check(err)
			Decode(Split(Must(slice.AppendTo(nil))), 0)
		}
		Must(f.LargestTime(f.HighWatermark()))
	}
	for _, work := range []func(){
		read, read,
		func() { Check(f.EnforceRetention()) },
		func() { Check(f.Compact(t.Context(), 1<<20)) },
		func() { f.tasks.Run(); f.Maintain(time.Hour) },
	} {
		others.Go(func() {
			for work(); f.EndOffset() < 3*perProducer; {
				work()
			}
		})
	}
	producers.Wait()
	others.Wait()
	records := Records(f.Log)
	f.restart()
	wantEqual(t, "records after a restart", Records(f.Log), records)
	Check(f.Close())
	wantEqual(t, "warnings", f.messages.Take(), "")
	wantEqual(t, "open files", f.disk.OpenFiles(), 0)
}
