// Package schedule decides which records of one partition may be handled now,
// and how far the partition can be committed. It has no goroutines and no clock.
//
// Invariants:
//   - Tasks of one key start in the order in which they were added, and never
//     while an earlier one of that key is unfinished in another job.
//   - Every task added before Oldest has finished.
//   - Trim removes only a tail of which nothing is running or has finished.
package schedule

import "container/heap"

// DefaultWindow is how many unfinished tasks the owner of a lane lets it hold, unless told otherwise.
const DefaultWindow = 2048

// Lane schedules one partition. The zero value is ready. It is not safe for concurrent use.
type Lane[T any] struct {
	unfinished tracker[T]
	byKey      map[uint64]*queue[T]
	ready      readyHeap[T]
	startable  int    // tasks in ready queues
	running    int    // jobs
	barrier    uint64 // the seq of the oldest abandoned task, or 0
}

// Job is tasks that one handler call deals with, oldest first. It ends with one
// call of Finish, Hold, Split or Abandon.
type Job[T any] struct {
	Tasks  []*Task[T]
	queues []*queue[T]
}

// Add appends a task. If keyed, it is ordered with the other tasks of that key.
func (l *Lane[T]) Add(item T, key uint64, keyed bool) {
	var q *queue[T]
	if keyed {
		q = l.byKey[key]
	}
	if q == nil {
		q = &queue[T]{key: key, keyed: keyed, index: -1}
		if keyed {
			if l.byKey == nil {
				l.byKey = map[uint64]*queue[T]{}
			}
			l.byKey[key] = q
		}
	}
	task := &Task[T]{Item: item, queue: q}
	l.unfinished.add(task)
	q.tasks = append(q.tasks, task)
	if !q.busy {
		l.startable++
		if q.index < 0 {
			heap.Push(&l.ready, q)
		}
	}
}

// Len returns the number of unfinished tasks.
func (l *Lane[T]) Len() int { return l.unfinished.count }

// Span returns the number of tasks from Oldest on, finished or not.
func (l *Lane[T]) Span() int { return l.unfinished.span() }

// Oldest returns the first unfinished task, or nil.
func (l *Lane[T]) Oldest() *Task[T] { return l.unfinished.oldest }

// Next returns the task that Start would begin with, or nil if none may start.
// full reports that waiting for more tasks would not make a job of size larger.
func (l *Lane[T]) Next(size int) (task *Task[T], full bool) {
	if len(l.ready) == 0 {
		return nil, false
	}
	task = l.ready[0].front()
	if l.barrier != 0 && task.seq > l.barrier {
		return nil, false
	}
	return task, task.solo || l.startable >= size
}

// Start forms a job of up to size tasks. Next must have returned a task.
func (l *Lane[T]) Start(size int) Job[T] {
	job := Job[T]{Tasks: make([]*Task[T], 0, min(size, l.startable))}
	for len(job.Tasks) < size {
		task, _ := l.Next(size)
		if task == nil || task.solo && len(job.Tasks) > 0 {
			break
		}
		l.unfinished.start(task)
		job.Tasks = append(job.Tasks, task)
		q := task.queue
		if q.taken == 0 {
			job.queues = append(job.queues, q)
		}
		// The key's next task may follow this one in the same job.
		if q.taken+1 < len(q.tasks) {
			q.taken++
			heap.Fix(&l.ready, q.index)
		} else {
			heap.Remove(&l.ready, q.index)
			q.taken++
		}
		if task.solo {
			break
		}
	}
	for _, q := range job.queues {
		if q.index >= 0 {
			heap.Remove(&l.ready, q.index)
		}
		q.busy = true
		l.startable -= len(q.tasks)
	}
	l.running++
	return job
}

// Finish marks the job's tasks as done and frees their keys.
func (l *Lane[T]) Finish(job Job[T]) {
	l.running--
	for _, task := range job.Tasks {
		l.unfinished.finish(task)
	}
	for _, q := range job.queues {
		clear(q.tasks[:q.taken])
		q.tasks, q.taken = q.tasks[q.taken:], 0
		l.forgetIfEmpty(q)
	}
	l.Wake(job)
}

// Hold ends a job that failed. Its keys stay blocked until Wake.
func (l *Lane[T]) Hold(job Job[T]) { l.block(job, true) }

func (l *Lane[T]) block(job Job[T], held bool) {
	l.running--
	for _, q := range job.queues {
		q.taken, q.held = 0, held
	}
}

// Wake lets the tasks of a held job start again.
func (l *Lane[T]) Wake(job Job[T]) {
	for _, q := range job.queues {
		q.busy, q.held = false, false
		if len(q.tasks) > 0 {
			l.startable += len(q.tasks)
			heap.Push(&l.ready, q)
		}
	}
}

// Split ends a job that failed, and has each of its tasks start again in a job of its own.
func (l *Lane[T]) Split(job Job[T]) {
	for _, task := range job.Tasks {
		task.solo = true
	}
	l.Hold(job)
	l.Wake(job)
}

// Abandon ends a job that will never finish. Nothing newer starts from then
// on, since it could not be committed. Older tasks are not affected.
func (l *Lane[T]) Abandon(job Job[T]) {
	l.block(job, false)
	if seq := job.Tasks[0].seq; l.barrier == 0 || seq < l.barrier {
		l.barrier = seq
	}
}

// Trim removes the newest task and returns it, if it is above the highest that
// has started. Calling it until it returns nil leaves what a stop must finish.
// A task whose key is held goes too, unless a later one has finished: waiting
// out the backoff would save nothing from being repeated.
func (l *Lane[T]) Trim() *Task[T] {
	task := l.unfinished.spare()
	if task == nil {
		return nil
	}
	l.unfinished.forget(task)
	q := task.queue
	if !q.busy {
		l.startable--
		if len(q.tasks) == 1 {
			heap.Remove(&l.ready, q.index)
		}
	}
	last := len(q.tasks) - 1
	q.tasks[last], q.tasks = nil, q.tasks[:last]
	l.forgetIfEmpty(q)
	return task
}

// Settled reports that nothing is running and nothing is left that could start.
func (l *Lane[T]) Settled() bool {
	oldest := l.Oldest()
	return l.running == 0 && (oldest == nil || l.barrier != 0 && oldest.seq >= l.barrier)
}

func (l *Lane[T]) forgetIfEmpty(q *queue[T]) {
	if q.keyed && len(q.tasks) == 0 {
		delete(l.byKey, q.key)
	}
}
