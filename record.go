package ottla

import (
	"slices"
	"time"

	"github.com/ottla/ottla/protocol"
)

// Record is what a producer sends and a consumer receives. A nil Key or Value is
// Kafka's null, which is distinct from an empty one; a nil Value is a tombstone.
//
// It has no partition: the producer picks one from the key, unless the call names one.
type Record struct {
	Topic      string
	Key, Value []byte
	Headers    []Header
	// Time is kept to the millisecond. When sending, zero means now.
	Time time.Time
}

// Header returns the value of the last header with the given key, and whether there is one.
func (r Record) Header(key string) (value []byte, ok bool) {
	for _, header := range slices.Backward(r.Headers) {
		if header.Key == key {
			return header.Value, true
		}
	}
	return nil, false
}

// Header is a key and a value attached to a record. Keys may repeat.
type Header = protocol.Header

// Offset is how far a group has read in one partition, as it is committed.
type Offset struct {
	// Offset is that of the next record to read.
	Offset int64
	// LeaderEpoch, if HasEpoch, is that of the record before. It lets the next
	// reader notice that the log was truncated.
	LeaderEpoch int32
	HasEpoch    bool
	// Metadata is the user's own, and is stored with the offset. Brokers allow 4096 bytes by default.
	Metadata string
}
