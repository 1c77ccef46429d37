package share

import (
	"time"

	"github.com/ottla/ottla/consumer/internal/handlers"
)

const (
	// lookaheadTime is how much work a member takes beyond what it can start. Handlers that take longer get none.
	lookaheadTime = 200 * time.Millisecond
	maxLookahead  = 10_000
	// leastEvidence is how many records must have been handled before any is taken ahead.
	leastEvidence = 16
	// meanRecords is about how many of the latest records the mean time is taken over.
	meanRecords = 1024
	// misjudgedTime is how long a member takes nothing ahead after it has had to give records back.
	misjudgedTime = time.Minute
)

// lookahead decides how many records to take beyond those that can start at once. Quick
// handlers need that to be cheap, and with slow ones it would keep jobs from idle workers.
type lookahead struct {
	recent     handlers.Handled
	evidence   int // It counts the records ever handled, up to what any lookahead needs.
	handledAt  time.Time
	gaveBackAt time.Time
}

func (l *lookahead) add(handled handlers.Handled, now time.Time) {
	if handled.Records == 0 {
		return
	}
	l.handledAt = now
	l.evidence = min(l.evidence+handled.Records, leastEvidence+maxLookahead)
	l.recent.Records += handled.Records
	l.recent.Took += handled.Took
	for l.recent.Records > meanRecords {
		l.recent.Records /= 2
		l.recent.Took /= 2
	}
}

// records returns the lookahead of so many workers. It never exceeds the records that have been
// seen to be quick. Workers that are all busy, and have finished nothing lately, get none.
func (l *lookahead) records(workers int, allBusy bool, now time.Time) int {
	stalled := allBusy && now.Sub(l.handledAt) > lookaheadTime
	if l.evidence <= leastEvidence || stalled || now.Sub(l.gaveBackAt) < misjudgedTime {
		return 0
	}
	mean := max(l.recent.Took/time.Duration(l.recent.Records), 1)
	return int(min(int64(lookaheadTime/mean)*int64(workers), int64(l.evidence-leastEvidence)))
}
