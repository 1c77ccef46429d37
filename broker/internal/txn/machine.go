package txn

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// A request that has to follow the markers of the last transaction waits for them, where Kafka
	// would have the client sleep and try again. After this long it is told to do that.
	markerWait = 500 * time.Millisecond
	// maxParked is how many requests wait for one transaction.
	maxParked = 64
)

// machine holds the transactional ids of one partition of the state topic. One goroutine owns it.
//
// It is fed by apply while the log is replayed, then by resume once, and from there on by handle,
// tick and delivered. Each of these is a step, and returns its output.
type machine struct {
	idExpiry time.Duration
	epoch    int32 // The coordinator's epoch is the leader epoch of its partition.

	transactions map[string]*transaction
	timers       shard.Timers

	now time.Time // It belongs to the step under way.
	out output    // It belongs to the step under way.
}

// transaction is a transactional id with its present or last transaction.
type transaction struct {
	id string
	state
	deadline shard.Timer // It times the transaction if that is ongoing, the parked calls if it is ending, or else the id's expiry.
	parked   []*call
}

type call = shard.Call[args]

// args is what the coordinator has worked out about a request before the machine gets it.
type args struct {
	id         string
	producer   producer
	partitions []metadata.TopicPartition // These are to be added or verified.
	spareID    int64                     // It is an unused producer id, for a request that may need one.
	filter     *listFilter
}

// output is what a step asks of its driver: append the records, and once they and all earlier
// ones are committed, send the replies and deliver the markers.
type output struct {
	records    []record
	replies    []shard.Reply[args]
	deliveries []delivery
	events     []shard.Event
}

func newMachine(idExpiry time.Duration, epoch int32) *machine {
	return &machine{idExpiry: idExpiry, epoch: epoch, transactions: map[string]*transaction{}}
}

func (m *machine) step(now time.Time, act func()) output {
	m.now = now
	act()
	out := m.out
	m.out = output{}
	return out
}

// resume ends a replay. The last coordinator may have written any part of a decision's markers.
func (m *machine) resume(now time.Time) output {
	return m.step(now, func() {
		for _, id := range slices.Sorted(maps.Keys(m.transactions)) {
			m.schedule(m.transactions[id])
		}
	})
}

func (m *machine) tick(now time.Time) output { return m.step(now, func() { m.timers.FireUntil(now) }) }

func (m *machine) handle(now time.Time, c *call) output { return m.step(now, func() { m.serve(c) }) }

// delivered takes word that each partition of an id's transaction has its marker.
func (m *machine) delivered(now time.Time, id string) output {
	return m.step(now, func() { m.complete(m.transactions[id]) })
}

func (m *machine) serve(c *call) {
	t := m.transactions[c.From.id]
	switch req := c.Request.(type) {
	case *kmsg.InitProducerIDRequest:
		m.initProducer(c, t, req.TransactionTimeoutMillis)
	case *kmsg.AddOffsetsToTxnRequest:
		m.addPartitions(c, t)
	case *addPartitionsRequest:
		if req.verifyOnly {
			m.verifyPartitions(c, t)
		} else {
			m.addPartitions(c, t)
		}
	case *kmsg.EndTxnRequest:
		m.endTransaction(c, t, req)
	case *kmsg.DescribeTransactionsRequest:
		m.reply(c, describe(req, t))
	case *kmsg.ListTransactionsRequest:
		m.reply(c, m.list(req, c.From.filter))
	}
}

// write changes the stored state, in memory at once and in the log when the step ends.
func (m *machine) write(id string, next state) {
	next.updated = m.now.UnixMilli()
	m.store(record{id, &next})
	m.schedule(m.transactions[id])
}

func (m *machine) store(r record) {
	m.apply(r)
	m.out.records = append(m.out.records, r)
}

// apply is the only way in which stored state changes.
func (m *machine) apply(r record) {
	switch t := m.transactions[r.id]; {
	case r.state == nil:
		delete(m.transactions, r.id)
	case t == nil:
		m.transactions[r.id] = &transaction{id: r.id, state: *r.state}
	default:
		t.state = *r.state
	}
}

// schedule starts what has to follow from a state.
func (m *machine) schedule(t *transaction) {
	switch {
	case t.phase == ongoing:
		m.timers.Set(&t.deadline, time.UnixMilli(t.started+int64(t.timeoutMillis)), func() {
			m.out.events = append(m.out.events, shard.Event{
				Level: slog.LevelInfo, Message: "aborting a transaction that has been open for longer than its timeout",
				Attrs: []any{"transactional_id", t.id, "timeout_ms", t.timeoutMillis},
			})
			m.abort(t, t.producer)
		})
	case t.ending():
		m.timers.Stop(&t.deadline)
		m.out.deliveries = append(m.out.deliveries, delivery{t.id, t.state, m.epoch})
	default:
		m.timers.Set(&t.deadline, time.UnixMilli(t.updated).Add(m.idExpiry), func() { m.store(record{id: t.id}) })
	}
}

// park keeps a call until the transaction is complete.
func (m *machine) park(t *transaction, c *call) {
	if len(t.parked) == maxParked {
		m.answer(c, protocol.ErrConcurrentTransactions)
		return
	}
	t.parked = append(t.parked, c)
	if t.deadline.Running() {
		return
	}
	m.timers.Set(&t.deadline, m.now.Add(markerWait), func() {
		for _, c := range t.parked {
			m.answer(c, protocol.ErrConcurrentTransactions)
		}
		t.parked = nil
	})
}

func (m *machine) reply(c *call, response kmsg.Response) {
	m.out.replies = append(m.out.replies, shard.Reply[args]{To: c, Response: response})
}

func (m *machine) answer(c *call, code protocol.Error) { m.reply(c, refusal(c.Request, code)) }
