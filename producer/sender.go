package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// A connection has five requests in flight, and later records gather into larger batches
	// meanwhile. When requests are full that gains nothing, and a distant broker needs more of them.
	maxRequests     = 5
	maxFullRequests = 20
	// Over a shorter round trip, five batches in flight carry all that a client can make.
	nearbyRoundTrip = 5 * time.Millisecond

	// After this long without an acknowledgement a broker may have forgotten the producer.
	confirmationLife = 30 * time.Second
	// A write of this size may outlast the request timeout, as long as it makes progress.
	largeWrite = 16 << 10
	// A write gets this long even if its records have less time left.
	shortestWrite = 100 * time.Millisecond

	firstZstdVersion = 7
)

// sender writes the batches of the partitions that one node leads.
type sender struct {
	p     *Producer
	ctx   context.Context
	stop  context.CancelFunc
	alarm alarm

	// The producer's lock guards these.
	node         metadata.Node
	queued       map[*partition]struct{} // These partitions have batches.
	account      nodeAccount
	pace         pace
	nearby       bool // The node has answered within nearbyRoundTrip.
	inFlight     int  // This counts requests.
	mostInFlight int
	spare        []*request
	lastErr      error // This is why there is no connection.
	probing      bool  // This has it connect, even with nothing queued.

	// The sender's goroutine alone uses these.
	conn       *conn.Conn
	connNode   metadata.Node
	encoder    requestEncoder
	candidates []candidate
	scratch    []byte
}

func newSender(p *Producer, node metadata.Node) *sender {
	s := &sender{p: p, node: node, alarm: newAlarm(), queued: map[*partition]struct{}{}, mostInFlight: maxRequests}
	s.pace = newPace(p.cfg.DeliveryTimeout)
	s.ctx, s.stop = context.WithCancel(p.ctx)
	return s
}

// probe has a sender that could not connect try again. Records that avoid its
// node give it no other reason to, and would avoid the node for ever.
func (s *sender) probe() {
	if s.lastErr != nil && len(s.queued) == 0 {
		s.probing = true
		s.alarm.ringBy(0)
	}
}

// silence explains a wait when nothing has failed.
func (s *sender) silence() error {
	if s.pace.isSaturated() {
		return fmt.Errorf("no answer yet from node %d at %s, which has been taking %.0f bytes of records a second", s.node.ID, s.node.Addr(), s.pace.rate())
	}
	return fmt.Errorf("no answer yet from node %d at %s", s.node.ID, s.node.Addr())
}

// isBehind reports whether the node has more of a backlog than its pace allows.
func (s *sender) isBehind() bool { return s.account.bytes > s.pace.backlogLimit }

// firstLook is when the sender must see a partition's only batch. That is at once if
// there may be no connection, so that dialling overlaps lingering.
func (s *sender) firstLook(b *batch) time.Duration {
	if b.part.lastAck == 0 {
		return 0
	}
	return s.readyAt(b)
}

func (s *sender) readyAt(b *batch) time.Duration {
	if b.state != batchOpen || b.isAwaited() || b.group != s.p.flushes.current || len(b.buf) >= b.part.topic.batchSize {
		return b.part.retryAt
	}
	return max(b.created+s.p.cfg.Linger, b.part.retryAt)
}

func (s *sender) run() {
	p := s.p
	for failures := 0; s.ctx.Err() == nil; {
		p.mu.Lock()
		node, hasWork := s.node, len(s.queued) > 0 || s.probing
		s.alarm.at, s.probing = never, false
		needsIdentity := p.sequencer.needsIdentity()
		p.mu.Unlock()
		if !hasWork {
			s.alarm.await(s.ctx)
			continue
		}
		if err := s.prepare(node, needsIdentity); err != nil {
			s.cannotSend(err)
			_ = core.Sleep(s.ctx, core.RetryDelay(failures)) // The loop sees if it was cut short.
			failures++
			continue
		}
		failures = 0
		if r, wait := s.nextRequest(); r != nil {
			s.write(r)
		} else if wait > 0 {
			s.alarm.sleep(s.ctx, wait, nil)
		}
	}
	if s.conn != nil {
		s.conn.Close()
	}
}

// prepare returns nil once a request can be written.
func (s *sender) prepare(node metadata.Node, needsIdentity bool) error {
	if s.conn != nil && (s.conn.Err() != nil || node != s.connNode) {
		s.conn.Close() // Its requests end before any leaves on the next connection.
		s.conn = nil
		if s.p.cfg.Acks == AcksNone {
			s.p.client.RequestRefresh() // Hanging up is the only way that a broker can refuse.
		}
	}
	if s.conn == nil {
		if err := s.connect(node); err != nil {
			return err
		}
	}
	if needsIdentity {
		if err := s.p.sequencer.fetchIdentity(s.ctx, s.conn); err != nil {
			return err
		}
	}
	return s.conn.AwaitThrottle(s.ctx)
}

func (s *sender) connect(node metadata.Node) error {
	p := s.p
	c, err := p.pool.Conn(s.ctx, node)
	if err != nil {
		return err
	}
	version, err := c.Version(kmsg.Produce)
	if err != nil {
		return err
	}
	if p.cfg.Compression == compress.Zstd && version < firstZstdVersion {
		return fmt.Errorf("%s: zstd needs Kafka 2.1 or later: %w", c.Addr(), protocol.ErrUnsupportedCompressionType)
	}
	// The broker should give up on its replicas, and say so, before this side gives up on the broker.
	timeout := min(p.client.RequestTimeout()*9/10, 24*time.Hour)
	s.encoder.template = kmsg.ProduceRequest{Version: version, Acks: p.cfg.Acks.wire(), TimeoutMillis: int32(timeout.Milliseconds())}
	if err := p.sequencer.configure(&s.encoder); err != nil {
		return err
	}
	s.encoder.newest = s.encoder.template.Version
	s.conn, s.connNode = c, node
	return nil
}

func (s *sender) cannotSend(err error) {
	p := s.p
	if s.ctx.Err() != nil || p.client.Context().Err() != nil {
		return
	}
	// One node's address can lead to another cluster for a moment. If the whole cluster has changed, the refresh says so.
	final := !core.Retriable(err) && (conn.IsFatal(err) || !errors.Is(err, metadata.ErrClusterChanged))
	p.client.RequestRefresh()
	p.mu.Lock()
	defer p.mu.Unlock()
	s.lastErr, p.lastErr = err, err
	for part := range s.queued {
		part.updateFailing()
		if final {
			part.failOlder(never, err)
		}
	}
}

// nextRequest returns a request if any batch is ready, or else how long to wait.
func (s *sender) nextRequest() (*request, time.Duration) {
	p := s.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.lastErr != nil {
		s.lastErr = nil
		for part := range s.queued {
			part.updateFailing()
		}
	}
	now := p.clock.now()
	s.alarm.at = s.nextReady(now)
	if s.alarm.at > now {
		return nil, s.alarm.at - now
	}
	if !p.sequencer.mayWrite(s) {
		s.alarm.at = never
		return nil, time.Hour
	}
	defer func() { clear(s.candidates) }()
	chosen := s.chooseBatches(now)
	if failed := s.failLate(chosen, now); failed {
		return nil, 0
	}
	r := s.takeRequest()
	for _, c := range chosen {
		if numbered := p.sequencer.send(c.batch); numbered {
			r.add(c.batch)
		}
	}
	if len(r.batches) == 0 { // Something has changed, such as the need for a new identity.
		s.putRequest(r)
		return nil, 0
	}
	r.sentAt = now
	s.pace.sent(r.size, now)
	return r, 0
}

// failLate fails the batches that could not be answered in time, and reports whether there were any.
// Sent, they would take the link from those that can, and end as records that may have been written.
func (s *sender) failLate(chosen []candidate, now time.Duration) (failed bool) {
	timeout := s.p.cfg.DeliveryTimeout
	size, oldest := 0, now
	for _, c := range chosen {
		size += c.size
		oldest = min(oldest, c.batch.created)
	}
	if now-oldest < timeout/2 {
		return false
	}
	needed := s.pace.timeToAnswer(size)
	for _, c := range chosen {
		if left, part := c.batch.created+timeout-now, c.batch.part; left < needed {
			err := fmt.Errorf("%w: %v of %v were left, too little for an answer", ErrDeliveryTimeout, max(left, 0).Round(time.Millisecond), timeout)
			part.fail(c.batch, core.WithCause(err, part.whyWaiting()))
			part.answerSettled()
			failed = true
		}
	}
	return failed
}

func (s *sender) nextReady(now time.Duration) time.Duration {
	next := never
	if s.inFlight >= s.mostInFlight || s.inFlight > 1 && s.pace.isLinkFull(s.p.client.RequestTimeout()) {
		return next
	}
	for part := range s.queued {
		if b := part.sendable(); b != nil {
			next = min(next, s.readyAt(b))
		}
		if next <= now {
			break
		}
	}
	return next
}

// candidate is a batch that could go in the next request.
type candidate struct {
	batch *batch
	size  int
	rank  time.Duration // The lowest goes first.
}

// chooseBatches returns those that go in the next request. Batches that are still lingering
// come along, since the request is going anyway. If not all fit, the oldest go, so that
// none expires while the link carries younger ones. A Send has a head start on those.
func (s *sender) chooseBatches(now time.Duration) []candidate {
	s.candidates = s.candidates[:0]
	total := 0
	for part := range s.queued {
		if now-part.lastAck > confirmationLife {
			part.unconfirm()
		}
		if part.retryAt > now {
			continue
		}
		b := part.nextToSend()
		if b == nil {
			continue
		}
		c := candidate{batch: b, size: b.size() + batchFraming(b.topic), rank: b.created}
		if b.waiters > 0 {
			c.rank -= s.p.cfg.DeliveryTimeout / 8
		}
		s.candidates = append(s.candidates, c)
		total += c.size
	}
	s.mostInFlight = maxRequests
	room := min(s.p.requestRoom, s.pace.requestLimit(s.p.client.RequestTimeout()))
	if room == s.p.requestRoom && total > room/2 {
		s.mostInFlight = maxFullRequests
	}
	if len(s.candidates) < 2 || total <= room {
		return s.candidates
	}
	slices.SortFunc(s.candidates, func(a, b candidate) int { return cmp.Compare(a.rank, b.rank) })
	fit := 1
	room -= s.candidates[0].size
	for ; s.candidates[fit].size <= room; fit++ {
		room -= s.candidates[fit].size
	}
	return s.candidates[:fit]
}

func (s *sender) takeRequest() *request {
	if len(s.spare) == 0 {
		s.spare = append(s.spare, newRequest(s))
	}
	last := len(s.spare) - 1
	r := s.spare[last]
	s.spare = s.spare[:last]
	s.inFlight++
	r.reset(s.conn.Addr())
	return r
}

func (s *sender) putRequest(r *request) {
	s.inFlight--
	s.spare = append(s.spare, r)
}

func (s *sender) write(r *request) {
	p := s.p
	slices.SortFunc(r.batches, func(a, b sentBatch) int { return a.compare(b.part.topic.name, b.part.number) })
	oldest := never
	for _, sent := range r.batches {
		s.scratch = p.compressor.compress(sent.batch, s.scratch)
		sent.batch.seal(sent.number, s.encoder.attributes)
		oldest = min(oldest, sent.batch.created)
	}
	// A write that is stuck holds its batches, and must not do so past their deadline.
	ctx := s.ctx
	if left := oldest + p.cfg.DeliveryTimeout - p.clock.now(); left < p.client.RequestTimeout() || r.size > largeWrite {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(left, shortestWrite))
		defer cancel()
	}
	version := s.encoder.chooseVersion(r.batches)
	var response kmsg.Response
	if p.cfg.Acks != AcksNone {
		r.response = kmsg.ProduceResponse{Version: version}
		response = &r.response
	}
	if err := s.conn.Send(ctx, s.encoder.encode(s.conn.AppendHeader, r.batches), response, r.onResponse); err != nil {
		r.onResponse(err)
	}
	s.encoder.forget()
	r.written()
}
