package avroschema

import (
	"bytes"
	"encoding/json"

	"github.com/twmb/avro"
)

// AppendJSON encodes a value that is given as JSON, with bare or tagged unions.
func (s *Schema) AppendJSON(dst, text []byte) ([]byte, error) {
	var given, value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&given); err != nil {
		return nil, err
	}
	if err := s.compiled.DecodeJSON(text, &value, avro.TaggedUnions()); err != nil {
		return nil, explain(err)
	}
	start := len(dst)
	dst, err := s.Append(dst, value)
	if err != nil {
		return nil, err
	}
	return dst, keptChecker{Schema: s, fromJSON: true}.checkRecord(given, dst[start:])
}
