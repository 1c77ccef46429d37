package share

// This decides what each session sends next.
//
// The fetches under way never ask for more records, together, than there is room for. With
// slow handlers that room is a few records, and several leaders must then take turns with it.
// A session serves one request at a time, so a fetch that waits also holds up acknowledgements.

import (
	"slices"
	"time"
)

const (
	// longWait is how long a fetch waits for records when nothing else needs its session or its room.
	longWait = 500 * time.Millisecond
	// turnWait takes its place while leaders take turns. It is also how often one that had no records is asked again while another has some.
	turnWait = 100 * time.Millisecond
	// shortWait takes its place while quick handlers are about to finish records, on which the partition's further records may depend.
	shortWait = 20 * time.Millisecond
	// settleTime is how long a fetch is held back for quick handlers, so that it can carry their acknowledgements.
	settleTime = 2 * time.Millisecond

	// wholeBatchLookahead is the lookahead from which a fetch takes whole batches, which spares reading one many times over.
	wholeBatchLookahead = 1000
	// leastRetries is how many records may wait for a retry without taking the place of new ones, unless Concurrency is more.
	leastRetries = 16
	// maxRenewalInterval bounds how long a lock can be lost before a renewal finds that out.
	maxRenewalInterval = 5 * time.Second
)

// demand is how many records a member has, and wants.
type demand struct {
	working   int // So many acquisitions are in the engine.
	allBusy   bool
	lookahead int
	target    int // So many records are wanted in hand.
	free      int // So many of those are not in hand.
	room      int // So many more may be asked for, beside those that have been.
	leaders   int // So many sessions have partitions to fetch from.
	flowing   int // So many of those had records at their last fetch.
}

func (r *runner) demand() demand {
	var d demand
	var waiting, asked int
	inHand := r.orphans
	for _, s := range r.sessions {
		for _, a := range s.held {
			if a.work != nil {
				d.working++
			}
			inHand += a.load.Total()
			waiting += a.load.Waiting
		}
		if s.request != nil {
			asked += s.request.maxRecords
		}
		if len(s.wanted) > 0 {
			d.leaders++
		}
		if len(s.wanted) > 0 && s.flowing {
			d.flowing++
		}
	}
	retries := max(r.cfg.Concurrency, leastRetries)
	inHand -= min(waiting, retries)
	d.allBusy = inHand >= r.cfg.Concurrency
	if waiting < retries { // In an outage, records that were taken ahead would only wait too.
		d.lookahead = r.lookahead.records(r.cfg.Concurrency, d.allBusy, r.now)
	}
	d.target = r.cfg.Concurrency + d.lookahead
	d.free = d.target - inHand
	d.room = d.free - asked
	if r.cfg.Count > 0 {
		d.free = min(d.free, r.cfg.Count-r.taken)
		d.room = d.free - asked
	}
	if r.bytes.Load() >= bufferBytes {
		d.room = 0
	}
	return d
}

// plan gives each session that is free its next request, and forgets those that are of no more use.
func (r *runner) plan(d demand) {
	slices.SortStableFunc(r.sessions, func(a, b *session) int { return a.fetchedAt.Compare(b.fetchedAt) })
	r.sessions = slices.DeleteFunc(r.sessions, func(s *session) bool {
		if s.request != nil {
			return false
		}
		unused := len(s.held) == 0 && (r.stopped || len(s.wanted) == 0)
		switch {
		case unused && s.conn == nil:
			return true
		case unused:
			r.send(s, &request{kind: closeSession})
		case r.due(s.notBefore):
			r.planSession(s, &d)
		}
		return false
	})
}

func (r *runner) planSession(s *session, d *demand) {
	var renewing, revoked, unstarted bool
	var youngest time.Time // It is when the newest acquisition that is in the engine came.
	for _, a := range s.held {
		renewing = r.due(a.lockedAt.Add(s.renewalInterval())) || renewing
		revoked = revoked || a.unsent && a.partition.session != s
		unstarted = unstarted || a.load.Unstarted > 0
		if a.work != nil {
			youngest = a.acquiredAt
		}
	}
	quick := d.lookahead > 0
	if quick && !r.due(youngest.Add(settleTime)) && !renewing {
		return
	}
	// A fetch cannot carry renewals, and would fetch from a revoked partition that it acknowledges.
	var acks map[partitionID][]acknowledgement
	if renewing {
		acks = s.takeAcknowledgements(true, r.now)
	}
	if revoked && len(acks) == 0 {
		acks = s.takeAcknowledgements(false, r.now)
	}
	if len(acks) > 0 {
		r.send(s, &request{kind: acknowledge, acks: acks})
		return
	}
	var fetch *request
	if !r.stopped && len(s.wanted) > 0 && d.room > 0 && (!unstarted || !d.allBusy) {
		fetch = r.planFetch(s, d)
	}
	acks = s.takeAcknowledgements(false, r.now)
	switch {
	case fetch != nil:
		if quick && r.now.Sub(youngest) < 2*lookaheadTime {
			fetch.wait = min(fetch.wait, shortWait)
		}
		fetch.acks = acks
		d.room -= fetch.maxRecords
		r.send(s, fetch)
	case len(acks) > 0:
		r.send(s, &request{kind: acknowledge, acks: acks})
	case !r.stopped:
		r.planWithoutRoom(s)
	}
}

// planWithoutRoom sends the fetches that cannot wait for a long job to end.
func (r *runner) planWithoutRoom(s *session) {
	var unstarted []*partition
	var troubled bool
	for _, p := range s.wanted {
		troubled = troubled || p.trouble != nil
		if p.losesJobs() {
			unstarted = append(unstarted, p)
		}
	}
	switch {
	case len(unstarted) > 0:
		// Kafka fixes the start only for a fetch that asks for a record. There is none yet, as the start is the end.
		r.send(s, &request{kind: fetchRecords, partitions: unstarted, maxRecords: 1})
	case troubled: // A fetch for no records shows whether the leader is back.
		r.send(s, &request{kind: fetchRecords, partitions: s.wanted})
	}
}

// planFetch returns nil if it is not the session's turn.
func (r *runner) planFetch(s *session, d *demand) *request {
	fetch := &request{kind: fetchRecords, partitions: s.wanted, maxRecords: d.room, wait: min(longWait, s.lockTime/6)}
	fetch.wholeBatches = d.lookahead >= wholeBatchLookahead && r.cfg.Count == 0
	if d.leaders == 1 {
		return fetch
	}
	othersFlowing := d.flowing
	if s.flowing {
		othersFlowing--
	}
	switch plenty := d.lookahead >= d.leaders; {
	case plenty: // A fetch can wait at every leader, with one record's room for each that has had none.
		fetch.maxRecords = min(d.room, (d.target-(d.leaders-d.flowing))/max(d.flowing, 1))
	case othersFlowing > 0 && !s.flowing && !r.due(s.fetchedAt.Add(turnWait)):
		return nil
	case othersFlowing > 0:
		fetch.maxRecords, fetch.wait = min(d.room, (d.target+d.flowing-1)/d.flowing), 0
	case s.flowing || d.free < d.leaders:
		fetch.wait = min(fetch.wait, turnWait)
	}
	if !s.flowing {
		fetch.maxRecords = 1
	}
	return fetch
}
