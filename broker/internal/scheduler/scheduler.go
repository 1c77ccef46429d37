// Package scheduler runs a node's background work on a bounded number of
// goroutines. While nothing is due it holds only timers.
package scheduler

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"
)

// retryAfterPanic is when a one-off task that panicked runs again.
const retryAfterPanic = 10 * time.Second

// Scheduler is safe for concurrent use.
type Scheduler struct {
	logger  *slog.Logger
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	size    int
	running int
	tasks   map[*Task]struct{} // These are not yet finished or cancelled.
	due     []*Task            // It holds a task at most once.
}

// Task is a piece of scheduled work. It never runs twice at the same time.
type Task struct {
	scheduler *Scheduler
	name      string
	run       func(context.Context)
	period    time.Duration // Zero means that it runs once. It is guarded by scheduler.mu.
	timer     *time.Timer   // It is guarded by scheduler.mu.
}

// New returns a scheduler that runs at most size tasks at a time.
func New(size int, logger *slog.Logger) *Scheduler {
	ctx, cancel := context.WithCancel(context.Background())
	return &Scheduler{logger: logger, ctx: ctx, cancel: cancel, size: size, tasks: map[*Task]struct{}{}}
}

// Once runs a task after delay. Its context ends at Close.
func (s *Scheduler) Once(name string, delay time.Duration, run func(context.Context)) *Task {
	return s.Every(name, delay, 0, run)
}

// Every runs a task after first, and then a period after the end of each run.
func (s *Scheduler) Every(name string, first, period time.Duration, run func(context.Context)) *Task {
	t := &Task{scheduler: s, name: name, run: run, period: period}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.tasks[t] = struct{}{}
		t.timer = time.AfterFunc(first, func() { s.enqueue(t) })
	}
	return t
}

// SetPeriod changes how often a periodic task runs. If it is waiting, its next run is a period from now.
func (t *Task) SetPeriod(period time.Duration) {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	if t.period != period && t.scheduler.has(t) && t.timer.Stop() {
		t.timer.Reset(period)
	}
	t.period = period
}

// Cancel prevents further runs. It does not wait for one under way.
func (t *Task) Cancel() {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	if t.scheduler.has(t) {
		t.timer.Stop()
		delete(t.scheduler.tasks, t)
	}
}

// Resize changes how many tasks run at a time. Running tasks finish first.
func (s *Scheduler) Resize(size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size = size
	s.dispatch()
}

// Close cancels every task and waits for those that are running.
func (s *Scheduler) Close() {
	s.mu.Lock()
	s.cancel()
	for t := range s.tasks {
		t.timer.Stop()
	}
	clear(s.tasks)
	s.mu.Unlock()
	s.workers.Wait()
}

func (s *Scheduler) has(t *Task) bool {
	_, ok := s.tasks[t]
	return ok
}

func (s *Scheduler) enqueue(t *Task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due = append(s.due, t)
	s.dispatch()
}

func (s *Scheduler) dispatch() {
	for s.running < s.size && len(s.due) > 0 {
		t := s.due[0]
		s.due = s.due[1:]
		if s.has(t) {
			s.running++
			s.workers.Go(func() { s.execute(t) })
		}
	}
}

func (s *Scheduler) execute(t *Task) {
	defer func() {
		cause := recover()
		if cause != nil {
			s.logger.Error("a background task panicked and will run again",
				"task", t.name, "panic", cause, "stack", string(debug.Stack()))
		}
		s.finish(t, cause != nil)
	}()
	t.run(s.ctx)
}

func (s *Scheduler) finish(t *Task, panicked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	again := t.period
	if again == 0 && panicked {
		again = retryAfterPanic
	}
	if again > 0 && s.has(t) {
		t.timer.Reset(again)
	} else {
		delete(s.tasks, t)
	}
	s.dispatch()
}
