package producer

import (
	"encoding/binary"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
)

// Below this size, copying a batch costs less than giving it a part of its own.
const smallestPart = 1 << 10

// requestRoom is how many bytes of a request are left for batches and their framing.
func (p *Producer) requestRoom() int {
	room := p.cfg.MaxRequestBytes - 64 - len(p.client.ClientID())
	if p.txn != nil {
		room -= len(p.txn.id)
	}
	return room
}

// batchFraming is the most that a request adds to one batch of a topic.
func batchFraming(topic string) int { return len(topic) + 20 }

// request encodes Produce requests around their batches. kmsg would copy every
// byte of them; these go from their own buffers to the socket in one vectored write.
type request struct {
	template   kmsg.ProduceRequest // version, transactional id, acks and timeout
	attributes wire.Attributes     // of every batch
	glue       []byte              // all that lies between the large batches
	parts      net.Buffers
}

// encode returns the frame for seats, which are sorted by topic. It is valid until forget.
func (r *request) encode(appendHeader func([]byte, kmsg.Request) []byte, seats []seat) net.Buffers {
	flexible := r.template.IsFlexible()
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

	out := appendHeader(r.glue[:0], &r.template)
	if id := r.template.TransactionID; id != nil {
		out = text(out, *id)
	} else if flexible { // a null one
		out = append(out, 0)
	} else {
		out = append(out, 0xff, 0xff)
	}
	out = be.AppendUint16(out, uint16(r.template.Acks))
	out = be.AppendUint32(out, uint32(r.template.TimeoutMillis))
	topics := 0
	for rest := seats; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	out = length(out, topics)

	// If out moves as it grows, the parts cut so far still hold the right bytes.
	r.parts = r.parts[:0]
	cut := 0
	for len(seats) > 0 {
		n := sameTopic(seats)
		out = length(text(out, seats[0].part.topic.name), n)
		for _, seat := range seats[:n] {
			records := seat.batch.buf
			out = length(be.AppendUint32(out, uint32(seat.part.number)), len(records))
			if len(records) < smallestPart {
				out = append(out, records...)
			} else {
				r.parts, cut = append(r.parts, out[cut:], records), len(out)
			}
			out = noTags(out)
		}
		out, seats = noTags(out), seats[n:]
	}
	if r.glue = noTags(out); cut < len(r.glue) {
		r.parts = append(r.parts, r.glue[cut:])
	}
	return r.parts
}

// forget lets go of the batches, and of glue that an unusual request has swollen.
func (r *request) forget() {
	clear(r.parts)
	if cap(r.glue) > 1<<20 {
		r.glue = nil
	}
}

func sameTopic(seats []seat) int {
	n := 1
	for n < len(seats) && seats[n].part.topic == seats[0].part.topic {
		n++
	}
	return n
}
