package zookeeper

import (
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"
)

// catchUp brings the mirror up to the server that the session is connected to.
func (c *session) catchUp() error {
	if err := c.setWatches(); err != nil {
		return fmt.Errorf("watch %s: %w", c.paths.live, err)
	}
	// A new session, or one that the deletion of old writes has overtaken, starts from the snapshot.
	restart, failedAt := !c.opened, int32(-1)
	for {
		a, from, err := c.readAdvance(restart)
		if err == nil {
			c.mirror.apply(a)
			c.store.noteSeen(a.last)
			c.opened = true
			return nil
		}
		if !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if restart {
			if from == failedAt { // no newer snapshot explains the gap
				return fmt.Errorf("znodes have been deleted from under %s; restore its data: %w", c.store.root, err)
			}
			failedAt = from
		}
		restart = true
	}
}

// readAdvance also returns the number of the write that it started after.
func (c *session) readAdvance(restart bool) (a advance, from int32, err error) {
	from = c.mirror.last
	a.restart = restart
	if restart {
		snapshot, entries, err := c.read(c.paths.snapshot)
		from = snapshot.Number
		if err != nil {
			return a, from, err
		}
		a.writes = append(a.writes, entries)
	}
	survived, stat, err := c.link.children(c.paths.live)
	if err != nil {
		return a, from, err
	}
	a.last, a.survived = stat.Version, survived
	if a.last < max(from, c.mirror.last) {
		return a, from, errLostData
	}
	for n := from; n < a.last; n++ {
		_, entries, err := c.read(c.paths.write(n + 1))
		if err != nil {
			return a, from, err
		}
		a.writes = append(a.writes, entries)
	}
	return a, from, nil
}

// setWatches comes before a read, so that no later change goes unnoticed.
func (c *session) setWatches() error {
	return c.link.call(func() (err error) {
		if c.onWrite == nil {
			_, _, c.onWrite, err = c.link.conn.GetW(c.paths.live)
		}
		if c.onEphemeral == nil && err == nil {
			_, _, c.onEphemeral, err = c.link.conn.ChildrenW(c.paths.live)
		}
		return err
	})
}
