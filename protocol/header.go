package protocol

// Header is a key and a value attached to a record. Keys may repeat, and a nil
// value is distinct from an empty one.
type Header struct {
	Key   string
	Value []byte
}
