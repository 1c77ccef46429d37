package fetch

// Across a long round trip, one fetch at a time leaves the link idle for much of the
// time. So a backlog on a distant node is read with two that overlap, each for half of
// the partitions. The second is outside the session and never parks, so both can share
// a connection. That is also opened early, as its handshakes take several round trips.

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/protocol"
)

const (
	// nearby is the round trip below which a fetch is limited by anything but that.
	nearby = 5 * time.Millisecond
	// noSession is the session epoch of a fetch that neither uses a session nor opens one.
	noSession = -1
)

// distance is what fetches have shown of the way to a node.
type distance struct {
	// roundTrip is the shortest wait for the first byte of a reply. Any other includes parking or queueing.
	roundTrip time.Duration
	measured  bool
	// distant says that the last fetch had a backlog, and spent much of its time on the round trip.
	distant bool
}

func (d *distance) learnDistance(took time.Duration, t transfer, backlog bool) {
	if wait := took - t.took; !d.measured || wait < d.roundTrip {
		d.roundTrip, d.measured = wait, true
	}
	d.distant = backlog && d.roundTrip > max(t.took/4, nearby)
}

// dialAhead connects to a node while the positions of its partitions are still being loaded.
func (pl *planner) dialAhead(n *node) {
	if n.dialled {
		return
	}
	n.dialled = true
	f, to := pl.Fetcher, n.Node
	f.wg.Go(func() {
		_, err := f.fetches.Conn(f.ctx, to)
		if err == nil {
			return
		}
		// A request that has waited for this dial would report the failure only after one of its own.
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, p := range f.awake {
			if !p.removed && p.source() == to.ID && p.phase != awaitingStart && p.err == nil {
				f.unreachable(p, err)
			}
		}
		core.Signal(f.replan)
	})
}

// wantsSecondFetch reports whether the session's next request should leave partitions for a second one.
func (n *node) wantsSecondFetch() bool {
	return n.distant && n.second == nil && n.behind-n.restingBehind >= 2
}

// withHalfOfTheBacklog leaves out the later half of the partitions that are behind, and returns how many of those remain.
func withHalfOfTheBacklog(partitions []*Partition, behind int) (kept []*Partition, keptBehind int) {
	for _, p := range partitions {
		if !p.behind() {
			kept = append(kept, p)
		} else if 2*keptBehind < behind {
			kept = append(kept, p)
			keptBehind++
		}
	}
	return kept, keptBehind
}

// startSecondFetchIfRoom asks for the backlog that the session's request has left out, unless it would queue behind a parked one.
func (pl *planner) startSecondFetchIfRoom(n *node) {
	if !n.distant || n.second != nil || n.request == nil || !n.request.parksUntil.IsZero() {
		return
	}
	size := min(pl.share(), n.capacity.bytes())
	if pl.starved || !pl.fits(size) || !pl.due(n.quietUntil) {
		return
	}
	partitions := slices.DeleteFunc(n.fetch, func(p *Partition) bool { return !p.behind() || n.request.asks(p) })
	if len(partitions) == 0 {
		return
	}
	sortByTurn(partitions)
	r := newRequest(n, partitions)
	r.session = &session{}
	req := pl.newFetch(r.session, partitions, size, len(partitions))
	req.SessionEpoch = noSession
	n.second = r
	f := pl.Fetcher
	f.send(n, r, req, func(resp *kmsg.FetchResponse, err error) {
		n.second = nil
		switch {
		case err != nil:
			f.unanswered(r, err)
		case resp.ErrorCode != 0:
			r.eachUnanswered(func(p *Partition) { f.refused(p, r.node, protocol.Error(resp.ErrorCode)) })
		case len(resp.Topics) > 0 || resp.ThrottleMillis == 0: // A throttled fetch is not answered.
			f.applyPartitions(n, r, resp, false)
		}
	})
}
