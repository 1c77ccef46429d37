// Package producer writes records to Kafka: in order, once, and in batches.
//
// Use [Producer.Send] to wait for each record, and [Producer.Enqueue] with
// [Producer.Flush] for throughput. Both are safe from any number of goroutines.
// A [Transactional] producer writes several records as one: all of them, or none.
package producer

// A call encodes its record straight into the open batch of its partition
// (accept.go), whose queue decides what may be sent (queue.go). A sender for each
// node writes requests (sender.go), and the connection's reader lands the replies
// (flight.go). The steward follows metadata and deadlines (steward.go), and one
// goroutine runs callbacks (answer.go). All state is under one lock, which is
// never held across I/O, compression, a callback or a wait.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
	"github.com/ottla/ottla/metadata"
)

// Producer sends records. Those given to one partition by one goroutine are stored in that order.
type Producer struct {
	client     *core.Client
	cfg        Config
	report     *telemetry.Reporter
	compressor *compress.Compressor
	pool       *core.Pool
	ctx        context.Context // ends when what is left must be given up
	stop       context.CancelCauseFunc
	sending    sync.WaitGroup
	done       chan struct{} // closed after the last callback
	batches    sync.Pool
	waiters    sync.Pool
	steward    alarm

	mu         sync.Mutex // guards everything below, and all that it leads to
	clock      clock
	cluster    *metadata.Cluster // the snapshot that topics reflects
	topics     map[string]*topic
	lastTopic  *topic
	senders    map[int32]*sender
	identity   identity       // for partitions that have none yet
	txn        *Transactional // nil unless this producer is the inside of one
	memory     memory
	room       chan struct{} // closed when there may be more; nil while nobody waits
	answers    answers
	scratch    scratch
	assistance assistance
	closing    bool
	fatal      error
	lastErr    error
	quietTill  time.Duration // no warning is logged before this
}

// Receipt says where a record was stored.
type Receipt struct {
	Topic     string
	Partition int32
	// Offset is -1 after a failure, with AcksNone, and in the rare case that a
	// broker recognises a repeat but has forgotten where it stored the first.
	Offset int64
}

// New returns a producer that uses client's view of the cluster. It does no I/O.
func New(client *ottla.Client, cfg Config) (*Producer, error) {
	if client == nil {
		return nil, errors.New("producer: the client is nil; make one with ottla.Connect")
	}
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	compressor, err := compress.NewCompressor(cfg.Compression, cfg.CompressionLevel)
	if err != nil {
		return nil, fmt.Errorf("producer: %w", err)
	}
	c := (*core.Client)(client)
	p := &Producer{
		client: c, cfg: cfg, report: c.Reporter(), compressor: compressor, done: make(chan struct{}), steward: newAlarm(),
		clock: newClock(), cluster: c.Cluster(), topics: map[string]*topic{}, senders: map[int32]*sender{},
		identity: unnumbered.identity, memory: memory{limit: cfg.BufferBytes}, answers: newAnswers(),
	}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	detach, err := c.Attach(p.clientClosed)
	if err != nil {
		p.stop(err)
		return nil, err
	}
	p.pool = c.NewPool(c.ClientID())
	unwatch := p.report.WatchProducer(cfg.BufferBytes, p.bufferedBytes)
	go func() {
		var callbacks sync.WaitGroup
		callbacks.Go(p.runCallbacks)
		p.runSteward()
		callbacks.Wait()
		unwatch()
		detach()
		close(p.done)
	}()
	return p, nil
}

// Send writes a record and waits for its acknowledgement. It does not linger:
// calls from several goroutines share a batch only while the connection is busy.
//
// If ctx ends first, Send returns, and its error says whether the record may
// still be written. It is done with the record's slices when it returns.
func (p *Producer) Send(ctx context.Context, record ottla.Record) (Receipt, error) {
	return p.send(ctx, &record, target{})
}

// SendTo is Send to a partition of the caller's choice.
func (p *Producer) SendTo(ctx context.Context, partition int32, record ottla.Record) (Receipt, error) {
	return p.send(ctx, &record, target{partition: partition, named: true})
}

// Enqueue copies a record into the buffer and returns; ctx bounds only the wait for room.
//
// If it returns an error, the record was not taken and callback is not called.
// Otherwise callback is called once, with the outcome. With a nil callback, a
// failure is reported by the next Flush or Close.
//
// Callbacks run one at a time, in order within a partition. One may send more
// records, but gets an error if it calls Flush or Close, or finds the buffer full.
//
// A record that a consumer's handler enqueues under its own context is part of
// that message's work: the message is not committed until the record has its
// answer. If the record fails and has no callback, Run returns the error.
func (p *Producer) Enqueue(ctx context.Context, record ottla.Record, callback func(Receipt, error)) error {
	return p.accept(ctx, &record, target{}, listener{callback: callback, hold: core.HoldWork(ctx)}, true)
}

// EnqueueTo is Enqueue to a partition of the caller's choice.
func (p *Producer) EnqueueTo(ctx context.Context, partition int32, record ottla.Record, callback func(Receipt, error)) error {
	return p.accept(ctx, &record, target{partition: partition, named: true}, listener{callback: callback, hold: core.HoldWork(ctx)}, true)
}

// TryEnqueue is Enqueue that never waits: without room, its error matches ErrBufferFull.
func (p *Producer) TryEnqueue(record ottla.Record, callback func(Receipt, error)) error {
	return p.accept(context.Background(), &record, target{}, listener{callback: callback}, false)
}

// waiter carries one answer to a Send.
type waiter struct {
	answered chan struct{}
	part     *partition
	receipt  Receipt
	err      error
	span     telemetry.Span
}

func (p *Producer) send(ctx context.Context, record *ottla.Record, to target) (receipt Receipt, err error) {
	w, _ := p.waiters.Get().(*waiter)
	if w == nil {
		w = &waiter{answered: make(chan struct{}, 1)}
	}
	if err = ctx.Err(); err != nil {
		err = refusal(record, to, err)
	} else {
		err = p.accept(ctx, record, to, listener{waiter: w}, true)
	}
	span := w.span
	defer func() { endSend(span, receipt, err) }()
	if err != nil {
		return Receipt{Partition: -1, Offset: -1}, err
	}
	select {
	case <-w.answered:
	case <-ctx.Done():
		if err := p.giveUp(w, ctx.Err()); err != nil {
			return Receipt{Topic: err.Topic, Partition: err.Partition, Offset: -1}, err
		}
	}
	receipt, err = w.receipt, w.err
	w.part, w.err, w.span = nil, nil, telemetry.Span{}
	p.waiters.Put(w)
	return receipt, err
}

// giveUp returns nil if the answer has come after all.
func (p *Producer) giveUp(w *waiter, err error) *Error {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-w.answered:
		return nil
	default:
		return w.part.failure(core.WithCause(err, p.whyWaiting(w.part)), true)
	}
}

// Flush sends what is buffered without lingering, and waits until each record
// taken before the call has its answer and its callback has run.
//
// It returns a *FlushError if records without a callback have failed since the
// last Flush returned, whichever goroutine enqueued them. A Flush under the
// context of a consumer's BeforeCommit hook keeps its own account, so it neither
// takes a failure from another caller nor loses one to it.
//
// If ctx ends while records have no answer, the error matches ErrMaybeWritten.
func (p *Producer) Flush(ctx context.Context) error {
	report, err := p.beginFlush(false, core.FlushScopeOf(ctx))
	if err != nil {
		return err
	}
	return p.endFlush(report, p.awaitFlush(ctx, report))
}

// Close refuses new records and flushes until ctx ends. Then it fails what is
// left, runs the last callbacks, and reports like Flush. It is safe to call twice.
func (p *Producer) Close(ctx context.Context) error {
	report, err := p.beginFlush(true, nil)
	if err != nil {
		return err
	}
	err = p.awaitFlush(ctx, report)
	if err != nil {
		p.stop(closedEarlyError{ctx.Err()})
	}
	if unanswered, ok := errors.AsType[unansweredError](err); ok {
		// Those records are about to get their answers, which say whether they may have been written.
		err = fmt.Errorf("flush: records for topic %.300q have no answer: %w", unanswered.oldest.Topic, unanswered.oldest.Err)
	}
	p.stop(errClosed)
	<-p.done
	return p.endFlush(report, err)
}

func (p *Producer) clientClosed() {
	p.stop(fmt.Errorf("the client was closed before its producer: %w", ottla.ErrClosed))
	p.mu.Lock()
	p.closing = true
	fromCallback := p.answers.inCallback()
	p.mu.Unlock()
	if fromCallback {
		return
	}
	<-p.done
	p.mu.Lock()
	lost := p.answers.unreported
	p.mu.Unlock()
	if lost.Failed > 0 {
		p.client.Logger().Error("a Kafka client was closed before its producer; close the producer first", "error", &lost)
	}
}

// Status is a producer's state at one moment.
type Status struct {
	BufferedBytes int           // of Config.BufferBytes
	OldestAge     time.Duration // of the oldest record without an answer, or 0
	LastErr       error         // the latest failure, retried or not; it stays after a success
}

// Status reports on the producer without I/O.
func (p *Producer) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	status := Status{BufferedBytes: p.memory.used, LastErr: p.lastErr}
	if part := p.oldest(); part != nil {
		status.OldestAge = p.clock.now() - part.head.created
	}
	return status
}
