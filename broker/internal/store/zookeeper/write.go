package zookeeper

import (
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

// write starts from the mirror as it is, which is nearly always current. Only a
// refreshed mirror is reason to refuse.
func (c *session) write(epoch store.Epoch, ops []store.Op) error {
	for fresh := false; ; fresh = true {
		entries, leaseOps, err := c.plan(epoch, ops)
		if err == nil && len(entries) > 0 {
			if stored, err := c.commit(entries, leaseOps); stored || err != nil {
				return err
			}
			continue
		}
		if fresh {
			return err
		}
		if err := c.refresh(); err != nil {
			return err
		}
	}
}

// plan checks ops against the mirror. It returns the entries that they lead to,
// and what must happen to leases in the same transaction.
func (c *session) plan(epoch store.Epoch, ops []store.Op) (entries []entry, leaseOps []any, err error) {
	if epoch != store.AnyEpoch && store.Version(epoch) != c.mirror.get(store.EpochKey).Version {
		return nil, nil, store.ErrFenced
	}
	for _, op := range ops {
		e := c.mirror.get(op.Key)
		if e.Version != op.Version || (op.Delete || op.Check) && e.Version == store.Absent {
			return nil, nil, fmt.Errorf("%s: %w", op.Key, store.ErrConflict)
		}
		// A lease can end without a write, so the transaction has to look at it.
		switch path := c.paths.live + "/"; {
		case e.lease != "" && op.Delete:
			leaseOps = append(leaseOps, &zk.DeleteRequest{Path: path + e.lease, Version: anyVersion})
		case e.lease != "":
			leaseOps = append(leaseOps, &zk.CheckVersionRequest{Path: path + e.lease, Version: anyVersion})
		case e.Version == store.Absent && op.Ephemeral:
			e.lease = fmt.Sprintf("%s@%d", url.QueryEscape(op.Key), c.mirror.last+1)
			lease := create(path+e.lease, nil)
			lease.Flags = zk.FlagEphemeral
			leaseOps = append(leaseOps, lease)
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
	return entries, leaseOps, nil
}

// commit tries to make entries the write after the mirror's last. If the mirror
// turns out to be behind, it is refreshed and nothing is stored.
func (c *session) commit(entries []entry, leaseOps []any) (stored bool, err error) {
	last := c.mirror.last
	leases := len(c.mirror.leases)
	id := rand.Text()
	if last == math.MaxInt32 {
		return false, fmt.Errorf("the store has taken the %d writes that ZooKeeper can count", last)
	}
	data, err := c.stage(last+1, id, entries)
	if err != nil {
		return false, err
	}
	ops := append([]any{&zk.SetDataRequest{Path: c.paths.live, Version: last}, create(c.paths.write(last+1), data)}, leaseOps...)
	sends := 0
	refusal := c.link.call(func() error {
		sends++
		_, err := c.link.conn.Multi(ops...)
		return err
	})
	if errors.Is(refusal, zk.ErrBadVersion) && sends > 1 {
		// The write that came first may be this one, whose answer was lost.
		first, _, err := c.read(c.paths.write(last + 1))
		if err != nil {
			c.link.end(fmt.Errorf("cannot learn whether a write was stored: %w", err))
			return false, context.Cause(c.link.ctx)
		}
		if first.ID == id {
			refusal = nil
		}
	}
	switch {
	case refusal == nil:
		c.committed()
		return true, nil
	case !errors.Is(refusal, zk.ErrBadVersion) && !errors.Is(refusal, zk.ErrNoNode):
		return false, refusal
	}
	err = c.refresh()
	if err == nil && c.mirror.last == last && len(c.mirror.leases) == leases {
		err = refusal // nothing has changed that another try could get past
	}
	return false, err
}

// committed follows a write that is stored, whatever happens now.
func (c *session) committed() {
	snapshotDue := (c.mirror.last+1)%snapshotInterval == 0
	if err := c.catchUp(); err != nil {
		c.link.end(err)
	} else if snapshotDue {
		signal(c.compact)
	}
}
