// Package storetest is the test suite that every store.Store must pass.
package storetest

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla/broker/internal/store"
)

// Run tests the empty stores that open returns.
func Run(t *testing.T, open func(*testing.T) store.Store) {
	for name, test := range map[string]func(*testing.T, client, client){
		"VersionsCountWrites":                  versionsCountWrites,
		"WritesAreAllOrNothing":                writesAreAllOrNothing,
		"ChecksHoldAWriteBackAndChangeNothing": checksHoldAWriteBack,
		"OldControllerIsFenced":                oldControllerIsFenced,
		"EphemeralEntriesEndWithSession":       ephemeralEntriesEndWithSession,
		"WatchShowsThePresentState":            watchShowsThePresentState,
		"WatchNeverShowsHalfAWrite":            watchNeverShowsHalfAWrite,
		"LargeWritesAreSeenWhole":              largeWritesAreSeenWhole,
		"ReadsSeeOtherSessionsWrites":          readsSeeOtherSessionsWrites,
		"ConcurrentUpdatesAreNeverMissed":      concurrentUpdatesAreNeverMissed,
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t)
			test(t, connect(t, s), connect(t, s))
		})
	}
}

type client struct {
	store.Session
	t *testing.T
}

func connect(t *testing.T, s store.Store) client {
	session, err := s.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	return client{session, t}
}

func (c client) write(want error, epoch store.Epoch, ops ...store.Op) {
	c.t.Helper()
	if err := c.Write(c.t.Context(), epoch, ops...); !errors.Is(err, want) {
		c.t.Fatalf("write: got %v, want %v", err, want)
	}
}

func (c client) expect(entries []store.Entry, err error) func(want ...string) {
	return func(want ...string) {
		c.t.Helper()
		var got []string
		for _, e := range entries {
			got = append(got, fmt.Sprintf("%s=%s@%d", e.Key, e.Value, e.Version))
		}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			c.t.Fatalf("error %v, entries (-want +got):\n%s", err, diff)
		}
	}
}

func (c client) holds(dir string, want ...string) {
	c.t.Helper()
	c.expect(c.List(c.t.Context(), dir))(want...)
}

func put(key, value string, version store.Version) store.Op {
	return store.Op{Key: key, Value: []byte(value), Version: version}
}

func versionsCountWrites(_ *testing.T, a, _ client) {
	a.write(nil, store.AnyEpoch, put("d/k", "one", store.Absent), put("other/k", "x", store.Absent))
	a.write(store.ErrConflict, store.AnyEpoch, put("d/k", "again", store.Absent))
	a.write(nil, store.AnyEpoch, put("d/k", "two", 1))
	a.holds("d", "d/k=two@2")
	a.write(store.ErrConflict, store.AnyEpoch, store.Op{Key: "d/k", Version: 1, Delete: true})
	a.write(nil, store.AnyEpoch, store.Op{Key: "d/k", Version: 2, Delete: true})
	a.holds("d")
	a.write(nil, store.AnyEpoch, put("d/k", "new", store.Absent))
	a.holds("d", "d/k=new@1")
}

func writesAreAllOrNothing(_ *testing.T, a, _ client) {
	a.write(nil, store.AnyEpoch, put("d/b", "old", store.Absent))
	a.write(store.ErrConflict, store.AnyEpoch, put("d/a", "new", store.Absent), put("d/b", "new", 7))
	a.holds("d", "d/b=old@1")
}

func checksHoldAWriteBack(_ *testing.T, a, b client) {
	check := store.Op{Key: "d/live", Version: 1, Check: true}
	b.write(nil, store.AnyEpoch, store.Op{Key: "d/live", Ephemeral: true})
	a.write(nil, store.AnyEpoch, check, put("d/k", "one", store.Absent))
	a.write(nil, store.AnyEpoch, check)
	a.holds("d", "d/k=one@1", "d/live=@1")
	b.Close()
	a.write(store.ErrConflict, store.AnyEpoch, check, put("d/k", "two", 1))
	a.holds("d", "d/k=one@1")
}

func oldControllerIsFenced(_ *testing.T, a, b client) {
	a.write(nil, store.AnyEpoch, put(store.EpochKey, "", store.Absent))
	a.write(nil, 1, put("d/k", "first", store.Absent))
	b.write(nil, store.AnyEpoch, put(store.EpochKey, "", 1))
	a.write(store.ErrFenced, 1, put("d/k", "stale", 1))
	b.write(nil, 2, put("d/k", "second", 1))
	b.holds("d", "d/k=second@2")
}

func ephemeralEntriesEndWithSession(t *testing.T, a, b client) {
	a.write(nil, store.AnyEpoch, store.Op{Key: "d/live", Ephemeral: true}, put("d/kept", "", store.Absent))
	b.write(store.ErrConflict, store.AnyEpoch, store.Op{Key: "d/live", Ephemeral: true})
	w, err := b.Watch(t.Context(), "d")
	if err != nil {
		t.Fatal(err)
	}
	b.expect(w.Take(t.Context()))("d/kept=@1", "d/live=@1")
	a.Close()
	<-a.Done()
	a.write(store.ErrExpired, store.AnyEpoch, put("d/late", "", store.Absent))
	var gone []store.Entry
	for len(gone) == 0 && err == nil {
		<-w.Ready()
		gone, err = w.Take(t.Context())
	}
	b.expect(gone, err)("d/live=@0")
	b.holds("d", "d/kept=@1")
}

func watchShowsThePresentState(t *testing.T, a, _ client) {
	w, err := a.Watch(t.Context(), "d", "e")
	if err != nil {
		t.Fatal(err)
	}
	a.expect(w.Take(t.Context()))()
	a.write(nil, store.AnyEpoch, put("d/k", "one", store.Absent), put("unwatched/k", "", store.Absent))
	a.write(nil, store.AnyEpoch, put("d/k", "two", 1), put("e/k", "x", store.Absent))
	<-w.Ready()
	a.expect(w.Take(t.Context()))("d/k=two@2", "e/k=x@1")
	a.expect(w.Take(t.Context()))()
}

func concurrentUpdatesAreNeverMissed(t *testing.T, a, b client) {
	var wg sync.WaitGroup
	for _, c := range []client{a, b, a, b} {
		wg.Go(func() {
			for done := 0; done < 25; {
				e, err := c.Get(t.Context(), "d/count")
				if err == nil {
					count, _ := strconv.Atoi(string(e.Value))
					err = c.Write(t.Context(), store.AnyEpoch, put(e.Key, strconv.Itoa(count+1), e.Version))
				}
				if err == nil {
					done++
				} else if !errors.Is(err, store.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	a.write(nil, store.AnyEpoch, put("sync/a", "", store.Absent)) // A session reads at least up to its own last write.
	a.holds("d", "d/count=100@100")
}
