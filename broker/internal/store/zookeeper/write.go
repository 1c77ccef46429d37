package zookeeper

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"unicode/utf8"

	"github.com/go-zookeeper/zk"

	"github.com/ottla/ottla/broker/internal/store"
)

// anyVersion is how ZooKeeper's operations say that they are unconditional.
const anyVersion = -1

// ownCopy checks ops and copies them, since a write can outlast its caller's patience.
func ownCopy(ops []store.Op) ([]store.Op, error) {
	ops = slices.Clone(ops)
	seen := make(map[string]bool, len(ops))
	for i, op := range ops {
		if seen[op.Key] {
			return nil, fmt.Errorf("key %s appears twice in one write", op.Key)
		}
		if !utf8.ValidString(op.Key) {
			return nil, fmt.Errorf("key %q is not UTF-8", op.Key)
		}
		seen[op.Key], ops[i].Value = true, slices.Clone(op.Value)
	}
	return ops, nil
}

// write starts from the cache as it is, which is nearly always current. Only a
// refreshed cache is reason to refuse.
func (s *session) write(epoch store.Epoch, ops []store.Op) error {
	for fresh := false; ; fresh = true {
		entries, ephemeralOps, err := s.plan(epoch, ops)
		if err == nil && len(entries) > 0 {
			if stored, err := s.commit(entries, ephemeralOps); stored || err != nil {
				return err
			}
			continue
		}
		if fresh {
			return err
		}
		if err := s.refresh(); err != nil {
			return err
		}
	}
}

// plan checks ops against the cache. It returns the entries that they lead to,
// and what must happen to ephemeral znodes in the same transaction.
func (s *session) plan(epoch store.Epoch, ops []store.Op) (entries []entry, ephemeralOps []any, err error) {
	if epoch != store.AnyEpoch && store.Version(epoch) != s.cache.get(store.EpochKey).Version {
		return nil, nil, store.ErrFenced
	}
	for _, op := range ops {
		e := s.cache.get(op.Key)
		if e.Version != op.Version || (op.Delete || op.Check) && e.Version == store.Absent {
			return nil, nil, fmt.Errorf("%s: %w", op.Key, store.ErrConflict)
		}
		// An ephemeral znode can end without a write, so the transaction has to look at it.
		switch path := s.paths.live + "/"; {
		case e.ephemeral != "" && op.Delete:
			ephemeralOps = append(ephemeralOps, &zk.DeleteRequest{Path: path + e.ephemeral, Version: anyVersion})
		case e.ephemeral != "":
			ephemeralOps = append(ephemeralOps, &zk.CheckVersionRequest{Path: path + e.ephemeral, Version: anyVersion})
		case e.Version == store.Absent && op.Ephemeral:
			e.ephemeral = fmt.Sprintf("%s@%d", url.QueryEscape(op.Key), s.cache.last+1)
			ephemeral := s.client.create(path+e.ephemeral, nil)
			ephemeral.Flags = zk.FlagEphemeral
			ephemeralOps = append(ephemeralOps, ephemeral)
		}
		if op.Check {
			continue
		}
		e.Value, e.Version = op.Value, e.Version+1
		if op.Delete {
			e = absent(op.Key)
		}
		entries = append(entries, e)
	}
	return entries, ephemeralOps, nil
}

// commit tries to make entries the write after the cache's last. If the cache
// turns out to be behind, it is refreshed and nothing is stored.
func (s *session) commit(entries []entry, ephemeralOps []any) (stored bool, err error) {
	last := s.cache.last
	ephemerals := len(s.cache.ephemerals)
	id := rand.Text()
	if last == math.MaxInt32 {
		return false, fmt.Errorf("the store has taken the %d writes that ZooKeeper can count", last)
	}
	data, err := s.stage(last+1, id, entries)
	if err != nil {
		return false, err
	}
	ops := append([]any{&zk.SetDataRequest{Path: s.paths.live, Version: last}, s.client.create(s.paths.write(last+1), data)}, ephemeralOps...)
	sends := 0
	refusal := s.client.call(func() error {
		sends++
		_, err := s.client.conn.Multi(ops...)
		return err
	})
	if errors.Is(refusal, zk.ErrBadVersion) && sends > 1 {
		// The write that came first may be this one, whose answer was lost.
		first, _, err := s.read(s.paths.write(last + 1))
		if err != nil {
			s.client.end(fmt.Errorf("cannot learn whether a write was stored: %w", err))
			return false, context.Cause(s.client.ctx)
		}
		if first.ID == id {
			refusal = nil
		}
	}
	switch {
	case refusal == nil:
		s.committed()
		return true, nil
	case !errors.Is(refusal, zk.ErrBadVersion) && !errors.Is(refusal, zk.ErrNoNode):
		return false, refusal
	}
	err = s.refresh()
	if err == nil && s.cache.last == last && len(s.cache.ephemerals) == ephemerals {
		err = refusal // Nothing has changed that another try could get past.
	}
	return false, err
}

// committed follows a write that is stored, whatever happens now.
func (s *session) committed() {
	snapshotDue := (s.cache.last+1)%snapshotInterval == 0
	if err := s.catchUp(); err != nil {
		s.client.end(err)
	} else if snapshotDue {
		signal(s.compact)
	}
}

// stage stores the parts that entries need, if any, and returns the record that
// stands for them. Nobody looks at the parts until the record is stored.
func (s *session) stage(number int32, id string, entries []entry) ([]byte, error) {
	stored := make([]storedEntry, len(entries))
	for i, e := range entries {
		stored[i] = storedEntry{Key: e.Key, Version: e.Version, Ephemeral: e.ephemeral}
		if utf8.Valid(e.Value) {
			stored[i].Text = string(e.Value)
		} else {
			stored[i].Bytes = e.Value
		}
	}
	r, plain := record{Number: number, ID: id}, marshal(stored)
	if len(plain) <= maxInline {
		r.Entries = plain
		return marshal(r), nil
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(plain) // A buffer takes everything.
	_ = w.Close()
	for part := range slices.Chunk(packed.Bytes(), partSize) {
		if err := s.client.multi(s.client.create(s.paths.part(r, r.Parts), part)); err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return nil, err
		}
		r.Parts++
	}
	return marshal(r), nil
}
