package storetest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/ottla/ottla/broker/internal/store"
)

// The write is more than ZooKeeper takes in a request, and does not compress.
func largeWritesAreSeenWhole(t *testing.T, a, b client) {
	w, err := b.Watch(t.Context(), "d")
	if err != nil {
		t.Fatal(err)
	}
	ops, random := make([]store.Op, 2000), rand.NewChaCha8([32]byte{})
	for i := range ops {
		ops[i] = store.Op{Key: fmt.Sprintf("d/topic/%05d", i), Value: make([]byte, 700)}
		_, _ = random.Read(ops[i].Value) // Read cannot fail.
	}
	a.write(nil, store.AnyEpoch, ops...)
	<-w.Ready()
	entries, err := w.Take(t.Context())
	if len(entries) != len(ops) {
		t.Fatalf("the watch shows %d of %d entries, error %v", len(entries), len(ops), err)
	}
	for i, e := range entries {
		if e.Key != ops[i].Key || !bytes.Equal(e.Value, ops[i].Value) {
			t.Fatalf("entry %d is %s=%x, want %s=%x", i, e.Key, e.Value, ops[i].Key, ops[i].Value)
		}
	}
}

func watchNeverShowsHalfAWrite(t *testing.T, a, b client) {
	const writes = 50
	w, err := b.Watch(t.Context(), "d", "e")
	if err != nil {
		t.Fatal(err)
	}
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for version := range store.Version(writes) {
			if err := a.Write(t.Context(), store.AnyEpoch, put("d/k", "", version), put("e/k", "", version)); err != nil {
				t.Error(err)
			}
		}
	})
	for seen := store.Absent; seen < writes; {
		<-w.Ready()
		entries, err := w.Take(t.Context())
		if len(entries) == 0 && err == nil {
			continue
		}
		if len(entries) != 2 || entries[0].Version != entries[1].Version || entries[0].Version <= seen {
			t.Fatalf("after version %d the watch shows %v, error %v", seen, entries, err)
		}
		seen = entries[0].Version
	}
}

func readsSeeOtherSessionsWrites(t *testing.T, a, b client) {
	for version := range store.Version(20) {
		a.write(nil, store.AnyEpoch, put("d/k", "", version))
		if e, err := b.Get(t.Context(), "d/k"); e.Version != version+1 {
			t.Fatalf("read version %d after %d was written, error %v", e.Version, version+1, err)
		}
	}
}
