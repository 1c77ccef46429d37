package schedule

// queue holds the unfinished tasks of one key, in order.
type queue[T any] struct {
	key   uint64
	keyed bool
	tasks []*Task[T]
	taken int  // how many tasks, from the front, the job being formed or run has
	busy  bool // a job of it is running, backing off or abandoned
	held  bool // backing off
	index int  // in the ready heap, or -1
}

// readyHeap orders the queues that can give a task by the age of that task.
// Oldest first keeps the commit point close behind the work.
type readyHeap[T any] []*queue[T]

func (h readyHeap[T]) Len() int { return len(h) }

func (h readyHeap[T]) Less(i, j int) bool { return h[i].front().seq < h[j].front().seq }

func (h readyHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *readyHeap[T]) Push(x any) {
	q := x.(*queue[T])
	q.index = len(*h)
	*h = append(*h, q)
}

func (h *readyHeap[T]) Pop() any {
	last := len(*h) - 1
	q := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	q.index = -1
	return q
}

func (q *queue[T]) front() *Task[T] { return q.tasks[q.taken] }
