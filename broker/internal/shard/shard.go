package shard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	// loadPatience is how long a request waits for a replay before it is told to try again.
	loadPatience = time.Second
	// maxRoundCalls bounds the requests that share one wait for the high watermark.
	maxRoundCalls = 256
	// The pause before another replay after the log has failed doubles between these.
	minReloadPause, maxReloadPause = 100 * time.Millisecond, 10 * time.Second
)

// shard drives the machine of one partition for one term of leadership, in rounds: take the requests
// that are waiting and the deadlines that are due, append the records of each step, wait for the high
// watermark, reply. Even a read waits for the writes before it, so no reply shows what a failover could undo.
type shard[F any] struct {
	config      *Config[F]
	leaderEpoch int32
	log         Log
	logger      *slog.Logger
	stop        context.CancelFunc

	calls   chan *Call[F] // It is unbuffered, so a request waits in its connection's goroutine.
	steps   chan Step[F]  // It is unbuffered, and tasks send on it.
	changed chan struct{} // It holds a token once topics have changed.
	loading atomic.Bool
	done    chan struct{}

	// Owned by run.
	machine             Machine[F]
	tasks               sync.WaitGroup
	unanswered          map[*Call[F]]struct{} // These are parked, or have a reply in held.
	held                []Reply[F]
	appended, committed int64 // These are offsets in the log.
}

func newShard[F any](config *Config[F], partition, leaderEpoch int32, log Log, stop context.CancelFunc) *shard[F] {
	s := &shard[F]{
		config: config, leaderEpoch: leaderEpoch, log: log, stop: stop, logger: config.Logger.With("partition", partition),
		calls: make(chan *Call[F]), steps: make(chan Step[F]), changed: make(chan struct{}, 1), done: make(chan struct{}),
		unanswered: map[*Call[F]]struct{}{},
	}
	s.loading.Store(true)
	return s
}

func (s *shard[F]) noteTopicsChanged() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *shard[F]) serve(ctx context.Context, c *Call[F]) kmsg.Response {
	var impatient <-chan time.Time
	if s.loading.Load() {
		timer := time.NewTimer(loadPatience)
		defer timer.Stop()
		impatient = timer.C
	}
	c.answer = make(chan kmsg.Response, 1)
	select {
	case s.calls <- c:
	case <-impatient:
		return s.config.Refusal(c.Request, protocol.ErrCoordinatorLoadInProgress)
	case <-s.done:
		return s.config.Refusal(c.Request, protocol.ErrNotCoordinator)
	case <-ctx.Done():
		return s.config.Refusal(c.Request, protocol.ErrNotCoordinator)
	}
	select {
	case response := <-c.answer:
		return response
	case <-ctx.Done():
		return s.config.Refusal(c.Request, protocol.ErrNotCoordinator)
	}
}

// run serves until leadership ends. After any failure of the log it starts again from what the log holds.
func (s *shard[F]) run(ctx context.Context) {
	defer close(s.done)
	for pause := minReloadPause; ; pause = min(2*pause, maxReloadPause) {
		started := time.Now()
		err := s.drive(ctx)
		code := protocol.ErrNotCoordinator
		if ctx.Err() == nil && !errors.Is(err, protocol.ErrNotLeaderOrFollower) {
			code = protocol.ErrCoordinatorNotAvailable
			s.logger.Error("this partition has no coordinator until its log works again", "error", err)
		}
		for c := range s.unanswered {
			s.answer(c, s.config.Refusal(c.Request, code))
		}
		s.machine, s.held = nil, nil
		if time.Since(started) > maxReloadPause {
			pause = minReloadPause
		}
		if !s.refuseFor(ctx, pause, code) {
			return
		}
	}
}

// drive takes one machine from its replay to the first failure. Its tasks end with it.
func (s *shard[F]) drive(ctx context.Context) error {
	defer s.tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := s.load(ctx)
	for err == nil {
		err = s.round(ctx)
	}
	return err
}

// refuseFor turns requests away for a while, and reports whether the shard is still wanted.
func (s *shard[F]) refuseFor(ctx context.Context, pause time.Duration, code protocol.Error) bool {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for {
		select {
		case c := <-s.calls:
			s.answer(c, s.config.Refusal(c.Request, code))
		case <-timer.C:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

func (s *shard[F]) load(ctx context.Context) error {
	s.loading.Store(true)
	defer s.loading.Store(false)
	s.machine = s.config.NewMachine(s.leaderEpoch)
	s.appended, s.committed = 0, 0
	err := s.log.Replay(ctx, func(batch wire.Batch) error {
		header := batch.Header()
		s.appended = header.LastOffset() + 1
		return s.machine.Replay(batch)
	})
	if err != nil {
		return fmt.Errorf("replaying: %w", err)
	}
	return s.perform(ctx, s.machine.Resume(time.Now()))
}

// round sleeps until there is something to do, and does all that there is.
func (s *shard[F]) round(ctx context.Context) error {
	var due <-chan time.Time
	if at, ok := s.machine.Deadline(); ok {
		timer := time.NewTimer(time.Until(at))
		defer timer.Stop()
		due = timer.C
	}
	var err error
	select {
	case c := <-s.calls:
		err = s.handle(ctx, c)
	case <-s.changed:
		err = s.perform(ctx, s.machine.TopicsChanged(time.Now()))
	case step := <-s.steps:
		err = s.perform(ctx, step(time.Now()))
	case <-due:
	case <-ctx.Done():
		err = ctx.Err()
	}
	// Requests come before deadlines, so that a heartbeat which waited for a slow log still counts.
	for n, more := 1, true; more && err == nil && n < maxRoundCalls; n++ {
		select {
		case c := <-s.calls:
			err = s.handle(ctx, c)
		case step := <-s.steps:
			err = s.perform(ctx, step(time.Now()))
		default:
			more = false
		}
	}
	if err == nil {
		err = s.perform(ctx, s.machine.Tick(time.Now()))
	}
	if err == nil {
		err = s.release(ctx)
	}
	return err
}

func (s *shard[F]) handle(ctx context.Context, c *Call[F]) error {
	s.unanswered[c] = struct{}{}
	select {
	case <-s.changed: // The client may know of the change already.
		if err := s.perform(ctx, s.machine.TopicsChanged(time.Now())); err != nil {
			return err
		}
	default:
	}
	if c.Admit != nil {
		if code := c.Admit(); code != 0 {
			s.answer(c, s.config.Refusal(c.Request, code))
			return nil
		}
	}
	return s.perform(ctx, s.machine.Handle(time.Now(), c))
}

// perform appends the records of a step, and holds its replies back.
func (s *shard[F]) perform(ctx context.Context, out Output[F]) error {
	for _, batch := range out.Batches {
		end, err := s.log.Append(batch)
		if err != nil {
			return fmt.Errorf("appending: %w", err)
		}
		s.appended = end
	}
	for _, e := range out.Events {
		s.logger.Log(ctx, e.Level, e.Message, e.Attrs...)
	}
	s.held = append(s.held, out.Replies...)
	for _, task := range out.Tasks {
		s.start(ctx, task, s.appended)
	}
	return nil
}

// start runs a task once the log is committed up to end, however long that takes.
func (s *shard[F]) start(ctx context.Context, task Task[F], end int64) {
	s.tasks.Go(func() {
		if s.log.AwaitCommit(ctx, end) != nil {
			return // The term is over, and the next machine starts the task again.
		}
		if step := task(ctx); step != nil {
			select {
			case s.steps <- step:
			case <-ctx.Done():
			}
		}
	})
}

// release sends the held replies once all that was appended is committed. If that takes too long they
// fail, but the machine still matches the log, and carries on.
func (s *shard[F]) release(ctx context.Context) error {
	if len(s.held) > 0 && s.committed < s.appended {
		limited, cancel := context.WithTimeout(ctx, s.config.CommitTimeout)
		defer cancel()
		switch err := s.log.AwaitCommit(limited, s.appended); {
		case err == nil:
			s.committed = s.appended
		case limited.Err() != nil && ctx.Err() == nil:
			s.logger.Warn("requests failed: their records were not replicated in time", "limit", s.config.CommitTimeout)
			for i, r := range s.held {
				s.held[i].Response = s.config.Refusal(r.To.Request, protocol.ErrCoordinatorNotAvailable)
			}
		default:
			return fmt.Errorf("waiting for replication: %w", err)
		}
	}
	for _, r := range s.held {
		s.answer(r.To, r.Response)
	}
	s.held = nil
	return nil
}

func (s *shard[F]) answer(c *Call[F], response kmsg.Response) {
	delete(s.unanswered, c)
	c.answer <- response
}
