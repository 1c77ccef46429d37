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

func (c *session) compactWhenAsked() {
	for {
		select {
		case <-c.compact:
			if err := c.takeSnapshot(); err != nil && c.link.ctx.Err() == nil {
				c.link.logger.Warn("could not compact the state in ZooKeeper; a later write tries again", "error", err)
			}
		case <-c.link.ctx.Done():
			return
		}
	}
}

// takeSnapshot keeps the writes since the previous snapshot, for the sessions that are still reading them.
func (c *session) takeSnapshot() error {
	data, stat, err := c.link.get(c.paths.snapshot)
	if err != nil {
		return err
	}
	var previous record
	if err := json.Unmarshal(data, &previous); err != nil {
		return malformed(c.paths.snapshot, err)
	}
	last, entries := c.mirror.everything()
	if last <= previous.Number {
		return nil
	}
	data, err = c.stage(last, rand.Text(), entries)
	if err != nil {
		return err
	}
	err = c.link.multi(&zk.SetDataRequest{Path: c.paths.snapshot, Data: data, Version: stat.Version})
	if errors.Is(err, zk.ErrBadVersion) {
		return nil // another session was quicker
	} else if err != nil {
		return err
	}
	return c.deleteThrough(previous.Number)
}

// deleteThrough deletes the writes up to last, and the parts that were staged for them, used or not.
func (c *session) deleteThrough(last int32) error {
	names, _, err := c.link.children(c.paths.log)
	if err != nil {
		return err
	}
	var deletions []any
	for _, name := range names {
		digits, _, _ := strings.Cut(name, ".")
		if n, err := strconv.ParseInt(digits, 10, 32); err == nil && n <= int64(last) {
			deletions = append(deletions, &zk.DeleteRequest{Path: c.paths.log + "/" + name, Version: anyVersion})
		}
	}
	for some := range slices.Chunk(deletions, snapshotInterval) {
		// If another session is deleting too, what is left waits for the next snapshot.
		if err := c.link.multi(some...); err != nil && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
	}
	return nil
}
