package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kmsg"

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
type shard struct {
	coordinator *Coordinator
	leaderEpoch int32
	log         Log
	logger      *slog.Logger
	stop        context.CancelFunc

	calls   chan *call    // unbuffered: a request waits in its connection's goroutine
	changed chan struct{} // holds a token once topics have changed
	loading atomic.Bool
	done    chan struct{}

	// Owned by run.
	machine             *machine
	unanswered          map[*call]struct{} // parked, or with a reply in held
	held                []reply
	appended, committed int64 // log offsets
}

func newShard(c *Coordinator, partition, leaderEpoch int32, log Log, stop context.CancelFunc) *shard {
	s := &shard{
		coordinator: c, leaderEpoch: leaderEpoch, log: log, stop: stop,
		logger: c.logger.With("topic", OffsetsTopic, "partition", partition),
		calls:  make(chan *call), changed: make(chan struct{}, 1), done: make(chan struct{}),
		unanswered: map[*call]struct{}{},
	}
	s.loading.Store(true)
	return s
}

func (s *shard) noteTopicsChanged() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *shard) serve(ctx context.Context, client Client, request kmsg.Request) kmsg.Response {
	var impatient <-chan time.Time
	if s.loading.Load() {
		timer := time.NewTimer(loadPatience)
		defer timer.Stop()
		impatient = timer.C
	}
	c := &call{request: request, client: client, answer: make(chan kmsg.Response, 1)}
	select {
	case s.calls <- c:
	case <-impatient:
		return refusal(request, protocol.ErrCoordinatorLoadInProgress)
	case <-s.done:
		return refusal(request, protocol.ErrNotCoordinator)
	case <-ctx.Done():
		return refusal(request, protocol.ErrNotCoordinator)
	}
	select {
	case response := <-c.answer:
		return response
	case <-ctx.Done():
		return refusal(request, protocol.ErrNotCoordinator)
	}
}

// run serves until leadership ends. After any failure of the log it starts again from what the log holds.
func (s *shard) run(ctx context.Context) {
	defer close(s.done)
	for pause := minReloadPause; ; pause = min(2*pause, maxReloadPause) {
		started := time.Now()
		err := s.load(ctx)
		for err == nil {
			err = s.round(ctx)
		}
		code := protocol.ErrNotCoordinator
		if ctx.Err() == nil && !errors.Is(err, protocol.ErrNotLeaderOrFollower) {
			code = protocol.ErrCoordinatorNotAvailable
			s.logger.Error("the groups of this partition are unavailable until its log works again", "error", err)
		}
		for c := range s.unanswered {
			s.answer(c, refusal(c.request, code))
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

// refuseFor turns requests away for a while, and reports whether the shard is still wanted.
func (s *shard) refuseFor(ctx context.Context, pause time.Duration, code protocol.Error) bool {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for {
		select {
		case c := <-s.calls:
			s.answer(c, refusal(c.request, code))
		case <-timer.C:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

func (s *shard) load(ctx context.Context) error {
	s.loading.Store(true)
	defer s.loading.Store(false)
	s.machine = newMachine(&s.coordinator.settings, s.coordinator.topics, uuid.NewString)
	s.appended, s.committed = 0, 0
	err := s.log.Replay(ctx, func(batch protocol.Batch) error {
		header := batch.Header()
		s.appended = header.LastOffset() + 1
		return decodeBatch(batch, s.machine.apply)
	})
	if err != nil {
		return fmt.Errorf("replaying: %w", err)
	}
	return s.perform(ctx, s.machine.resume(time.Now()))
}

// round sleeps until there is something to do, and does all that there is.
func (s *shard) round(ctx context.Context) error {
	var due <-chan time.Time
	if at, ok := s.machine.timers.next(); ok {
		timer := time.NewTimer(time.Until(at))
		defer timer.Stop()
		due = timer.C
	}
	var err error
	select {
	case c := <-s.calls:
		err = s.handle(ctx, c)
	case <-s.changed:
		err = s.perform(ctx, s.machine.topicsChanged(time.Now()))
	case <-due:
	case <-ctx.Done():
		err = ctx.Err()
	}
	// Requests come before deadlines, so that a heartbeat which waited for a slow log still counts.
	for n, more := 1, true; more && err == nil && n < maxRoundCalls; n++ {
		select {
		case c := <-s.calls:
			err = s.handle(ctx, c)
		default:
			more = false
		}
	}
	if err == nil {
		err = s.perform(ctx, s.machine.tick(time.Now()))
	}
	if err == nil {
		err = s.release(ctx)
	}
	return err
}

func (s *shard) handle(ctx context.Context, c *call) error {
	s.unanswered[c] = struct{}{}
	select {
	case <-s.changed: // the client may know of the change already
		if err := s.perform(ctx, s.machine.topicsChanged(time.Now())); err != nil {
			return err
		}
	default:
	}
	return s.perform(ctx, s.machine.handle(time.Now(), c))
}

// perform appends the records of a step, and holds its replies back.
func (s *shard) perform(ctx context.Context, out output) error {
	for _, batch := range encodeBatches(out.records) {
		end, err := s.log.Append(batch)
		if err != nil {
			return fmt.Errorf("appending: %w", err)
		}
		s.appended = end
	}
	for _, e := range out.events {
		s.logger.Log(ctx, e.level, e.message, e.attrs...)
	}
	s.held = append(s.held, out.replies...)
	return nil
}

// release sends the held replies once all that was appended is committed. If that takes too long they
// fail, but the machine still matches the log, and carries on.
func (s *shard) release(ctx context.Context) error {
	if len(s.held) > 0 && s.committed < s.appended {
		limited, cancel := context.WithTimeout(ctx, s.coordinator.settings.commitTimeout)
		defer cancel()
		switch err := s.log.AwaitCommit(limited, s.appended); {
		case err == nil:
			s.committed = s.appended
		case limited.Err() != nil && ctx.Err() == nil:
			s.logger.Warn("group requests failed: their records were not replicated within offsets.commit.timeout.ms")
			for i, r := range s.held {
				s.held[i].response = refusal(r.to.request, protocol.ErrCoordinatorNotAvailable)
			}
		default:
			return fmt.Errorf("waiting for replication: %w", err)
		}
	}
	for _, r := range s.held {
		s.answer(r.to, r.response)
	}
	s.held = nil
	return nil
}

func (s *shard) answer(c *call, response kmsg.Response) {
	delete(s.unanswered, c)
	c.answer <- response
}
