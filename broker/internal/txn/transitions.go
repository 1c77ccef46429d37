package txn

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// firstBumpingEnd is the first version of EndTxn that raises the epoch.
const firstBumpingEnd = 5

// initProducer gives the id to its sender, and fences whoever had it. A sender that says
// which producer it is gets the next epoch only if nobody has taken over.
func (m *machine) initProducer(c *call, t *transaction, timeoutMillis int32) {
	from := c.From.producer
	next := state{producer: producer{c.From.spareID, 0}, former: from, nextID: -1, phase: empty, timeoutMillis: timeoutMillis, started: -1}
	repeated := t != nil && from.id >= 0 && from == t.former && t.phase != ongoing
	switch {
	case t == nil:
	case from.id >= 0 && from != t.producer && from != t.successor() && !repeated:
		m.answer(c, protocol.ErrProducerFenced)
		return
	case t.phase == ongoing:
		m.abort(t, from)
		fallthrough
	case t.ending():
		m.park(t, c)
		return
	case repeated && t.producer.epoch < maxEpoch:
		next.producer = t.producer // The epoch has been raised already, for this sender.
	case !t.producer.exhausted():
		next.producer = producer{t.producer.id, t.producer.epoch + 1}
	}
	m.write(c.From.id, next)
	resp := c.Request.ResponseKind().(*kmsg.InitProducerIDResponse)
	resp.ProducerID, resp.ProducerEpoch = next.producer.id, next.producer.epoch
	m.reply(c, resp)
}

// check fences a request that is not from the id's producer. The transaction may be nil.
func (t *transaction) check(from producer) protocol.Error {
	switch {
	case t == nil:
		return protocol.ErrInvalidProducerIDMapping
	case from == t.successor() && from.epoch < maxEpoch:
		return noError
	case from.id == t.producer.id || from == t.former:
		return protocol.ErrProducerFenced
	}
	return protocol.ErrInvalidProducerIDMapping
}

func (t *transaction) has(tp metadata.TopicPartition) bool {
	_, found := slices.BinarySearchFunc(t.partitions, tp, comparePartitions)
	return found && t.phase == ongoing
}

func (m *machine) addPartitions(c *call, t *transaction) {
	code := t.check(c.From.producer)
	switch {
	case code != noError:
	case t.ending():
		m.park(t, c)
		return
	case slices.ContainsFunc(c.From.partitions, func(tp metadata.TopicPartition) bool { return !t.has(tp) }):
		next := t.state
		if t.phase != ongoing {
			next.phase = ongoing
			next.started = m.now.UnixMilli()
			next.partitions = nil
		}
		next.partitions = slices.Concat(next.partitions, c.From.partitions)
		slices.SortFunc(next.partitions, comparePartitions)
		next.partitions = slices.Compact(next.partitions)
		m.write(t.id, next)
	}
	m.answer(c, code)
}

// verifyPartitions never waits: a write that comes while a transaction is ending is late, and must not join the next.
func (m *machine) verifyPartitions(c *call, t *transaction) {
	if code := t.check(c.From.producer); code != noError {
		m.answer(c, code)
		return
	}
	resp := &addPartitionsResponse{codes: make([]protocol.Error, len(c.From.partitions))}
	for i, tp := range c.From.partitions {
		if !t.has(tp) {
			resp.codes[i] = protocol.ErrTransactionAbortable
		}
	}
	m.reply(c, resp)
}

func (m *machine) endTransaction(c *call, t *transaction, req *kmsg.EndTxnRequest) {
	from, bumps := c.From.producer, req.Version >= firstBumpingEnd
	code := t.check(from)
	decided := t != nil && t.phase != ongoing && t.phase != empty
	switch {
	case decided && (bumps && t.bumped && from == t.former && t.successor().epoch < maxEpoch || !bumps && code == noError):
		// It has been decided before, by an earlier try or by the timeout.
		code = noError
		if req.Commit != t.committed() {
			code = protocol.ErrInvalidTxnState
		}
	case code != noError:
	case t.ending():
		m.park(t, c)
		return
	case t.phase == ongoing || bumps && !req.Commit: // An abort of nothing still fences writes that are on their way.
		m.decide(t, req.Commit, bumps, c.From.spareID)
	default:
		code = protocol.ErrInvalidTxnState
	}
	resp := refusal(req, code).(*kmsg.EndTxnResponse)
	if code == noError {
		resp.ProducerID, resp.ProducerEpoch = t.successor().id, t.successor().epoch
	}
	m.reply(c, resp)
}

// decide ends a transaction as its producer asks.
func (m *machine) decide(t *transaction, commit, bump bool, spareID int64) {
	next := t.state
	next.phase = prepareAbort
	next.bumped = bump
	next.former = noProducer()
	if commit {
		next.phase = prepareCommit
	}
	if t.phase != ongoing {
		next.started = m.now.UnixMilli()
	}
	if bump {
		next.former = t.producer
		next.producer.epoch++
		if t.producer.exhausted() {
			next.nextID = spareID
		}
	}
	m.write(t.id, next)
}

// abort ends an ongoing transaction without its producer. The new epoch keeps out that producer's writes,
// and is open to former, if that is anybody.
func (m *machine) abort(t *transaction, former producer) {
	next := t.state
	next.phase = prepareAbort
	next.bumped = true
	next.former = former
	next.producer.epoch++
	m.write(t.id, next)
}

func (m *machine) complete(t *transaction) {
	next := t.state
	next.phase = completeAbort
	next.partitions = nil
	next.producer = t.successor()
	next.nextID = -1
	if t.committed() {
		next.phase = completeCommit
	}
	parked := t.parked
	t.parked = nil
	m.write(t.id, next)
	for _, c := range parked {
		m.serve(c)
	}
}
