package handlers

import "container/heap"

// minHeap has its least element first.
type minHeap[T interface{ Before(T) bool }] []T

func (h *minHeap[T]) push(x T) {
	*h = append(*h, x)
	heap.Fix(h, len(*h)-1)
}

func (h *minHeap[T]) pop() T {
	var none T
	least, last := (*h)[0], len(*h)-1
	(*h)[0] = (*h)[last]
	(*h)[last] = none
	*h = (*h)[:last]
	if last > 1 {
		heap.Fix(h, 0)
	}
	return least
}

func (h *minHeap[T]) Len() int           { return len(*h) }
func (h *minHeap[T]) Less(i, j int) bool { return (*h)[i].Before((*h)[j]) }
func (h *minHeap[T]) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }

// Push and Pop complete heap.Interface. They would allocate for each element, so push and pop do their work.
func (h *minHeap[T]) Push(x any) { h.push(x.(T)) }
func (h *minHeap[T]) Pop() any   { return h.pop() }
