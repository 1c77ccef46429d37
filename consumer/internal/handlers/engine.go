package handlers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ottla/ottla/internal/core"
)

var errGoexit = errors.New("handler ended its goroutine without returning")

// Worker is what an Engine's goroutines do, outside its lock.
type Worker interface {
	// Work makes a job's calls. It must not panic.
	Work(*Job) error
	// Failed is told what the policy has made of the error that Work returned.
	Failed(*Job, Failure)
}

// Engine runs a Scheduler's jobs. It starts workers as they are needed, up to
// Config.Concurrency, and they live until Close.
type Engine struct {
	worker Worker
	news   chan struct{}
	exited chan struct{} // closed when the last worker has ended, after Close

	mu        sync.Mutex
	scheduler *Scheduler
	wake      sync.Cond
	workers   int
	idle      int
	waking    bool // a worker is on its way, and will wake the next if there is more to do
	closed    bool
	timer     *time.Timer
	timerAt   time.Time // or zero if it is not set
}

// NewEngine returns an engine with no partitions.
func NewEngine(cfg Config, worker Worker) *Engine {
	e := &Engine{worker: worker, news: make(chan struct{}, 1), exited: make(chan struct{})}
	e.scheduler = NewScheduler(cfg, time.Now())
	e.wake.L = &e.mu
	e.timer = time.AfterFunc(time.Hour, func() {
		e.Do(func(*Scheduler) { e.timerAt = time.Time{} })
	})
	e.timer.Stop()
	return e
}

// now reads only the monotonic clock, which costs half as much as time.Now.
func (e *Engine) now() time.Time {
	began := e.scheduler.began
	return began.Add(time.Since(began))
}

// News is signalled when the scheduler has some, or has room for chunks again.
func (e *Engine) News() <-chan struct{} { return e.news }

// Do gives a function the scheduler, and with it its partitions. The function must not block.
func (e *Engine) Do(use func(*Scheduler)) {
	now := e.now()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.scheduler.Tick(now)
	use(e.scheduler)
	e.dispatch()
}

// Add is Scheduler.Add for a partition whose handlers may enqueue records.
func (e *Engine) Add(ctx context.Context, source Source) (p *Partition) {
	e.Do(func(s *Scheduler) {
		p = s.Add(ctx, source)
		p.holds.changed = func(message held, err error) {
			if err != nil {
				err = fmt.Errorf("a record that its handler enqueued has failed: %w", err)
			}
			e.Do(func(s *Scheduler) { s.holdsChanged(p, message, err) })
		}
	})
	return p
}

// dispatch acts on what a change to the scheduler has made possible.
func (e *Engine) dispatch() {
	s := e.scheduler
	if e.closed {
		return
	}
	s.Settle()
	switch {
	case e.waking || !s.hasRunnable():
	case e.idle > 0:
		e.waking = true
		e.idle--
		e.wake.Signal()
	case e.workers < s.cfg.Concurrency:
		e.waking = true
		e.workers++
		go e.work(nil)
	}
	if s.hasNews {
		s.hasNews = false
		core.Signal(e.news)
	}
	if at := s.NextAlarm(); !at.IsZero() && (e.timerAt.IsZero() || at.Before(e.timerAt)) {
		e.timerAt = at
		e.timer.Reset(at.Sub(s.now))
	}
}

// outcome is a job that its worker has done with.
type outcome struct {
	job     *Job
	err     error
	records int // how many it got through
	began   time.Time
	ended   time.Time
}

// work is a worker's life. It takes the place of one that a handler ended, if it is given that one's outcome.
func (e *Engine) work(inherited *outcome) {
	var last outcome
	if inherited != nil {
		last = *inherited
	}
	defer func() {
		if last.job != nil {
			last.job.returned.Store(true)
			go e.work(&last)
		}
	}()
	for {
		job := e.exchange(&last)
		if job == nil {
			last.job = nil
			return
		}
		last = outcome{job: job, err: errGoexit, began: e.now()}
		unread := job.unread()
		err := e.worker.Work(job)
		job.returned.Store(true)
		last.err, last.ended = err, e.now()
		last.records = unread - job.unread()
	}
}

// exchange hands in a worker's last job, if it has had one, and waits for its next. It returns nil after Close.
func (e *Engine) exchange(last *outcome) *Job {
	s := e.scheduler
	if last.job != nil && last.err != nil {
		e.fail(last)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case last.job == nil:
		e.waking = false
		s.Tick(e.now())
	case last.err == nil:
		s.Tick(last.ended)
		s.Measure(last.records, last.ended.Sub(last.began))
		s.Done(last.job, nil)
	}
	*last = outcome{} // so that a worker that waits keeps no records alive
	for !e.closed {
		job := s.Next()
		e.dispatch()
		if job != nil {
			return job
		}
		e.idle++
		e.wake.Wait()
		e.waking = false
		s.Tick(e.now())
	}
	e.workers--
	if e.workers == 0 {
		close(e.exited)
	}
	return nil
}

func (e *Engine) fail(last *outcome) {
	var failure Failure
	var failed bool
	e.Do(func(s *Scheduler) { failure, failed = s.Done(last.job, last.err) })
	if failed {
		e.worker.Failed(last.job, failure)
	}
}

// Close ends the workers, and returns a channel that is closed when the last has returned from its handler.
func (e *Engine) Close() <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	e.timer.Stop()
	e.wake.Broadcast()
	if e.workers == 0 {
		close(e.exited)
	}
	return e.exited
}
