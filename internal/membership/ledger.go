package membership

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

// Change is the net difference between the partitions that the caller of
// [Member.Take] has and those it should have. The three lists are sorted and
// have nothing in common.
type Change struct {
	// Lost partitions may already be someone else's: stop at once. They can no
	// longer be committed and need no Release. Cause says what happened.
	Lost  []metadata.TopicPartition
	Cause error

	// Revoked partitions stay the caller's until it passes them to
	// [Member.Release], so it can finish its work and commit first.
	Revoked []metadata.TopicPartition
	// Eager says that Revoked is everything the caller has, as an assignor
	// that is not cooperative demands, so some may well be assigned again.
	Eager bool

	// Assigned partitions are new to the caller.
	Assigned []metadata.TopicPartition
	// Tenure tells this holding of the Assigned partitions from earlier and later
	// ones. See [Member.CommitTenures].
	Tenure uint64
	// TenureLost is set at the moment that the member knows it has lost the Assigned partitions.
	TenureLost *atomic.Bool
}

// ledger stands between what the group wants this member to have and what the
// caller has been told it has. A Change is worked out from the two when the
// caller asks, so nothing queues up for a slow caller, and a partition that came
// and went in between is never mentioned.
//
// The invariant that keeps a partition from having two readers: everything in
// held is claimed before the group, until it is released or lost.
type ledger struct {
	wanted partitionSet
	held   map[metadata.TopicPartition]holding

	lost     []metadata.TopicPartition // not yet reported
	cause    error
	heldLost *atomic.Bool // shared by all that is held

	leaving      int // how many of held await a release
	leavingSince time.Time
	eager        bool

	grants  uint64
	news    bool // take may have something
	version int  // rises whenever owned may have changed
}

type holding struct {
	grant   uint64
	revoked bool // the caller has been told; there is no way back
}

// want sets the partitions that the member should end up with.
func (l *ledger) want(now time.Time, wanted partitionSet) {
	before := l.leaving
	l.wanted = wanted
	l.leaving = 0
	l.eager = false
	for tp, h := range l.held {
		if h.revoked || !wanted.has(tp) {
			l.leaving++
		}
	}
	if before == 0 {
		l.leavingSince = now
	}
	l.news = true
	l.version++
}

// revokeAll is the start of an eager rebalance.
func (l *ledger) revokeAll(now time.Time) {
	if len(l.wanted) > 0 {
		l.want(now, nil)
		l.eager = true
	}
}

func (l *ledger) loseAll(cause error) {
	if len(l.held) > 0 {
		l.lost, l.cause = sortedPartitions(l.held), cause
		l.heldLost.Store(true)
	}
	l.wanted = nil
	l.held = nil
	l.leaving = 0
	l.news = true
	l.version++
}

// owned returns what no other member may be given.
func (l *ledger) owned() partitionSet {
	owned := make(partitionSet, len(l.wanted))
	maps.Copy(owned, l.wanted)
	for tp := range l.held {
		owned.add(tp)
	}
	return owned
}

func (l *ledger) take() (Change, bool) {
	if !l.news {
		return Change{}, false
	}
	change := Change{Lost: l.lost, Cause: l.cause}
	l.lost = nil
	l.cause = nil
	l.news = false

	for tp, h := range l.held {
		if !h.revoked && !l.wanted.has(tp) {
			l.held[tp] = holding{grant: h.grant, revoked: true}
			change.Revoked, change.Eager = append(change.Revoked, tp), l.eager
		}
	}
	for tp := range l.wanted {
		if _, held := l.held[tp]; !held {
			change.Assigned = append(change.Assigned, tp)
		}
	}
	slices.SortFunc(change.Revoked, core.ComparePartitions)
	slices.SortFunc(change.Assigned, core.ComparePartitions)
	change.Tenure = l.grant(change.Assigned)
	if change.Tenure != 0 {
		change.TenureLost = l.heldLost
	}
	return change, len(change.Lost)+len(change.Revoked)+len(change.Assigned) > 0
}

func (l *ledger) grant(partitions []metadata.TopicPartition) uint64 {
	if len(partitions) == 0 {
		return 0
	}
	if l.held == nil {
		l.held = make(map[metadata.TopicPartition]holding, len(partitions))
		l.heldLost = new(atomic.Bool)
	}
	l.grants++
	for _, tp := range partitions {
		l.held[tp] = holding{grant: l.grants}
	}
	return l.grants
}

func (l *ledger) release(partitions []metadata.TopicPartition) {
	for _, tp := range partitions {
		if l.held[tp].revoked {
			delete(l.held, tp)
			l.leaving--
			l.news = l.news || l.wanted.has(tp)
			l.version++
		}
	}
}
