package api

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/internal/wire"
)

const (
	// Records below this size are copied into the reply: one write for many
	// partitions is cheaper than a write and a sendfile for each.
	sendfileThreshold = 16 << 10
	// copyLimit is how many copied bytes gather before they are written.
	copyLimit = 256 << 10
)

// fetchResponse is a Fetch response whose records are still in their segments.
// It encodes itself, because kmsg would need them as bytes.
type fetchResponse struct {
	*kmsg.FetchResponse
	// Both are in the order of the response's partitions, which are slices of results.
	targets []*fetchTarget
	results []kmsg.FetchResponseTopicPartition
}

// layOut fills the response from the targets, with an entry for each run of them in one topic.
func (r *fetchResponse) layOut() {
	r.results, r.Topics = make([]kmsg.FetchResponseTopicPartition, len(r.targets)), []kmsg.FetchResponseTopic{}
	first := 0
	for i, t := range r.targets {
		r.results[i] = t.result
		if end := i + 1; end == len(r.targets) || r.targets[end].ref != t.ref {
			r.Topics = append(r.Topics, kmsg.FetchResponseTopic{Topic: t.ref.Name, TopicID: t.ref.ID, Partitions: r.results[first:end:end]})
			first = end
		}
	}
}

func (r *fetchResponse) release() {
	for _, t := range r.targets {
		t.release()
	}
}

// InMemory reads the records into the response, for a test's hook.
func (r *fetchResponse) InMemory() kmsg.Response {
	defer r.release()
	for i, t := range r.targets {
		if t.records.Len() > 0 {
			records, err := t.records.AppendTo(nil)
			r.results[i].ErrorCode = errorCode(err)
			if err == nil {
				r.results[i].RecordBatches = records
			}
		}
	}
	return r.FetchResponse
}

// WriteFrame sends the whole frame. It uses buffer for scratch space.
func (r *fetchResponse) WriteFrame(socket io.Writer, buffer *[]byte, correlationID int32) (err error) {
	defer r.release()
	outline, gaps := r.appendOutline(wire.AppendResponseHeader((*buffer)[:0], r.FetchResponse, correlationID))
	size := int64(len(outline) - 4)
	for _, g := range gaps {
		size += int64(g.records.Len())
	}
	if size > math.MaxInt32 {
		return fmt.Errorf("%w: its reply of %d bytes does not fit in a frame", server.ErrRefused, size)
	}
	binary.BigEndian.PutUint32(outline, uint32(size))

	// What is to be written next gathers behind the outline, in the same buffer.
	out, sent := outline, 0
	defer func() { *buffer = out }()
	flush := func() error {
		_, err := socket.Write(out[len(outline):])
		out = out[:len(outline)]
		return err
	}
	for _, g := range gaps {
		out, sent = append(out, outline[sent:g.at]...), g.at
		if g.records.Len() >= sendfileThreshold {
			err = flush()
			if err == nil {
				_, err = g.records.WriteTo(socket)
			}
		} else {
			out, err = g.records.AppendTo(out)
			if err == nil && len(out)-len(outline) >= copyLimit {
				err = flush()
			}
		}
		if err != nil {
			return err
		}
	}
	out = append(out, outline[sent:]...)
	if len(out) == len(outline) {
		return nil
	}
	return flush()
}

// gap is a place in the outline where records belong.
type gap struct {
	at      int
	records *log.Slice
}

// appendOutline encodes the response's body without its records.
func (r *fetchResponse) appendOutline(dst []byte) ([]byte, []gap) {
	e := encoder{dst, r.IsFlexible()}
	var gaps []gap
	e.int32(r.ThrottleMillis)
	if r.Version >= 7 {
		e.int16(r.ErrorCode)
		e.int32(r.SessionID)
	}
	e.length(len(r.Topics))
	targets := r.targets
	for _, topic := range r.Topics {
		if r.Version >= firstFetchWithIDs {
			e.dst = append(e.dst, topic.TopicID[:]...)
		} else {
			e.string(topic.Topic)
		}
		e.length(len(topic.Partitions))
		for i := range topic.Partitions {
			t, result := targets[i], &topic.Partitions[i]
			e.partitionHeader(result, r.Version)
			e.length(t.records.Len())
			if t.records.Len() > 0 {
				gaps = append(gaps, gap{len(e.dst), &t.records})
			}
			e.partitionTags(result)
		}
		targets = targets[len(topic.Partitions):]
		e.noTags()
	}
	e.responseTags(r.FetchResponse)
	return e.dst, gaps
}

type encoder struct {
	dst      []byte
	flexible bool
}

func (e *encoder) partitionHeader(p *kmsg.FetchResponseTopicPartition, version int16) {
	e.int32(p.Partition)
	e.int16(p.ErrorCode)
	e.int64(p.HighWatermark)
	e.int64(p.LastStableOffset)
	if version >= 5 {
		e.int64(p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		e.length(-1)
	} else {
		e.length(len(p.AbortedTransactions))
	}
	for _, aborted := range p.AbortedTransactions {
		e.int64(aborted.ProducerID)
		e.int64(aborted.FirstOffset)
		e.noTags()
	}
	if version >= 11 {
		e.int32(p.PreferredReadReplica)
	}
}

func (e *encoder) partitionTags(p *kmsg.FetchResponseTopicPartition) {
	const divergingEpochTag, currentLeaderTag = 0, 1
	switch { // An error comes with no diverging epoch, and a leader only with an error.
	case e.flexible && p.DivergingEpoch.EndOffset >= 0:
		e.dst = append(e.dst, 1, divergingEpochTag, 4+8+1)
		e.int32(p.DivergingEpoch.Epoch)
		e.int64(p.DivergingEpoch.EndOffset)
	case e.flexible && p.CurrentLeader.LeaderID >= 0:
		e.dst = append(e.dst, 1, currentLeaderTag, 4+4+1)
		e.int32(p.CurrentLeader.LeaderID)
		e.int32(p.CurrentLeader.LeaderEpoch)
	}
	e.noTags() // These are the tags of the field above, or else of the partition.
}

func (e *encoder) responseTags(r *kmsg.FetchResponse) {
	const brokersTag = 0
	if len(r.Brokers) == 0 {
		e.noTags()
		return
	}
	field := encoder{flexible: true}
	field.length(len(r.Brokers))
	for _, b := range r.Brokers {
		field.int32(b.NodeID)
		field.string(b.Host)
		field.int32(b.Port)
		if b.Rack == nil {
			field.length(-1)
		} else {
			field.string(*b.Rack)
		}
		field.noTags()
	}
	e.dst = append(binary.AppendUvarint(append(e.dst, 1, brokersTag), uint64(len(field.dst))), field.dst...)
}

func (e *encoder) int16(v int16) { e.dst = binary.BigEndian.AppendUint16(e.dst, uint16(v)) }

func (e *encoder) int32(v int32) { e.dst = binary.BigEndian.AppendUint32(e.dst, uint32(v)) }

func (e *encoder) int64(v int64) { e.dst = binary.BigEndian.AppendUint64(e.dst, uint64(v)) }

// length begins an array or bytes. A null has the length -1.
func (e *encoder) length(n int) {
	if e.flexible {
		e.dst = binary.AppendUvarint(e.dst, uint64(n+1))
	} else {
		e.int32(int32(n))
	}
}

func (e *encoder) string(s string) {
	if e.flexible {
		e.length(len(s))
	} else {
		e.int16(int16(len(s)))
	}
	e.dst = append(e.dst, s...)
}

func (e *encoder) noTags() {
	if e.flexible {
		e.dst = append(e.dst, 0)
	}
}
