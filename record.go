package ottla

import (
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

// Header is a key and a value attached to a record. Keys may repeat.
type Header = protocol.Header
