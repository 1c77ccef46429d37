package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// replicaLease is how long a follower is read before the leader is asked again.
	replicaLease = 5 * time.Minute
	// largestBatch is more than any reply can carry.
	largestBatch = 1 << 30
	// worthInterrupting is the wait for a parked fetch above which a new connection is quicker.
	worthInterrupting = 50 * time.Millisecond
)

var errUnanswered = errors.New("the broker's reply left the partition out")

// asked is a partition as it stood when a request left.
type asked struct {
	*Partition
	stamp    uint64
	answered bool
}

// request is what one request asked, by partition. Its reply is checked against it.
type request struct {
	node       metadata.Node
	partitions []asked
	places     map[metadata.TopicPartition]int // in partitions

	// Of a fetch only.
	session     *session
	parksUntil  time.Time // zero if the broker has records for it
	interrupt   context.CancelFunc
	interrupted bool
}

func newRequest(n *node, partitions []*Partition) *request {
	r := &request{node: n.Node, partitions: make([]asked, 0, len(partitions)), places: make(map[metadata.TopicPartition]int, len(partitions))}
	for _, p := range partitions {
		r.add(p, p.stamp)
	}
	return r
}

func (r *request) add(p *Partition, stamp uint64) {
	r.places[p.TopicPartition] = len(r.partitions)
	r.partitions = append(r.partitions, asked{Partition: p, stamp: stamp})
}

// asks reports whether the request, which may be nil, is about a partition as it stands now.
func (r *request) asks(p *Partition) bool {
	if r == nil {
		return false
	}
	place, ok := r.places[p.TopicPartition]
	return ok && r.partitions[place].Partition == p && r.partitions[place].stamp == p.stamp
}

// answer returns the partition that an entry of the reply is about, or nil if
// that was not asked for or has since moved on.
func (r *request) answer(topic string, partition int32) *Partition {
	place, ok := r.places[metadata.TopicPartition{Topic: topic, Partition: partition}]
	if !ok {
		return nil
	}
	a := &r.partitions[place]
	if a.answered || a.stamp != a.Partition.stamp {
		return nil
	}
	a.answered = true
	return a.Partition
}

// eachUnanswered calls do for the partitions that are still waiting for an answer.
func (r *request) eachUnanswered(do func(*Partition)) {
	for _, a := range r.partitions {
		if !a.answered && a.stamp == a.Partition.stamp {
			do(a.Partition)
		}
	}
}

// interruptIfParked is for a partition that has just been assigned, and would wait
// for the fetch to end. It costs the connection, so lesser causes do not use it.
func (r *request) interruptIfParked(now time.Time) {
	if r.parksUntil.Sub(now) > worthInterrupting {
		r.interrupted = true
		r.interrupt()
	}
}

func (f *Fetcher) isolation() int8 {
	if f.cfg.ReadCommitted {
		return 1
	}
	return 0
}

// sortByTurn puts first the partitions that have waited longest, as a broker fills its reply in order.
func sortByTurn(partitions []*Partition) {
	slices.SortFunc(partitions, func(a, b *Partition) int {
		if a.served != b.served {
			return cmp.Compare(a.served, b.served)
		}
		return core.ComparePartitions(a.TopicPartition, b.TopicPartition)
	})
	// Those never served begin anywhere, so that short-lived consumers do not all favour the same ones.
	fresh := partitions[:sort.Search(len(partitions), func(i int) bool { return partitions[i].served > 0 })]
	if len(fresh) > 1 {
		first := rand.IntN(len(fresh))
		copy(fresh, slices.Concat(fresh[first:], fresh[:first]))
	}
}

// startFetch sends the next request of a node's session.
func (f *Fetcher) startFetch(n *node, size int, wait time.Duration) {
	sortByTurn(n.fetch)
	partitions, behind := n.fetch, n.behind
	if n.wantsSecondFetch() {
		partitions, behind = withHalfOfTheBacklog(n.fetch, n.behind-n.restingBehind)
	}
	req := f.newFetch(&n.session, partitions, size, behind)
	req.MaxWaitMillis = int32(wait.Milliseconds())
	r := newRequest(n, partitions)
	r.session = &n.session
	if behind == 0 {
		r.parksUntil = time.Now().Add(wait)
	}
	f.clock++
	n.request, n.started = r, f.clock
	f.send(n, r, req, func(resp *kmsg.FetchResponse, err error) {
		if err == nil {
			f.applyFetch(n, r, resp, req.SessionEpoch > 0)
		} else {
			n.session.reset()
			f.wakeAll(n)
		}
		if err != nil && !r.interrupted {
			f.unanswered(r, err)
		}
		n.request = nil
	})
}

// newFetch returns a request that does not park, in which the partitions that are behind share size.
func (f *Fetcher) newFetch(s *session, partitions []*Partition, size, behind int) *kmsg.FetchRequest {
	wants, each := f.wants[:0], f.cfg.PartitionBytes
	if each == 0 {
		// A power of two, so that it seldom changes and has to be told again. Rounded down, it would leave the fetch half empty.
		each = max(1<<bits.Len(uint(size/max(behind, 1))), usualBatch)
	}
	for _, p := range partitions {
		wants = append(wants, want{p.TopicPartition, p.topicID, p.next.Offset, p.leaderEpoch, int32(max(each, p.batchSize))})
		p.awaitsFirstFetch = false
	}
	req := kmsg.NewPtrFetchRequest()
	req.MinBytes = int32(min(f.cfg.MinBytes, size))
	req.MaxBytes = int32(size)
	req.IsolationLevel, req.Rack = f.isolation(), f.cfg.Rack
	s.fill(req, wants)
	f.wants = wants
	return req
}

// send sets room aside for a fetch until its reply, and calls apply under the mutex.
func (f *Fetcher) send(n *node, r *request, req *kmsg.FetchRequest, apply func(*kmsg.FetchResponse, error)) {
	var transfer transfer
	options := conn.Options{Wait: time.Duration(req.MaxWaitMillis) * time.Millisecond, OnReply: transfer.note}
	if _, unnamed := r.session.names[metadata.TopicID{}]; unnamed {
		options.MaxVersion = lastVersionWithNames
	}
	ctx, cancel := context.WithCancel(f.ctx)
	r.interrupt = cancel
	f.awaited += int(req.MaxBytes)
	sent := time.Now()
	f.wg.Go(func() {
		defer cancel()
		answer, err := f.fetches.Do(ctx, r.node, req, options)
		took := time.Since(sent)
		resp, _ := answer.(*kmsg.FetchResponse)
		f.mu.Lock()
		defer f.mu.Unlock()
		defer core.Signal(f.replan)
		f.awaited -= int(req.MaxBytes)
		if err == nil {
			n.capacity.learn(transfer)
			n.learnDistance(took, transfer, r.parksUntil.IsZero())
			n.quietUntil = time.Now().Add(time.Duration(resp.ThrottleMillis) * time.Millisecond)
		}
		apply(resp, err)
	})
}

func (f *Fetcher) applyFetch(n *node, r *request, resp *kmsg.FetchResponse, incremental bool) {
	if code := protocol.Error(resp.ErrorCode); code != 0 {
		f.wakeAll(n)
		n.session.reset()
		if code == protocol.ErrFetchSessionIDNotFound {
			n.session = session{}
		}
		// A broker may forget a session at any time, and a full fetch is all it takes.
		if !incremental || code.StaleMetadata() {
			r.eachUnanswered(func(p *Partition) { f.refused(p, r.node, code) })
		}
		return
	}
	if resp.ThrottleMillis > 0 && len(resp.Topics) == 0 && !incremental {
		n.session.reset() // a throttled full fetch is not answered, and opens no session
		return
	}
	f.applyPartitions(n, r, resp, incremental)
	n.session.accept(resp.SessionID)
	n.answeredAt = time.Now()
	if n.session.startsAnew() {
		return
	}
	for _, a := range r.partitions {
		f.restIfIdle(n, a)
	}
}

func (f *Fetcher) applyPartitions(n *node, r *request, resp *kmsg.FetchResponse, incremental bool) {
	now := time.Now()
	memory := &reply{}
	var hints []metadata.LeaderHint
	for i := range resp.Topics {
		topic := &resp.Topics[i]
		name := cmp.Or(topic.Topic, r.session.names[topic.TopicID])
		for j := range topic.Partitions {
			entry := &topic.Partitions[j]
			memory.bytes += len(entry.RecordBatches)
			if p := n.resting[metadata.TopicPartition{Topic: name, Partition: entry.Partition}]; p != nil {
				f.wake(p)
			}
			p := r.answer(name, entry.Partition)
			switch {
			case p == nil:
				n.session.disordered = n.session.disordered || len(entry.RecordBatches) > 0
			case entry.ErrorCode != 0:
				f.fetchFailed(p, r.node, protocol.Error(entry.ErrorCode))
				if hint := entry.CurrentLeader; hint.LeaderID >= 0 && hint.LeaderEpoch > p.leaderEpoch {
					hints = append(hints, metadata.LeaderHint{TopicPartition: p.TopicPartition, Leader: hint.LeaderID, LeaderEpoch: hint.LeaderEpoch})
				}
			default:
				f.fetched(p, entry, memory, now)
			}
		}
	}
	if len(hints) > 0 {
		f.client.Metadata().Hint(hints, hintedNodes(resp.Brokers))
	}
	r.eachUnanswered(func(p *Partition) {
		if !incremental {
			f.retryLater(p, errUnanswered)
			return
		}
		// In a session, silence means that nothing has changed.
		p.retry = (retryState{})
		if p.end != unknown {
			p.endAt = now
		} else {
			p.endAt = time.Time{} // it was an earlier tenure that heard the end, so look that up
		}
	})
	if memory.segments > 0 {
		f.heldBytes += memory.bytes
		n.patience = 0
	} else {
		n.patience = min(max(2*n.patience, time.Millisecond), f.cfg.MaxWait)
	}
}

// fetched takes a partition's good answer.
func (f *Fetcher) fetched(p *Partition, entry *kmsg.FetchResponseTopicPartition, memory *reply, now time.Time) {
	end := entry.HighWatermark
	if f.cfg.ReadCommitted && entry.LastStableOffset >= 0 {
		end = entry.LastStableOffset
	}
	if end >= 0 {
		p.end, p.endAt = end, now
	}
	if preferred := entry.PreferredReadReplica; preferred >= 0 && preferred != p.source() && len(entry.RecordBatches) == 0 {
		if _, known := f.client.Cluster().Node(preferred); !known {
			f.client.RequestRefresh()
			f.retryLater(p, fmt.Errorf("the leader sends us to node %d, which is not in the metadata", preferred))
			return
		}
		p.replica, p.replicaUntil = preferred, now.Add(replicaLease)
		return
	}
	var aborted []records.Aborted
	if f.cfg.ReadCommitted {
		for _, a := range entry.AbortedTransactions {
			aborted = append(aborted, records.Aborted{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
		}
	}
	s, fragment, err := records.Scan(entry.RecordBatches, p.next, aborted)
	switch {
	case !s.Empty():
		f.clock++
		memory.segments++
		p.segments = append(p.segments, segment{s, memory, now})
		p.next = p.finished.leap(s.End(), p.limit)
		p.validated = p.leaderEpoch
		p.served = f.clock
		p.batchSize = 0
		p.retry = retryState{}
	case len(entry.RecordBatches) == 0:
		p.retry = retryState{}
	case err == nil && fragment > largestBatch:
		err = fmt.Errorf("record batch claims %d bytes, which no fetch can carry: %w", fragment, protocol.ErrCorruptMessage)
	case err == nil:
		// It goes first in the next fetch, where a broker must send it whole.
		p.batchSize = fragment
		delay := backoff.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}.Delay(p.retry.failures)
		p.retry.fail(fmt.Errorf("the broker sent %d bytes and no whole batch for offset %d (the batch claims %d)",
			len(entry.RecordBatches), p.next.Offset, fragment), now, delay)
	}
	p.err = err
	f.offer(p)
}

func (f *Fetcher) fetchFailed(p *Partition, from metadata.Node, code protocol.Error) {
	switch {
	case code == protocol.ErrOffsetOutOfRange && from.ID == p.leader:
		f.outOfRange(p)
	case code == protocol.ErrOffsetOutOfRange:
		// A follower may only be behind. The leader is the judge.
		p.leaveReplica()
		f.retryLater(p, nodeError(from, code))
	default:
		f.refused(p, from, code)
	}
}

func hintedNodes(brokers []kmsg.FetchResponseBroker) []metadata.Node {
	nodes := make([]metadata.Node, len(brokers))
	for i, b := range brokers {
		nodes[i] = metadata.Node{ID: b.NodeID, Host: b.Host, Port: b.Port, Rack: wire.Text(b.Rack)}
	}
	return nodes
}

func (f *Fetcher) outOfRange(p *Partition) {
	switch {
	case len(p.segments) > 0:
		p.drainFirst = true // what was fetched in time is still good
	case f.cfg.Strict:
		p.err = protocol.ErrOffsetOutOfRange
		f.offer(p)
	default:
		// The count survives, so that a broker that refuses its own answer is not asked in a tight loop.
		retry := p.retry
		p.jump = &Jump{From: p.next.Offset, Cause: protocol.ErrOffsetOutOfRange}
		to := f.cfg.ResetTo
		if p.delayed {
			to = Target{ByTime: true, Millis: Earliest} // Each record that is left is work that was put off, however old it is.
		}
		p.aim(to)
		p.retry = retry
		f.retryLater(p, protocol.ErrOffsetOutOfRange)
	}
}

// refused takes an error code that a node gave for a partition.
func (f *Fetcher) refused(p *Partition, from metadata.Node, code protocol.Error) {
	if !core.Retriable(code) {
		p.err = nodeError(from, code)
		f.offer(p)
		return
	}
	if code.StaleMetadata() || code == protocol.ErrUnknownLeaderEpoch { // Either the broker is behind, or our epoch is wrong.
		f.client.RequestRefresh()
	}
	p.leaveReplica()
	f.retryLater(p, nodeError(from, code))
}

// unreachable takes the failure of a whole request.
func (f *Fetcher) unreachable(p *Partition, err error) {
	switch {
	case f.ctx.Err() != nil:
	case conn.IsFatal(err):
		p.err = err
		f.offer(p)
	default:
		f.client.RequestRefresh()
		p.leaveReplica()
		f.retryLater(p, err)
		p.retry.backdate(err)
	}
}

// retryLater gives partitions that fail together one time to try again, so that they stay in one request.
func (f *Fetcher) retryLater(p *Partition, cause error) {
	now := time.Now()
	at := now.Add(retryDelay(p.retry.failures))
	if f.retryAt.After(now) && f.retryFailures == p.retry.failures {
		at = f.retryAt
	}
	f.retryAt, f.retryFailures = at, p.retry.failures
	p.retry.fail(cause, now, at.Sub(now))
}
