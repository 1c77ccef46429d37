package fetch

import (
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/protocol"
)

// finishedTries is how often a leader may fail to answer about finished ranges
// before they are dropped. With the delays between tries it covers a change of leader.
const finishedTries = 6

// finishedRanges is the records above a partition's position that are to be
// skipped. The log may have been cut and refilled under them, so nothing is
// fetched from a leader until it has confirmed them. In any doubt they are
// dropped, which can only repeat records.
type finishedRanges struct {
	records.Finished
	validated int32 // the leader epoch under which they are known to hold
	asked     bool  // the last OffsetForLeaderEpoch was about them, and not about the position
}

func (r *finishedRanges) unchecked(leaderEpoch int32) bool {
	return !r.Empty() && r.validated != leaderEpoch
}

// leap returns where to fetch in place of next. Inside a range that is its last
// offset and not its end, so that a batch still comes to carry the position past it.
func (r *finishedRanges) leap(next records.Position, limit int64) records.Position {
	rest := r.From(next.Offset + 1)
	if rest.Empty() || rest.Ranges[0].From > next.Offset || next.Offset >= limit {
		return next
	}
	return records.Position{Offset: min(rest.Ranges[0].To, limit) - 1, Epoch: records.NoEpoch}
}

// checkFinished takes a leader's answer about where the epoch of the finished ranges ends.
func (f *Fetcher) checkFinished(p *Partition, code protocol.Error, end records.Position) {
	switch {
	case p.finished.Empty(): // the reader has passed them meanwhile
	case code != 0 && core.Retriable(code) && p.retry.failures < finishedTries:
		f.client.RequestRefresh()
		f.retryLater(p, code)
	case code == 0 && end.Epoch == p.finished.Epoch && end.Offset >= p.finished.End():
		p.finished.validated, p.retry = p.leaderEpoch, retryState{}
	default:
		f.dropFinished(p)
	}
}

func (f *Fetcher) dropFinished(p *Partition) {
	p.finished = finishedRanges{}
	f.discard(p) // a fetch may have leapt over them
}
