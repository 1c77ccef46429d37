// Package ledger decides what is finished and what to commit, for every way of
// reading. It has no I/O, goroutines or clock.
//
// A commit is the oldest unfinished offset. Its metadata (metadata.go) names the
// cluster and the topic id that the offset belongs to, and carries the finished
// ranges above it, which the next owner skips. A Tracker works that out as records
// finish in any order, and a Ledger says whether it needs committing.
package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/metadata"
)

// RenewAfter is how old a commit may get before it is sent again. Kafka counts
// retention from the last commit, and the least that it can be set to is a minute.
const RenewAfter = 15 * time.Second

// Progress is how far a partition has been handled.
type Progress struct {
	// Topic is the id of the topic that the offsets belong to, or zero if that is not known.
	Topic metadata.TopicID
	// Position is that of the oldest unfinished record.
	records.Position
	Finished records.Finished
}

// BelongsTo reports whether the offsets may be used in the topic of that id. Without ids, they stand.
func (p Progress) BelongsTo(topic metadata.TopicID) bool {
	var unknown metadata.TopicID
	return p.Topic == topic || p.Topic == unknown || topic == unknown
}

// Before returns the progress with nothing finished from a position on.
func (p Progress) Before(limit records.Position) Progress {
	if limit.Offset <= p.Offset {
		return Progress{Topic: p.Topic, Position: limit}
	}
	var kept []records.Range
	for _, r := range p.Finished.Ranges {
		if r.From < limit.Offset {
			kept = append(kept, records.Range{From: r.From, To: min(r.To, limit.Offset)})
		}
	}
	p.Finished.Ranges = kept
	return p
}

// Origin is where reading began.
type Origin struct {
	Progress
	// Committed says that it is a commit, and not a starting position.
	Committed bool
	// Recreated says that it is the start of a topic that has replaced another, whose commit may still be there.
	Recreated bool
}

// Ledger is the commits of one partition while it is held. The zero value has not begun.
type Ledger struct {
	origin *Origin
	// base is the progress that needs no commit: the origin, or the last commit of
	// this reader's own. Other commits leave it alone, so that they stand until it moves.
	base Progress
	// last is the newest commit that is known, whoever made it, or the origin if lastAt is zero.
	last   Progress
	lastAt time.Time
}

// Begin starts the ledger anew, unless it has this origin already.
func (l *Ledger) Begin(origin *Origin, now time.Time) {
	if origin == l.origin {
		return
	}
	*l = Ledger{origin: origin}
	if origin == nil {
		return
	}
	l.base, l.last = origin.Progress, origin.Progress
	if origin.Committed {
		l.lastAt = now
	}
}

// Moved reports whether progress needs a commit.
func (l *Ledger) Moved(p Progress) bool {
	return p.Offset != l.base.Offset || !p.BelongsTo(l.base.Topic) || !slices.Equal(p.Finished.Ranges, l.base.Finished.Ranges)
}

// Advanced records that the reader's own progress has been committed.
func (l *Ledger) Advanced(p Progress, now time.Time) {
	if l.current(p) {
		l.base = p
		l.Stored(p, now)
	}
}

// Stored records any other commit: a renewal, or an offset of the user's choice.
func (l *Ledger) Stored(p Progress, now time.Time) {
	if l.current(p) {
		p.Topic = cmp.Or(p.Topic, l.last.Topic)
		l.last, l.lastAt = p, now
	}
}

// current reports whether a commit is not one of an earlier topic, as one that was under way may be.
func (l *Ledger) current(p Progress) bool { return l.origin == nil || p.BelongsTo(l.origin.Topic) }

// Stands reports whether a commit that was found is to be kept, and not replaced by Fallback.
func (l *Ledger) Stands(found Progress) bool {
	return l.current(found) && (!l.Uncommitted() || !l.origin.Recreated)
}

// Committed returns the last commit's offset, if there is one.
func (l *Ledger) Committed() (offset int64, ok bool) { return l.last.Offset, !l.lastAt.IsZero() }

// Uncommitted reports whether reading has begun at a position that no commit holds yet.
func (l *Ledger) Uncommitted() bool { return l.origin != nil && l.lastAt.IsZero() }

// Stale reports whether the last commit is due to be renewed.
func (l *Ledger) Stale(now time.Time) bool {
	return !l.lastAt.IsZero() && now.Sub(l.lastAt) >= RenewAfter
}

// Fallback returns what to commit where no commit exists: the starting position,
// or the last commit if that has expired. It reports false before reading has begun.
func (l *Ledger) Fallback() (Progress, bool) { return l.last, l.origin != nil }
