package share

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// Acknowledgement says what became of a run of offsets: one type for them all, or one for each.
type Acknowledgement kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// These are Kafka's types of acknowledgement. The first says that an offset has no record.
const (
	ackGap = iota
	ackAccept
	ackRelease
	ackReject
	ackRenew
)

type ackRun struct {
	first, last int64
	kind        int8
}

// runs yields the runs of offsets that have one type.
func (a Acknowledgement) runs(yield func(ackRun) bool) {
	types := a.AcknowledgeTypes
	from := 0
	for i, kind := range types {
		if kind != types[from] {
			if !yield(ackRun{a.FirstOffset + int64(from), a.FirstOffset + int64(i) - 1, types[from]}) {
				return
			}
			from = i
		}
	}
	yield(ackRun{a.FirstOffset + int64(from), a.LastOffset, types[from]})
}

// checkAcknowledgements finds the faults that do not depend on the partition. It reports whether they renew locks, and whether they do anything else.
func checkAcknowledgements(acks []Acknowledgement, isRenewAck bool) (renews, finishes bool, err error) {
	previous := int64(-1)
	for _, ack := range acks {
		types := ack.AcknowledgeTypes
		problem := ""
		switch {
		case ack.FirstOffset <= previous || ack.FirstOffset > ack.LastOffset:
			problem = "acknowledgements must be in the order of their offsets, and not overlap"
		case len(types) != 1 && int64(len(types)-1) != ack.LastOffset-ack.FirstOffset:
			problem = "an acknowledgement must have one type, or one for each offset"
		case slices.Min(types) < ackGap || slices.Max(types) > ackRenew:
			problem = "an acknowledgement has an unknown type"
		case slices.Max(types) == ackRenew && !isRenewAck:
			problem = "a request that renews locks must say so in IsRenewAck"
		}
		if problem != "" {
			return false, false, fmt.Errorf("%s: %w", problem, protocol.ErrInvalidRequest)
		}
		renews = renews || slices.Max(types) == ackRenew
		finishes = finishes || slices.Min(types) != ackRenew
		previous = ack.LastOffset
	}
	return renews, finishes, nil
}
