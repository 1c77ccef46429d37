package frame

import (
	"bytes"
	"slices"
	"testing"

	"github.com/ottla/ottla"
)

// FuzzFraming writes again whatever it can read, and must then read the same.
func FuzzFraming(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x07\x00payload"), false)
	f.Add([]byte("\x010123456789abcdef\x04\x02\x80\x01"), true)
	f.Add([]byte("\x00\x00\x00\x00\x07\xfe\xff\xff\xff\x0f"), false)
	f.Fuzz(func(t *testing.T, data []byte, inHeader bool) {
		record := ottla.Record{Key: data}
		if inHeader {
			record.Key = []byte("payload")
			Key.SetHeader(&record, data)
		}
		first, err := Read(&record, Key)
		if err != nil {
			return
		}
		indexes, payload, err := first.Protobuf()
		if err != nil {
			return
		}
		written := AppendID(nil, int(first.ID.Number))
		if first.ID.Number == 0 {
			written, _ = AppendGUID(nil, first.ID.GUID())
		}
		written = append(AppendIndexes(written, Indexes(indexes)), payload...)
		second, _ := Read(&ottla.Record{Value: written}, Value)
		indexesAgain, payloadAgain, err := second.Protobuf()
		if err != nil || second.ID != first.ID || !bytes.Equal(payloadAgain, payload) || !slices.Equal(Indexes(indexesAgain), Indexes(indexes)) {
			t.Errorf("%q was written again as %q: %v", data, written, err)
		}
	})
}
