package replica

// A leadership decides, for one partition in one leader epoch, how far the log
// is committed and who should be in sync. It has no I/O, clock or lock: events
// come in with their time, and the high watermark and ISR proposals come out.
//
// Its invariants, which the simulation in its tests checks:
//
//  1. Every member of the ISR in the store, whatever the store holds by now,
//     has every record below the high watermark.
//  2. The high watermark never falls, and stands still while the ISR is
//     smaller than min.insync.replicas.
//  3. Once faults end, every follower that fetches is back in the ISR, and
//     the high watermark reaches the end of the log.
//
// For the first, the watermark waits for every follower that the store may
// list: one on its way out until that is stored, and one on its way in from the
// moment of the proposal. An ISR is stored only over the version that it was
// derived from, so a newer version ends all doubt about earlier proposals.

import (
	"slices"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
)

// proposalPause follows a proposal that came to nothing.
const proposalPause = 250 * time.Millisecond

type leadership struct {
	self       int32
	epochStart int64 // epochStart is where the log ended when the epoch began.
	maxLag     time.Duration
	// eligible reports whether the controller would let a node join, going by this node's view.
	eligible func(node int32, brokerEpoch int64) bool

	stored        controller.Partition
	minInSync     int
	end           int64
	highWatermark int64
	followers     []follower

	proposing bool      // A proposal is on its way, or is stored and not yet seen.
	inDoubt   bool      // An earlier proposal may have been stored, or may yet be.
	pauseEnd  time.Time // No proposal is made before pauseEnd.
}

// followerState is where a follower stands with the ISR.
//
//	outOfSync → awaited     A fetch shows that it keeps up.
//	awaited   → turnedDown  The store has refused a proposal.
//	turnedDown → awaited    Another fetch shows that it keeps up.
//	awaited, turnedDown → outOfSync  It has lagged for too long.
//	any       → inSync      The stored ISR has it.
//	inSync    → outOfSync   The stored ISR no longer has it.
type followerState int

const (
	outOfSync  followerState = iota
	awaited                  // It may join, and the high watermark waits for it so that it can.
	turnedDown               // It may join, but the high watermark does not wait for it.
	inSync
)

// follower is what the leader knows of another replica from its fetches.
type follower struct {
	id          int32
	state       followerState
	joining     bool // The follower is in a proposal that may be stored, whatever its state.
	brokerEpoch int64
	start, end  int64     // These are its log's, and -1 until it has fetched.
	caughtUp    time.Time // The follower now has all that the leader had at this time.
	lastFetch   time.Time
	endAtFetch  int64         // The leader's log ended here at lastFetch.
	sent        leaderOffsets // The last reply had these.
}

// isCandidate reports whether the follower is outside the ISR, and has kept up since it left.
func (f *follower) isCandidate() bool { return f.state == awaited || f.state == turnedDown }

// mayBeListed reports whether the ISR in the store may have the follower.
func (f *follower) mayBeListed() bool { return f.state == inSync || f.joining }

// leaderOffsets are the offsets that a follower takes over from its leader.
type leaderOffsets struct{ start, highWatermark int64 }

// proposal is an ISR to store over stored.Version.
type proposal struct {
	isr     []int32
	joining map[int32]int64 // joining has the broker epochs of the new members.
}

// store takes the partition's state, at the start and after each change within the epoch.
func (l *leadership) store(state controller.Partition, minInSync int, now time.Time) {
	newVersion := state.Version != l.stored.Version
	if newVersion {
		l.proposing = false
		l.inDoubt = false
		l.pauseEnd = time.Time{}
	}
	l.stored, l.minInSync = state, min(minInSync, len(state.Replicas))
	var followers []follower
	for _, id := range state.Replicas {
		if id == l.self {
			continue
		}
		f := follower{id: id, brokerEpoch: -1, start: -1, end: -1, caughtUp: now, sent: leaderOffsets{-1, -1}}
		if known := l.follower(id); known != nil {
			f = *known
		}
		if slices.Contains(state.ISR, id) {
			f.state = inSync
		} else if f.state == inSync {
			f.state = outOfSync
		}
		f.joining = f.joining && !newVersion
		followers = append(followers, f)
	}
	l.followers = followers
	l.advance()
}

func (l *leadership) follower(id int32) *follower {
	for i := range l.followers {
		if l.followers[i].id == id {
			return &l.followers[i]
		}
	}
	return nil
}

// appended takes the end of the leader's log.
func (l *leadership) appended(end int64, now time.Time) {
	if end <= l.end {
		return
	}
	for i := range l.followers {
		if f := &l.followers[i]; f.end >= l.end {
			f.caughtUp = now // The follower had everything until now, however long ago it fetched.
		}
	}
	l.end = end
	l.advance()
}

// fetched takes a follower's word that its log agrees with the leader's from start to end.
func (l *leadership) fetched(f *follower, brokerEpoch, start, end int64, now time.Time) {
	if brokerEpoch < f.brokerEpoch {
		return // The fetch is from an earlier life of the node.
	}
	keptUp := false
	if end >= l.end {
		f.caughtUp, keptUp = now, true
	} else if !f.lastFetch.IsZero() && end >= f.endAtFetch {
		f.caughtUp, keptUp = later(f.caughtUp, f.lastFetch), now.Sub(f.lastFetch) < l.maxLag
	}
	f.brokerEpoch = brokerEpoch
	f.start, f.end = start, end
	f.lastFetch, f.endAtFetch = now, l.end
	if f.state == outOfSync && l.hasAllCommitted(f) {
		f.caughtUp, keptUp = now, true
	}
	if f.state != inSync && keptUp {
		f.state = awaited
	}
	l.advance()
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// hasAllCommitted allows for an earlier leader's high watermark, which may have been as high as epochStart.
func (l *leadership) hasAllCommitted(f *follower) bool {
	return f.end >= l.highWatermark && f.end >= l.epochStart
}

func (l *leadership) isEligible(f *follower) bool {
	return !slices.Contains(l.stored.Offline, f.id) && l.eligible(f.id, f.brokerEpoch)
}

func (l *leadership) mayJoin(f *follower) bool {
	return f.isCandidate() && l.hasAllCommitted(f) && l.isEligible(f)
}

func (l *leadership) hasQuorum() bool { return len(l.stored.ISR) >= l.minInSync }

// advance waits for candidates too, or under steady writes none would ever reach the watermark.
func (l *leadership) advance() {
	if !l.hasQuorum() {
		return
	}
	least := l.end
	for i := range l.followers {
		if f := &l.followers[i]; f.mayBeListed() || f.state == awaited && l.isEligible(f) {
			least = min(least, f.end)
		}
	}
	l.highWatermark = max(l.highWatermark, least)
}

// wantsReview reports whether review would propose a new member now.
func (l *leadership) wantsReview(now time.Time) bool {
	if l.proposing || now.Before(l.pauseEnd) {
		return false
	}
	for i := range l.followers {
		if l.mayJoin(&l.followers[i]) {
			return true
		}
	}
	return false
}

// review returns the ISR to store, if there is one, and when to review again at the latest, if at all.
// The caller reports on a proposal with refused, lost or store.
func (l *leadership) review(now time.Time) (_ *proposal, again time.Time) {
	next := proposal{isr: slices.Clone(l.stored.ISR)}
	for i := range l.followers {
		f := &l.followers[i]
		behind, deadline := f.end < l.end, f.caughtUp.Add(l.maxLag)
		if behind && !now.Before(deadline) {
			if f.isCandidate() {
				f.state = outOfSync
			}
			next.isr = slices.DeleteFunc(next.isr, func(id int32) bool { return id == f.id })
			continue
		}
		if behind && (f.mayBeListed() || f.isCandidate()) {
			again = earlier(again, deadline)
		}
		if l.mayJoin(f) {
			if next.joining == nil {
				next.joining = map[int32]int64{}
			}
			next.isr, next.joining[f.id] = append(next.isr, f.id), f.brokerEpoch
		}
	}
	var chosen *proposal
	switch {
	case slices.Equal(next.isr, l.stored.ISR) && !l.inDoubt: // Storing the same ISR again ends a doubt.
	case l.proposing:
		again = earlier(again, now.Add(proposalPause))
	case now.Before(l.pauseEnd):
		again = earlier(again, l.pauseEnd)
	default:
		chosen, l.proposing = &next, true
		for id := range next.joining {
			l.follower(id).joining = true
		}
	}
	l.advance()
	return chosen, again
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// refused takes word that the last proposal was certainly not stored.
func (l *leadership) refused(now time.Time) {
	l.proposing, l.pauseEnd = false, now.Add(proposalPause)
	for i := range l.followers {
		f := &l.followers[i]
		f.joining = f.joining && l.inDoubt
		if f.state == awaited {
			f.state = turnedDown
		}
	}
	l.advance()
}

// lost takes word that nobody knows what became of the last proposal.
func (l *leadership) lost(now time.Time) {
	l.proposing = false
	l.inDoubt = true
	l.pauseEnd = now.Add(proposalPause)
}
