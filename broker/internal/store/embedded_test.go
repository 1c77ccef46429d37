package store_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/store/storetest"
	"github.com/ottla/ottla/broker/internal/vfs"
)

const (
	dir     = "/data/store"
	journal = dir + "/journal"
)

func tryOpen(disk vfs.FS) (*store.Embedded, error) {
	return store.OpenEmbedded(disk, dir, slog.New(slog.DiscardHandler))
}

func open(t *testing.T, disk vfs.FS) (*store.Embedded, store.Session) {
	t.Helper()
	s, err := tryOpen(disk)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	session, err := s.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return s, session
}

func TestEmbedded(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store {
		s, _ := open(t, vfs.NewMem())
		return s
	})
}

// bump takes two keys to version n in one write. The values are large, so that the journal is soon rewritten.
func bump(t *testing.T, session store.Session, n int) error {
	value := []byte(strings.Repeat("x", 20_000) + strconv.Itoa(n))
	return session.Write(t.Context(), store.AnyEpoch,
		store.Op{Key: "d/a", Value: value, Version: store.Version(n - 1)},
		store.Op{Key: "d/b", Value: value, Version: store.Version(n - 1)})
}

func bumps(t *testing.T, session store.Session) int {
	t.Helper()
	a, _ := session.Get(t.Context(), "d/a")
	b, _ := session.Get(t.Context(), "d/b")
	if a.Version != b.Version || a.Version > 0 && !strings.HasSuffix(string(b.Value), fmt.Sprint("x", a.Version)) {
		t.Fatalf("half of a write is there: versions %d and %d", a.Version, b.Version)
	}
	return int(a.Version)
}

func TestAPowerCutAtAnyPointKeepsEveryAcknowledgedWrite(t *testing.T) {
	const writes = 9
	for cutAt, acknowledged := 0, 0; acknowledged < writes; cutAt++ {
		for seed := range uint64(2) {
			disk, operations := vfs.NewMem(), 0
			disk.SetFault(func(vfs.Op, string) error {
				if operations++; operations > cutAt {
					return errors.New("no power")
				}
				return nil
			})
			acknowledged = 0
			if s, err := tryOpen(disk); err == nil {
				session, _ := s.Connect(t.Context())
				for acknowledged < writes && bump(t, session, acknowledged+1) == nil {
					acknowledged++
				}
			}
			_, session := open(t, disk.Crash(uint64(2*cutAt)+seed))
			found := bumps(t, session)
			if found != acknowledged && found != acknowledged+1 {
				t.Fatalf("cut at operation %d, seed %d: %d writes acknowledged, %d found", cutAt, seed, acknowledged, found)
			}
			if err := bump(t, session, found+1); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestAFullDiskRefusesWritesOnceTheReserveIsUsedAndLeavesTheStoreWhole(t *testing.T) {
	disk := vfs.NewMem()
	_, session := open(t, disk)
	err, written := bump(t, session, 1), 0
	disk.SetCapacity(disk.Used() + 10)
	for err == nil {
		written++
		err = bump(t, session, written+1)
	}
	if !vfs.IsFull(err) || written < 2 || bumps(t, session) != written {
		t.Fatalf("after %d writes: %v", written, err)
	}
	disk.SetCapacity(-1)
	if err := bump(t, session, written+1); err != nil {
		t.Fatal(err)
	}
	if _, session := open(t, disk.Crash(1)); bumps(t, session) != written+1 {
		t.Fatal("the write after the full disk is lost")
	}
}

func TestEphemeralEntriesDoNotOutliveTheProcess(t *testing.T) {
	disk := vfs.NewMem()
	_, session := open(t, disk)
	if err := session.Write(t.Context(), store.AnyEpoch, store.Op{Key: "d/live", Ephemeral: true}, store.Op{Key: "d/kept"}); err != nil {
		t.Fatal(err)
	}
	_, session = open(t, disk.Kill())
	if entries, err := session.List(t.Context(), "d"); err != nil || len(entries) != 1 || entries[0].Key != "d/kept" {
		t.Fatal(entries, err)
	}
}

func TestDamageAndNewerFormatsAreRefused(t *testing.T) {
	for want, position := range map[string]int{"format version 3": 15, "is damaged at byte 28": 100, "is not the journal": 0} {
		disk := vfs.NewMem()
		s, session := open(t, disk)
		if err := errors.Join(bump(t, session, 1), bump(t, session, 2), s.Close()); err != nil {
			t.Fatal(err)
		}
		data, _ := vfs.ReadFile(disk, journal)
		data[position] ^= 2
		_ = vfs.WriteFile(disk, journal, data)
		if _, err := tryOpen(disk); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWritesAppendAndTheJournalIsRewrittenOnlyForGarbage(t *testing.T) {
	disk, rewrites := vfs.NewMem(), 0
	_, session := open(t, disk)
	disk.SetFault(func(op vfs.Op, _ string) error {
		if op == vfs.OpRename {
			rewrites++
		}
		return nil
	})
	const entries, size = 150, 2000
	for i := range entries {
		if err := session.Write(t.Context(), store.AnyEpoch, store.Op{Key: fmt.Sprint("topics/", i), Value: make([]byte, size)}); err != nil {
			t.Fatal(err)
		}
	}
	if used := disk.Used(); used > 5*entries*size || rewrites > 0 {
		t.Fatalf("new entries: %d bytes after %d rewrites", used, rewrites)
	}
	for n := 1; n <= 60; n++ {
		if err := bump(t, session, n); err != nil {
			t.Fatal(err)
		}
	}
	if used := disk.Used(); used > 10*entries*size || rewrites == 0 || rewrites > 5 {
		t.Fatalf("updates: %d bytes after %d rewrites", used, rewrites)
	}
}

func TestWritesWorkAgainAfterAPassingFailureAtAnyOperation(t *testing.T) {
	const writes = 9
	for point, reached := 0, true; reached; point++ {
		disk, operations := vfs.NewMem(), 0
		_, session := open(t, disk)
		disk.SetFault(func(vfs.Op, string) error {
			operations++
			if operations > point && operations <= point+1+point%5 {
				return errors.New("input/output error")
			}
			return nil
		})
		for n := 1; n <= writes; {
			before := operations
			if err := bump(t, session, n); err == nil {
				n++
			} else if before > point+5 {
				t.Fatalf("a failure at operation %d has not passed: %v", point, err)
			}
		}
		reached = operations > point
		if _, session := open(t, disk.Crash(uint64(point))); bumps(t, session) != writes {
			t.Fatalf("after a failure at operation %d, %d writes are left", point, bumps(t, session))
		}
	}
}
