package producer

import (
	"iter"
	"time"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// batch is records on their way to one partition, encoded as the broker will store them.
// The producer's lock guards it, except that buf, codec and packed belong to whoever has set writing.
type batch struct {
	part *partition
	next *batch

	buf               []byte // room for the header, then the records
	codec             compress.Codec
	count             int32
	baseTime, maxTime int64
	created           time.Duration // on the producer's clock
	charged           int           // its share of partition.bytes

	listeners []listener // in order of index
	callbacks int        // how many of them are callbacks
	listening int        // the memory that they hold
	heard     int        // how many of them tell the caller of a failure
	held      int        // how many of the others tell a consumer of it
	cohort    *cohort

	closed  bool // takes no more records
	urgent  bool // holds a record from Send
	packed  bool // compression has been tried
	writing bool

	// The rest belongs to the queue.
	number   numbering
	numbered bool
	inFlight bool
	doubt    bool // an earlier attempt may have been stored
	settled  bool
	offset   int64 // of the first record, or -1
	err      error
}

// listener is who waits for one record: a callback, a Send, or nobody.
type listener struct {
	callback func(Receipt, error)
	waiter   *waiter
	hold     core.Hold // This keeps a consumer from committing the message that the record came from.
	index    int32
	traced   bool // the callback ends a span
	unheard  bool // and does nothing else
}

func (l *listener) cost() int {
	switch {
	case l.traced:
		return callbackOverhead + spanOverhead
	case l.callback != nil || l.hold != nil:
		return callbackOverhead
	}
	return 0
}

// hasUserCallback reports whether the caller gave a callback, and not just the tracer.
func (l *listener) hasUserCallback() bool { return l.callback != nil && !l.unheard }

// entry is a record on its way into a batch.
type entry struct {
	key, value []byte
	headers    []protocol.Header
	time       int64
	size       int // encoded, as the first record of a batch
}

// deltaSlack is the most that a record grows by not being the first of its batch.
const deltaSlack = 4 + 9 + 1

// add appends a record for which buf has room.
func (b *batch) add(e *entry, offsetDelta int32, to listener) {
	if b.count == 0 {
		b.baseTime = e.time
	}
	b.maxTime = max(b.maxTime, e.time)
	b.buf = wire.AppendRecord(b.buf, offsetDelta, e.time-b.baseTime, e.key, e.value, e.headers)
	b.listen(to)
}

// listen counts one more record, and notes who waits for it.
func (b *batch) listen(to listener) {
	to.index = b.count
	b.count++
	switch {
	case to.callback != nil:
		b.callbacks++
	case to.waiter != nil:
		b.urgent, to.waiter.part = true, b.part
	case to.hold == nil:
		return
	}
	b.listeners = append(b.listeners, to)
	b.listening += to.cost()
	switch {
	case to.waiter != nil || to.hasUserCallback():
		b.heard++
	case to.hold != nil:
		b.held++
	}
}

// callbackCost is the memory that a batch holds beside its buffer, and keeps until its callbacks have run.
func (b *batch) callbackCost() int { return batchOverhead + b.listening }

// stored is a record read back from a batch.
type stored struct {
	entry
	offsetDelta int32
	to          listener
}

// records reads the batch back. Each record is valid until the next.
func (b *batch) records() iter.Seq[*stored] {
	return func(yield func(*stored) bool) {
		data, err := b.buf[wire.BatchHeaderSize:], error(nil)
		if b.codec != compress.None {
			data, err = b.codec.Decompress(nil, data)
		}
		listeners := b.listeners
		var r wire.Record
		var s stored
		for index := range b.count {
			if err == nil {
				data, err = r.Decode(data)
			}
			if err != nil {
				panic("producer: cannot read a batch that it wrote itself: " + err.Error())
			}
			s.entry = entry{key: r.Key, value: r.Value, headers: r.AppendHeaders(s.headers[:0]), time: b.baseTime + r.TimeDelta}
			s.size = wire.RecordSize(0, 0, s.key, s.value, s.headers)
			s.offsetDelta, s.to = r.OffsetDelta, listener{}
			if len(listeners) > 0 && listeners[0].index == index {
				s.to, listeners = listeners[0], listeners[1:]
			}
			if !yield(&s) {
				return
			}
		}
	}
}

// split copies the records into new batches, starting one wherever cutBefore says.
func (b *batch) split(cutBefore func(index int32) bool) []*batch {
	var pieces []*batch
	for r := range b.records() {
		if r.offsetDelta == 0 || cutBefore(r.offsetDelta) {
			pieces = append(pieces, &batch{
				part: b.part, created: b.created, cohort: b.cohort, closed: true,
				buf: make([]byte, wire.BatchHeaderSize),
			})
		}
		piece := pieces[len(pieces)-1]
		piece.add(&r.entry, piece.count, r.to)
	}
	return pieces
}

// pack compresses the records in place, once, and returns the scratch space for reuse.
func (b *batch) pack(codec compress.Codec, with *compress.Compressor, scratch []byte) []byte {
	if b.packed || codec == compress.None {
		return scratch
	}
	b.packed = true
	records := b.buf[wire.BatchHeaderSize:]
	packed, err := with.Compress(scratch[:0], records)
	if err == nil && len(packed) < len(records) { // either way, the batch is valid as it stands
		b.buf, b.codec = append(b.buf[:wire.BatchHeaderSize], packed...), codec
	}
	return packed
}

func (b *batch) seal(n numbering, attributes wire.Attributes) {
	wire.Batch(b.buf).Seal(wire.BatchHeader{
		LeaderEpoch: -1, Attributes: attributes | wire.Attributes(b.codec),
		LastOffsetDelta: b.count - 1, Count: b.count, BaseTime: b.baseTime, MaxTime: b.maxTime,
		ProducerID: n.id, ProducerEpoch: n.epoch, BaseSequence: n.sequence,
	})
}

func (b *batch) receipt(index int32) Receipt {
	receipt := Receipt{Topic: b.part.topic.name, Partition: b.part.number, Offset: -1}
	if b.offset >= 0 {
		receipt.Offset = b.offset + int64(index)
	}
	return receipt
}
