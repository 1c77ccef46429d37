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
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// After this long without an acknowledgement a broker may have forgotten the producer.
	confirmationLife = 30 * time.Second
	// A write gets this long even if its records have less time left.
	shortestWrite = 100 * time.Millisecond

	firstZstdVersion = 7
)

func retryDelay(failures int) time.Duration {
	return backoff.Backoff{Min: 25 * time.Millisecond, Max: time.Second}.Delay(failures)
}

// sender writes the batches of the partitions that one node leads.
type sender struct {
	p     *Producer
	ctx   context.Context
	stop  context.CancelFunc
	alarm alarm

	// Under the producer's lock.
	node    metadata.Node
	queued  map[*partition]struct{} // those with batches; a map's random order makes the turns fair
	bytes   int
	idle    []*flight // the free slots of the connection
	lastErr error     // why there is no connection
	probing bool      // connect, even with nothing queued

	// The sender's goroutine alone uses these.
	conn     *conn.Conn
	connNode metadata.Node
	request  request
	scratch  []byte
}

func (p *Producer) senderFor(node metadata.Node) *sender {
	s := p.senders[node.ID]
	if s == nil {
		s = &sender{p: p, node: node, alarm: newAlarm(), queued: map[*partition]struct{}{}}
		s.ctx, s.stop = context.WithCancel(p.ctx)
		for range maxInFlight {
			s.idle = append(s.idle, newFlight(s))
		}
		p.senders[node.ID] = s
		if p.ctx.Err() == nil {
			p.sending.Go(s.run)
		}
	}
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

// firstLook is when the sender must see a partition's only batch: at once if
// there may be no connection, so that dialling overlaps lingering.
func (s *sender) firstLook(b *batch) time.Duration {
	if b.part.lastAck == 0 {
		return 0
	}
	return s.readyAt(b)
}

func (s *sender) readyAt(b *batch) time.Duration {
	if b.closed || b.urgent || b.cohort != s.p.answers.current || len(b.buf) >= b.part.topic.batchSize {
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
		needsIdentity := p.cfg.idempotent() && p.identity.id < 0 && p.txn == nil
		p.mu.Unlock()
		if !hasWork {
			s.alarm.sleep(s.ctx, time.Hour, nil)
			continue
		}
		if err := s.prepare(node, needsIdentity); err != nil {
			s.cannotSend(err)
			_ = core.Sleep(s.ctx, retryDelay(failures)) // the loop sees if it was cut short
			failures++
			continue
		}
		failures = 0
		if f, wait := s.board(); f != nil {
			s.write(f)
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
	if s.conn == nil || s.conn.Err() != nil || node != s.connNode {
		if s.conn != nil {
			s.conn.Close() // its flights land before any leaves on the next
			if s.p.cfg.Acks == AcksNone {
				s.p.client.RequestRefresh() // hanging up is the only way that a broker can refuse
			}
			s.conn = nil
		}
		if err := s.connect(node); err != nil {
			return err
		}
	}
	if needsIdentity {
		if err := s.fetchIdentity(); err != nil {
			return err
		}
	}
	return s.conn.AwaitThrottle(s.ctx)
}

func (s *sender) connect(node metadata.Node) error {
	c, err := s.p.pool.Conn(s.ctx, node)
	if err != nil {
		return err
	}
	version, err := c.Version(kmsg.Produce)
	if err == nil && s.p.cfg.Compression == compress.Zstd && version < firstZstdVersion {
		err = fmt.Errorf("%s: zstd needs Kafka 2.1 or later: %w", c.Addr(), protocol.ErrUnsupportedCompressionType)
	}
	s.request.template.Version, s.request.template.Acks = version, s.p.cfg.Acks.wire()
	if err == nil && s.p.txn != nil {
		err = s.p.txn.shape(&s.request)
	}
	if err != nil {
		return err
	}
	s.conn, s.connNode = c, node
	// The broker should give up on its replicas, and say so, before this side gives up on the broker.
	s.request.template.TimeoutMillis = int32(min(s.p.client.RequestTimeout()*9/10, 24*time.Hour).Milliseconds())
	return nil
}

// fetchIdentity asks this node, since any can answer and this one is known to be needed.
func (s *sender) fetchIdentity() error {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionTimeoutMillis = -1
	reply, err := s.conn.Do(s.ctx, req, conn.Options{})
	if err != nil {
		return err
	}
	resp := reply.(*kmsg.InitProducerIDResponse)
	if err = protocol.ErrorFor(resp.ErrorCode); err == nil && resp.ProducerID < 0 {
		err = protocol.ErrMalformed
	}
	if errors.Is(err, protocol.ErrClusterAuthorizationFailed) {
		err = fmt.Errorf("%w: an idempotent producer needs the permission IDEMPOTENT_WRITE on the cluster or, from Kafka 2.8, WRITE on any topic; "+
			"grant one, or set DisableIdempotence (enable.idempotence=false)", err)
	}
	if err != nil {
		return fmt.Errorf("get a producer id from %s: %w", s.conn.Addr(), err)
	}
	s.p.mu.Lock()
	defer s.p.mu.Unlock()
	if s.p.identity.id < 0 {
		s.p.identity = identity{resp.ProducerID, resp.ProducerEpoch}
	}
	return nil
}

func (s *sender) cannotSend(err error) {
	p := s.p
	if s.ctx.Err() != nil || p.client.Context().Err() != nil {
		return
	}
	var code protocol.Error
	final := conn.IsFatal(err) || errors.As(err, &code) && !code.Retriable()
	p.client.RequestRefresh()
	p.mu.Lock()
	defer p.mu.Unlock()
	s.lastErr, p.lastErr = err, err
	for part := range s.queued {
		if p.reassess(part); final {
			p.failQueued(part, never, err)
		}
	}
}

// board fills a flight if any batch is ready, or says how long to wait. Batches
// that are still lingering come along, since the request is going anyway.
func (s *sender) board() (*flight, time.Duration) {
	p := s.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.lastErr != nil {
		s.lastErr = nil
		for part := range s.queued {
			p.reassess(part)
		}
	}
	now := p.clock.now()
	if s.alarm.at = s.nextReady(now); s.alarm.at > now {
		return nil, s.alarm.at - now
	}
	if p.txn != nil && !p.txn.clears(s) {
		s.alarm.at = never
		return nil, time.Hour
	}
	f, size := s.idle[len(s.idle)-1], 0
	for part := range s.queued {
		if now-part.lastAck > confirmationLife {
			part.confirmed = false
		}
		b := part.sendable()
		if b == nil || part.retryAt > now {
			continue
		}
		size += len(b.buf) + batchFraming(part.topic.name)
		if size > p.requestRoom() && len(f.seats) > 0 {
			break
		}
		if !part.send(b, &p.identity) {
			continue
		}
		if b.writing = true; !b.packed {
			part.lastSize = len(b.buf)
		}
		f.seats = append(f.seats, seat{batch: b, part: part, number: b.number})
	}
	if len(f.seats) == 0 {
		return nil, 0 // something changed, such as the need for a new identity
	}
	s.idle = s.idle[:len(s.idle)-1]
	f.conn, f.legs = s.conn, 2
	return f, 0
}

func (s *sender) nextReady(now time.Duration) time.Duration {
	next := never
	if len(s.idle) == 0 {
		return next
	}
	for part := range s.queued {
		if b := part.sendable(); b != nil {
			if next = min(next, s.readyAt(b)); next <= now {
				break
			}
		}
	}
	return next
}

func (s *sender) write(f *flight) {
	p := s.p
	slices.SortFunc(f.seats, func(a, b seat) int { return a.compare(b.part.topic.name, b.part.number) })
	oldest := never
	for _, seat := range f.seats {
		s.scratch = p.pack(seat.batch, s.scratch)
		seat.batch.seal(seat.number, s.request.attributes)
		oldest = min(oldest, seat.batch.created)
	}
	// A write that is stuck holds its batches, and must not do so past their deadline.
	ctx := s.ctx
	if left := oldest + p.cfg.DeliveryTimeout - p.clock.now(); left < p.client.RequestTimeout() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(left, shortestWrite))
		defer cancel()
	}
	var resp kmsg.Response
	if p.cfg.Acks != AcksNone {
		f.resp = kmsg.ProduceResponse{Version: s.request.template.Version}
		resp = &f.resp
	}
	if err := s.conn.Send(ctx, s.request.encode(s.conn.AppendHeader, f.seats), resp, f.replied); err != nil {
		f.replied(err)
	}
	s.request.forget()
	f.written()
}

func (s seat) compare(topic string, partition int32) int {
	return cmp.Or(cmp.Compare(s.part.topic.name, topic), cmp.Compare(s.part.number, partition))
}
