package store

import (
	"encoding/binary"
	"log/slog"
	"reflect"
	"slices"
	"testing"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// FuzzJournal loads a journal of one record that has right checksums and any payload, followed by any bytes.
// One that loads must take a write, and then hold the same entries and that one.
func FuzzJournal(f *testing.F) {
	record := appendRecord(nil, []Entry{{Key: "topics/a", Value: []byte("{}"), Version: 1}, {Key: "topics/b"}})
	for _, tail := range [][]byte{nil, record, record[:20], make([]byte, 30), slices.Concat(record[1:], record)} {
		f.Add(record[recordHeaderSize:], tail)
	}
	f.Fuzz(func(t *testing.T, payload, tail []byte) {
		be, disk := binary.BigEndian, vfs.NewMem()
		header := be.AppendUint32(be.AppendUint32(nil, uint32(len(payload))), checksum(payload))
		file := slices.Concat(be.AppendUint32([]byte(journalMagic), journalVersion), be.AppendUint32(header, checksum(header)), payload, tail)
		if err := vfs.WriteFile(disk, "/journal", file); err != nil {
			t.Fatal(err)
		}
		load := func() (j *journal, entries []Entry, err error) {
			j, err = openJournal(disk, "/", slog.New(slog.DiscardHandler), func(e Entry) { entries = append(entries, e) })
			return j, entries, err
		}
		j, before, err := load()
		if err != nil {
			return
		}
		added := Entry{Key: "new/key", Value: []byte("value"), Version: 1}
		if err := j.append([]Entry{added}); err != nil || j.close() != nil {
			t.Fatalf("appending and closing: %v", err)
		}
		if _, after, err := load(); err != nil || !reflect.DeepEqual(after, append(before, added)) {
			t.Fatalf("%v and a write came back as %v: %v", before, after, err)
		}
	})
}
