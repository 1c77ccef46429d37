package schedule

// Task is one record between Add and Finish.
type Task[T any] struct {
	Item T

	seq        uint64 // the order of Add, from 1. Offsets would not do: a seek takes them backwards.
	prev, next *Task[T]
	queue      *queue[T]
	solo       bool // must not share a job
}

// tracker keeps the unfinished tasks of a partition in the order of the log.
// Everything before the oldest has finished, which makes that the commit point.
// A finished task leaves nothing behind, so a gap costs no memory.
type tracker[T any] struct {
	oldest, newest *Task[T]
	count          int
	added          uint64 // the seq of the last task added
	highestDone    uint64
	highestStarted uint64
}

func (t *tracker[T]) add(task *Task[T]) {
	t.added++
	t.count++
	task.seq, task.prev = t.added, t.newest
	if t.newest == nil {
		t.oldest = task
	} else {
		t.newest.next = task
	}
	t.newest = task
}

func (t *tracker[T]) finish(task *Task[T]) {
	t.highestDone = max(t.highestDone, task.seq)
	t.unlink(task)
}

func (t *tracker[T]) start(task *Task[T]) {
	t.highestStarted = max(t.highestStarted, task.seq)
}

// spare returns the newest task if it is above all that have started, or if it
// waits out a backoff and nothing above it has finished.
func (t *tracker[T]) spare() *Task[T] {
	if task := t.newest; task != nil && (task.seq > t.highestStarted || task.queue.held && task.seq > t.highestDone) {
		return task
	}
	return nil
}

// forget undoes the add of the task that spare returned.
func (t *tracker[T]) forget(task *Task[T]) {
	t.added--
	t.highestStarted = min(t.highestStarted, t.added)
	t.unlink(task)
}

func (t *tracker[T]) unlink(task *Task[T]) {
	if task.prev == nil {
		t.oldest = task.next
	} else {
		task.prev.next = task.next
	}
	if task.next == nil {
		t.newest = task.prev
	} else {
		task.next.prev = task.prev
	}
	task.prev, task.next = nil, nil
	t.count--
}

// span counts the tasks from the oldest unfinished one on, finished or not.
func (t *tracker[T]) span() int {
	if t.oldest == nil {
		return 0
	}
	return int(t.added - t.oldest.seq + 1)
}
