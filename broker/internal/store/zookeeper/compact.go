package zookeeper

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/go-zookeeper/zk"
)

// snapshotInterval is the number of writes between snapshots. The session that
// makes the last of them takes the snapshot; if it dies, the next one makes up for it.
const snapshotInterval = 256

func (s *session) compactWhenAsked() {
	for {
		select {
		case <-s.compact:
			if err := s.takeSnapshot(); err != nil && s.client.ctx.Err() == nil {
				s.client.logger.Warn("could not compact the state in ZooKeeper; a later write tries again", "error", err)
			}
		case <-s.client.ctx.Done():
			return
		}
	}
}

// takeSnapshot keeps the writes since the previous snapshot, for the sessions that are still reading them.
func (s *session) takeSnapshot() error {
	data, stat, err := s.client.get(s.paths.snapshot)
	if err != nil {
		return err
	}
	var previous record
	if err := json.Unmarshal(data, &previous); err != nil {
		return malformed(s.paths.snapshot, err)
	}
	last, entries := s.cache.everything()
	if last <= previous.Number {
		return nil
	}
	data, err = s.stage(last, rand.Text(), entries)
	if err != nil {
		return err
	}
	err = s.client.multi(&zk.SetDataRequest{Path: s.paths.snapshot, Data: data, Version: stat.Version})
	if errors.Is(err, zk.ErrBadVersion) {
		return nil // Another session was quicker.
	} else if err != nil {
		return err
	}
	return s.deleteThrough(previous.Number)
}

// deleteThrough deletes the writes up to last, and the parts that were staged for them, used or not.
func (s *session) deleteThrough(last int32) error {
	names, _, err := s.client.children(s.paths.log)
	if err != nil {
		return err
	}
	var deletions []any
	for _, name := range names {
		digits, _, _ := strings.Cut(name, ".")
		if n, err := strconv.ParseInt(digits, 10, 32); err == nil && n <= int64(last) {
			deletions = append(deletions, &zk.DeleteRequest{Path: s.paths.log + "/" + name, Version: anyVersion})
		}
	}
	for some := range slices.Chunk(deletions, snapshotInterval) {
		// If another session is deleting too, what is left waits for the next snapshot.
		if err := s.client.multi(some...); err != nil && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
	}
	return nil
}
