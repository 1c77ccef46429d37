package broker

// A Produce with acks=all has to wait for followers. If the connection waited
// with it, each of a producer's pipelined requests would cost a round of
// replication in turn. So its reply goes in a queue, which a second goroutine
// sends in order while the first appends the next requests. Any other kind of
// request waits for the queue to empty, and so sees all that came before it.

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// These bound the queue's memory. It holds no records.
const (
	maxQueuedReplies    = 16
	maxQueuedPartitions = 2048 // in one reply
)

type queuedReply struct {
	resp          kmsg.Response
	correlationID int32
	began         time.Time
}

type replyQueue struct {
	replies chan queuedReply // nil until the first, as is the sender
	length  atomic.Int32     // with the one that is being sent
	unsent  sync.WaitGroup
	sender  sync.WaitGroup
}

func mayPipeline(req *kmsg.ProduceRequest) bool {
	entries := len(req.Topics)
	for _, topic := range req.Topics {
		entries += len(topic.Partitions)
	}
	return entries <= maxQueuedPartitions
}

// enqueue takes a reply that has to wait, for followers or for an earlier reply.
func (c *connection) enqueue(reply queuedReply) bool {
	q := &c.queue
	if _, waits := reply.resp.(*produceReply); !waits && q.length.Load() == 0 {
		return false
	}
	if q.replies == nil {
		q.replies = make(chan queuedReply, maxQueuedReplies)
		q.sender.Go(c.sendQueued)
	}
	c.releaseMemory()
	q.length.Add(1)
	q.unsent.Add(1)
	q.replies <- reply
	return true
}

func (c *connection) sendQueued() {
	q := &c.queue
	for reply := range q.replies {
		if waiting, ok := reply.resp.(*produceReply); ok {
			reply.resp = waiting.await(c.ctx)
		}
		if c.ctx.Err() != nil || c.write(reply.resp, reply.correlationID, c.idleDeadline()) != nil {
			c.hangUp()
			_ = c.raw.Close() // which ends the reading too
		}
		c.recordTime(kmsg.Produce, reply.began)
		q.length.Add(-1)
		q.unsent.Done()
	}
}

func (q *replyQueue) drain() {
	if q.length.Load() > 0 {
		q.unsent.Wait()
	}
}

// close must be called after the connection's context has ended.
func (q *replyQueue) close() {
	if q.replies != nil {
		close(q.replies)
		q.sender.Wait()
	}
}
