package avroschema

import (
	"encoding/json"
	"testing"

	"github.com/ottla/ottla/schema/internal/source"
)

// FuzzSchemaAndRecord holds the scanner and the printer to the library: a record that it reads and writes again must print.
func FuzzSchemaAndRecord(f *testing.F) {
	for _, text := range []string{
		`{"type":"record","name":"a.R","fields":[{"name":"e","type":{"type":"enum","name":"E","namespace":"","symbols":["A","B"]}},{"name":"f","type":"E"},{"name":"r","type":["null",{"type":"R"}]}]}`,
		`{"type":"error","name":"R","fields":[{"name":"a","type":["null","Later"]},{"name":"b","type":{"type":"fixed","name":"Later","size":1}}]}`,
		`{"type":"record","name":"R","fields":[{"name":"flat","type":"array","items":"int"},{"name":"d","type":"bytes","logicalType":"decimal","precision":4}]}`,
		`{"type":"map","values":["null",{"type":"bytes","logicalType":"decimal","precision":4,"scale":1},"float"],"fields":[]}`,
	} {
		for _, data := range []string{"\x00", "\x00\x00", "\x00\x00\x00", "\x02\x02\x00\x00", "\x02\x00\x02\x02\x07\x00"} {
			f.Add(text, []byte(data))
		}
	}
	f.Fuzz(func(t *testing.T, text string, data []byte) {
		s, err := New(source.Source{Text: text})
		if err != nil {
			return
		}
		if printed, err := s.ToJSON(data); err == nil && !json.Valid(printed) {
			t.Errorf("not JSON: %q", printed)
		}
		var value any
		if s.Decode(data, &value) != nil {
			return
		}
		if again, err := s.Append(nil, value); err == nil {
			if _, err := s.ToJSON(again); err != nil {
				t.Errorf("%q in %s: %v", again, text, err)
			}
		}
	})
}

func TestADefaultThatFitsAMapIsNotTakenForARecursiveRecord(t *testing.T) {
	const text = `{"type":"record","name":"A","fields":[{"name":"y","default":{},"type":[{"type":"map","values":"int"},"A"]}]}`
	if _, err := New(source.Source{Text: text}); err != nil {
		t.Error(err)
	}
}
