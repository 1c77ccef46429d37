package checker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/metadata"
)

// These are Kafka's numbers for the types of acknowledgement.
const (
	acceptType = 1
	renewType  = 4
)

// lockWatcher follows the locks on the jobs from the requests and replies of share sessions.
type lockWatcher struct {
	*history
	mu       sync.Mutex
	locks    map[place]lock
	accepted map[place]time.Time // It has the time of the broker's confirmation.
}

// lock is one that is certainly live until it expires, for as long as its connection and its leader last.
type lock struct {
	actor      string
	node       int32
	delivery   int16
	connection context.Context
	expires    time.Time
}

// acknowledgement is what a request says of one job.
type acknowledgement struct {
	place
	as int8
}

func watchLocks(r *run) {
	w := &lockWatcher{history: r.history, locks: map[place]lock{}, accepted: map[place]time.Time{}}
	r.cluster.Intercept(w.see)
}

func jobAt(partition int32, offset int64) place {
	return place{metadata.TopicPartition{Topic: jobs.Name, Partition: partition}, offset}
}

func (w *lockWatcher) see(call *brokertest.Call) {
	began := time.Now()
	var acks []acknowledgement
	add := func(partition int32, first, last int64, types []int8) {
		for offset := first; offset <= last; offset++ {
			acks = append(acks, acknowledgement{jobAt(partition, offset), types[int(offset-first)%len(types)]})
		}
	}
	switch request := call.Request.(type) {
	case *kmsg.ShareFetchRequest:
		for _, topic := range request.Topics {
			for _, p := range topic.Partitions {
				for _, b := range p.AcknowledgementBatches {
					add(p.Partition, b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
		w.giveUp(call, acks, request.ShareSessionEpoch)
		for _, topic := range call.Serve().(*kmsg.ShareFetchResponse).Topics {
			for _, p := range topic.Partitions {
				w.confirm(call, began, acks, p.Partition, p.AcknowledgeErrorCode)
				for _, run := range p.AcquiredRecords {
					w.grant(call, began, p.Partition, run)
				}
			}
		}
	case *kmsg.ShareAcknowledgeRequest:
		for _, topic := range request.Topics {
			for _, p := range topic.Partitions {
				for _, b := range p.AcknowledgementBatches {
					add(p.Partition, b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
		w.giveUp(call, acks, request.ShareSessionEpoch)
		for _, topic := range call.Serve().(*kmsg.ShareAcknowledgeResponse).Topics {
			for _, p := range topic.Partitions {
				w.confirm(call, began, acks, p.Partition, p.ErrorCode)
			}
		}
	}
}

// giveUp forgets the locks that a request may end, before the broker sees it. The start or the end of a session may end them all.
func (w *lockWatcher) giveUp(call *brokertest.Call, acks []acknowledgement, sessionEpoch int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for at, held := range w.locks {
		if sessionEpoch <= 0 && held.actor == call.ClientID && held.node == call.Node {
			delete(w.locks, at)
		}
	}
	for _, ack := range acks {
		if ack.as != renewType && w.locks[ack.place].actor == call.ClientID {
			delete(w.locks, ack.place)
		}
	}
}

func (w *lockWatcher) confirm(call *brokertest.Call, began time.Time, acks []acknowledgement, partition int32, code int16) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, ack := range acks {
		switch held := w.locks[ack.place]; {
		case code != 0 || ack.Partition != partition:
		case ack.as == acceptType:
			w.accepted[ack.place] = time.Now()
		case ack.as == renewType && held.actor == call.ClientID && held.node == call.Node:
			held.expires = began.Add(lockTime)
			w.locks[ack.place] = held
		}
	}
}

// grant takes a higher delivery count from the same node as the sign that it has led throughout, since a new leader does not count the delivery that it interrupts.
func (w *lockWatcher) grant(call *brokertest.Call, began time.Time, partition int32, run kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for offset := run.FirstOffset; offset <= run.LastOffset; offset++ {
		e := event{actor: call.ClientID, kind: locked, place: jobAt(partition, offset), attempt: int(run.DeliveryCount)}
		e.text = fmt.Sprintf("in delivery %d, from node %d", run.DeliveryCount, call.Node)
		w.add(e)
		held, known := w.locks[e.place]
		if known && held.node == call.Node && held.delivery < run.DeliveryCount && held.connection.Err() == nil && time.Now().Before(held.expires) {
			e.kind, e.text = lockedTwice, "while "+held.actor+" had a live lock on it"
			w.add(e)
		}
		if at, done := w.accepted[e.place]; done && at.Before(began) {
			e.kind, e.text = redelivered, fmt.Sprint(began.Sub(at), " after it was accepted")
			w.add(e)
		}
		w.locks[e.place] = lock{call.ClientID, call.Node, run.DeliveryCount, call.Context(), began.Add(lockTime)}
	}
}
