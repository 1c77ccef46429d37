package producer

import (
	"encoding/binary"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

// Below this size, copying a batch costs less than giving it a part of its own.
const smallestPart = 1 << 10

const maxKeptFraming = 1 << 20

// requestFraming is the most that a request takes beside its batches, its client id and its transactional id.
const requestFraming = 64

// batchFraming is the most that a request adds to one batch of a topic.
func batchFraming(topic string) int { return max(len(topic), len(metadata.TopicID{})) + 20 }

// requestEncoder encodes Produce requests around their batches. kmsg would copy every
// byte of them; these go from their own buffers to the socket in one vectored write.
type requestEncoder struct {
	template   kmsg.ProduceRequest // It has the version, the transactional id, acks and the timeout.
	newest     int16               // This is the version for batches whose topics all have ids.
	attributes wire.Attributes     // Every batch gets these.
	framing    []byte              // This is all that lies between the large batches.
	parts      net.Buffers
}

// chooseVersion sets the version for batches, and returns it. They go by topic id if they can, so that
// the broker refuses those that were placed and numbered for an earlier topic of the same name.
func (e *requestEncoder) chooseVersion(batches []sentBatch) int16 {
	e.template.Version = e.newest
	// Without acks the refusal would go unheard, and the records would be lost.
	if e.template.Acks == 0 || slices.ContainsFunc(batches, func(sent sentBatch) bool { return sent.topicID == metadata.TopicID{} }) {
		e.template.Version = min(e.newest, wire.LastProduceByName)
	}
	return e.template.Version
}

// encode returns the frame for batches, which are sorted by topic. It is valid until forget.
func (e *requestEncoder) encode(appendHeader func([]byte, kmsg.Request) []byte, batches []sentBatch) net.Buffers {
	flexible := e.template.IsFlexible()
	be := binary.BigEndian
	length := func(out []byte, n int) []byte {
		if flexible {
			return binary.AppendUvarint(out, uint64(n)+1)
		}
		return be.AppendUint32(out, uint32(n))
	}
	noTags := func(out []byte) []byte {
		if flexible {
			return append(out, 0)
		}
		return out
	}
	text := func(out []byte, s string) []byte {
		if flexible {
			return append(length(out, len(s)), s...)
		}
		return append(be.AppendUint16(out, uint16(len(s))), s...)
	}

	out := appendHeader(e.framing[:0], &e.template)
	if id := e.template.TransactionID; id != nil {
		out = text(out, *id)
	} else if flexible { // The id is null.
		out = append(out, 0)
	} else {
		out = append(out, 0xff, 0xff)
	}
	out = be.AppendUint16(out, uint16(e.template.Acks))
	out = be.AppendUint32(out, uint32(e.template.TimeoutMillis))
	topics := 0
	for rest := batches; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	out = length(out, topics)

	// If out moves as it grows, the parts cut so far still hold the right bytes.
	e.parts = e.parts[:0]
	cut := 0
	for len(batches) > 0 {
		n := sameTopic(batches)
		if e.template.Version > wire.LastProduceByName {
			out = append(out, batches[0].topicID[:]...)
		} else {
			out = text(out, batches[0].part.topic.name)
		}
		out = length(out, n)
		for _, sent := range batches[:n] {
			records := sent.batch.buf
			out = length(be.AppendUint32(out, uint32(sent.part.number)), len(records))
			if len(records) < smallestPart {
				out = append(out, records...)
			} else {
				e.parts = append(e.parts, out[cut:], records)
				cut = len(out)
			}
			out = noTags(out)
		}
		out, batches = noTags(out), batches[n:]
	}
	e.framing = noTags(out)
	if cut < len(e.framing) {
		e.parts = append(e.parts, e.framing[cut:])
	}
	return e.parts
}

// forget lets go of the batches, and of framing that an unusual request has swollen.
func (e *requestEncoder) forget() {
	clear(e.parts)
	if cap(e.framing) > maxKeptFraming {
		e.framing = nil
	}
}

func sameTopic(batches []sentBatch) int {
	n := 1
	for n < len(batches) && batches[n].part.topic == batches[0].part.topic {
		n++
	}
	return n
}
