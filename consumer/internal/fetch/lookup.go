package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/protocol"
)

// unknownEpochTries is how often a leader that has not heard of our epoch is
// asked again, in case it is the metadata that is behind.
const unknownEpochTries = 3

// startLookup sends a node the most urgent of the requests that are not fetches.
func (pl *planner) startLookup(n *node) {
	switch {
	case n.lookingUp:
	case len(n.list) > 0:
		pl.startListing(n)
	case len(n.validate) > 0:
		pl.startValidation(n)
	case len(n.probe) > 0:
		pl.startProbe(n)
	}
}

// lookup sends a request, and calls apply under the mutex.
func (f *Fetcher) lookup(n *node, partitions []*Partition, req kmsg.Request, apply func(*request, kmsg.Response, error)) {
	n.lookingUp = true
	r, pool := newRequest(n, partitions), f.lookups
	if n.started == 0 {
		pool = f.fetches // Nothing has parked there yet, and most consumers never need another connection.
	}
	f.wg.Go(func() {
		resp, err := pool.Do(f.ctx, r.node, req, conn.Options{})
		f.mu.Lock()
		defer f.mu.Unlock()
		n.lookingUp = false
		apply(r, resp, err)
		core.Signal(f.replan)
	})
}

// unanswered deals with the partitions for which a request brought nothing.
func (f *Fetcher) unanswered(r *request, err error) {
	r.eachUnanswered(func(p *Partition) { f.unreachable(p, cmp.Or(err, errUnanswered)) })
}

func sortByTopic(partitions []*Partition) {
	slices.SortFunc(partitions, func(a, b *Partition) int { return cmp.Compare(a.Topic, b.Topic) })
}

func (f *Fetcher) listOffsets(partitions []*Partition) *kmsg.ListOffsetsRequest {
	sortByTopic(partitions)
	req := kmsg.NewPtrListOffsetsRequest()
	req.ReplicaID, req.IsolationLevel = -1, f.isolation()
	for i, p := range partitions {
		if i == 0 || partitions[i-1].Topic != p.Topic {
			topic := kmsg.NewListOffsetsRequestTopic()
			topic.Topic = p.Topic
			req.Topics = append(req.Topics, topic)
		}
		entry := kmsg.NewListOffsetsRequestTopicPartition()
		entry.Partition = p.Partition
		entry.CurrentLeaderEpoch = p.leaderEpoch
		entry.Timestamp = Latest
		if p.phase == findingTime {
			entry.Timestamp = p.millis
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, entry)
	}
	return req
}

func (r *request) eachListed(resp kmsg.Response, do func(p *Partition, code protocol.Error, offset int64)) {
	listed, ok := resp.(*kmsg.ListOffsetsResponse)
	if !ok {
		return
	}
	for _, topic := range listed.Topics {
		for _, entry := range topic.Partitions {
			if p := r.answer(topic.Topic, entry.Partition); p != nil {
				do(p, protocol.Error(entry.ErrorCode), entry.Offset)
			}
		}
	}
}

// startListing turns times into offsets.
func (f *Fetcher) startListing(n *node) {
	f.lookup(n, n.list, f.listOffsets(n.list), func(r *request, resp kmsg.Response, err error) {
		r.eachListed(resp, func(p *Partition, code protocol.Error, offset int64) {
			if code == 0 && offset < 0 && (p.phase == findingEnd || p.millis < 0) {
				code = protocol.ErrOffsetNotAvailable // every log has a start and an end
			}
			if code != 0 {
				f.refused(p, r.node, code)
				return
			}
			if p.jump == nil {
				p.retry = retryState{}
			}
			p.listed(offset)
			f.offer(p)
		})
		f.unanswered(r, err)
	})
}

// startProbe finds the end of partitions that are not being fetched, so that
// their lag stays true. A failure only leaves it stale until the next probe.
func (f *Fetcher) startProbe(n *node) {
	now := time.Now()
	for _, p := range n.probe {
		p.endAt = now
	}
	f.lookup(n, n.probe, f.listOffsets(n.probe), func(r *request, resp kmsg.Response, _ error) {
		r.eachListed(resp, func(p *Partition, code protocol.Error, offset int64) {
			if code == 0 && offset >= 0 {
				p.end = offset
				if p.paused {
					p.retry = retryState{} // no fetch will come to clear it
				}
			}
		})
	})
}

// startValidation asks a new leader where the epoch of our last record ends in its log.
func (f *Fetcher) startValidation(n *node) {
	sortByTopic(n.validate)
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID = -1
	for i, p := range n.validate {
		if i == 0 || n.validate[i-1].Topic != p.Topic {
			topic := kmsg.NewOffsetForLeaderEpochRequestTopic()
			topic.Topic = p.Topic
			req.Topics = append(req.Topics, topic)
		}
		entry := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
		entry.Partition = p.Partition
		entry.CurrentLeaderEpoch = p.leaderEpoch
		entry.LeaderEpoch = p.next.Epoch
		p.finished.asked = p.finished.unchecked(p.leaderEpoch)
		if p.finished.asked {
			entry.LeaderEpoch = p.finished.Epoch
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, entry)
	}
	f.lookup(n, n.validate, req, f.applyValidation)
}

func (f *Fetcher) applyValidation(r *request, resp kmsg.Response, err error) {
	if errors.Is(err, protocol.ErrUnsupportedVersion) {
		// Such a broker cannot tell, and only a position out of range will show.
		r.eachUnanswered(func(p *Partition) {
			if !p.finished.Empty() {
				f.dropFinished(p)
			}
			p.validated = p.leaderEpoch
		})
		return
	}
	if ends, ok := resp.(*kmsg.OffsetForLeaderEpochResponse); ok {
		for _, topic := range ends.Topics {
			for _, entry := range topic.Partitions {
				switch p := r.answer(topic.Topic, entry.Partition); {
				case p == nil:
				case p.finished.asked:
					f.checkFinished(p, protocol.Error(entry.ErrorCode), records.Position{Offset: entry.EndOffset, Epoch: entry.LeaderEpoch})
				case entry.ErrorCode != 0:
					f.refused(p, r.node, protocol.Error(entry.ErrorCode))
				default:
					f.epochEnds(p, records.Position{Offset: entry.EndOffset, Epoch: entry.LeaderEpoch})
				}
			}
		}
	}
	r.eachUnanswered(func(p *Partition) {
		if p.finished.asked && p.retry.failures >= finishedTries {
			f.dropFinished(p)
		}
	})
	f.unanswered(r, err)
}

// epochEnds takes the point up to which the leader's log agrees with what we have read.
func (f *Fetcher) epochEnds(p *Partition, end records.Position) {
	switch {
	case end.Offset < 0 && p.retry.failures < unknownEpochTries:
		f.client.RequestRefresh()
		f.retryLater(p, fmt.Errorf("the leader does not know epoch %d: %w", p.next.Epoch, protocol.ErrUnknownLeaderEpoch))
	case end.Offset < 0 || end.Offset >= p.next.Offset:
		p.validated, p.retry = p.leaderEpoch, retryState{}
	case len(p.segments) > 0:
		f.discard(p) // the reader may not have reached the cut, so its own position is checked next
	case f.cfg.Strict:
		p.err = fmt.Errorf("%w at offset %d", ErrTruncated, end.Offset)
	default:
		p.jump = &Jump{From: p.next.Offset, Cause: ErrTruncated}
		p.arrive(end)
		p.validated, p.retry = p.leaderEpoch, retryState{}
	}
	f.offer(p)
}
