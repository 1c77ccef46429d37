package zookeeper

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"
)

// catchUp brings the cache up to the server that the session is connected to.
func (s *session) catchUp() error {
	if err := s.setWatches(); err != nil {
		return fmt.Errorf("watch %s: %w", s.paths.live, err)
	}
	// A new session, or one that the deletion of old writes has overtaken, starts from the snapshot.
	restart, failedAt := !s.opened, int32(-1)
	for {
		a, from, err := s.readAdvance(restart)
		if err == nil {
			s.cache.apply(a)
			s.store.noteSeen(a.last)
			s.opened = true
			return nil
		}
		if !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if restart {
			if from == failedAt { // No newer snapshot explains the gap.
				return fmt.Errorf("znodes have been deleted from under %s; restore its data: %w", s.store.root, err)
			}
			failedAt = from
		}
		restart = true
	}
}

// readAdvance also returns the number of the write that it started after.
func (s *session) readAdvance(restart bool) (a advance, from int32, err error) {
	from = s.cache.last
	a.restart = restart
	if restart {
		snapshot, entries, err := s.read(s.paths.snapshot)
		from = snapshot.Number
		if err != nil {
			return a, from, err
		}
		a.writes = append(a.writes, entries)
	}
	survived, stat, err := s.client.children(s.paths.live)
	if err != nil {
		return a, from, err
	}
	a.last, a.survived = stat.Version, survived
	if a.last < max(from, s.cache.last) {
		return a, from, errLostData
	}
	for n := from; n < a.last; n++ {
		_, entries, err := s.read(s.paths.write(n + 1))
		if err != nil {
			return a, from, err
		}
		a.writes = append(a.writes, entries)
	}
	return a, from, nil
}

// setWatches comes before a read, so that no later change goes unnoticed.
func (s *session) setWatches() error {
	return s.client.call(func() (err error) {
		if s.onWrite == nil {
			_, _, s.onWrite, err = s.client.conn.GetW(s.paths.live)
		}
		if s.onEphemeral == nil && err == nil {
			_, _, s.onEphemeral, err = s.client.conn.ChildrenW(s.paths.live)
		}
		return err
	})
}

// read returns the record in a znode and its entries, or zk.ErrNoNode if any of it is gone.
func (s *session) read(path string) (r record, entries []entry, err error) {
	data, _, err := s.client.get(path)
	if err != nil {
		return r, nil, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, nil, malformed(path, err)
	}
	var packed []byte
	for i := range r.Parts {
		part, _, err := s.client.get(s.paths.part(r, i))
		if err != nil {
			return r, nil, err
		}
		packed = append(packed, part...)
	}
	entries, err = decodeEntries(r.Entries, packed)
	if err != nil {
		return r, nil, malformed(path, err)
	}
	return r, entries, nil
}
