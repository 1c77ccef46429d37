package server

import (
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A response may have to wait, as a write's does for followers. If the connection
// waited with it, each of a producer's pipelined requests would cost a round of
// replication in turn. So it goes in a queue, which a second goroutine sends in
// order while the first serves the next requests. A request that may not be
// pipelined waits for the queue to empty, and so sees all that came before it.

// maxQueuedResponses bounds the queue's memory, together with Traits.Pipelines.
const maxQueuedResponses = 16

type queuedResponse struct {
	exchange
	resp kmsg.Response
}

type responseQueue struct {
	responses chan queuedResponse // The first response makes it, and starts the sender.
	length    atomic.Int32        // It counts the one that is being sent too.
	unsent    sync.WaitGroup
	sender    sync.WaitGroup
}

// mustHold reports whether a response has to wait, for its own sake or behind an earlier one.
func (q *responseQueue) mustHold(resp kmsg.Response) bool {
	_, pending := resp.(Pending)
	return pending || q.length.Load() > 0
}

func (q *responseQueue) drain() {
	if q.length.Load() > 0 {
		q.unsent.Wait()
	}
}

// close must be called after the connection's context has ended.
func (q *responseQueue) close() {
	if q.responses != nil {
		close(q.responses)
		q.sender.Wait()
	}
}

func (c *connection) enqueue(x exchange, resp kmsg.Response) {
	q := &c.queue
	if q.responses == nil {
		q.responses = make(chan queuedResponse, maxQueuedResponses)
		q.sender.Go(c.sendQueued)
	}
	c.releaseMemory()
	q.length.Add(1)
	q.unsent.Add(1)
	q.responses <- queuedResponse{x, resp}
}

func (c *connection) sendQueued() {
	q := &c.queue
	for next := range q.responses {
		if pending, ok := next.resp.(Pending); ok {
			next.resp = pending.Await(c.ctx)
		}
		if c.ctx.Err() != nil || c.write(next.exchange, next.resp, c.idleDeadline()) != nil {
			c.hangUp()
			_ = c.raw.Close() // This ends the reading too.
		}
		c.recordTime(next.exchange)
		q.length.Add(-1)
		q.unsent.Done()
	}
}
