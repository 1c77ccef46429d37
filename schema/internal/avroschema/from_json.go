package avroschema

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/avro"

	"github.com/ottla/ottla/schema/internal/source"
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
	return dst, s.CheckKept(given, dst[start:])
}

// CheckKept refuses a value of maps and slices that has a key which its record lacks. The library drops those in silence.
func (s *Schema) CheckKept(given any, data []byte) error {
	var kept any
	if err := s.Decode(data, &kept); err != nil {
		return err
	}
	return s.checkKept(given, kept)
}

func (s *Schema) checkKept(given, kept any) error {
	switch given := given.(type) {
	case []any:
		items, _ := kept.([]any)
		for i := range min(len(given), len(items)) {
			if err := s.checkKept(given[i], items[i]); err != nil {
				return err
			}
		}
	case map[string]any:
		fields, isMap := kept.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(given)) {
			var err error
			switch field, ok := fields[name]; {
			case ok:
				err = source.InField(name, s.checkKept(given[name], field))
			case len(given) == 1 && (!isMap || s.isTag(name)):
				err = s.checkKept(given[name], kept)
			default:
				err = source.InField(name, errors.New("the schema has no such field"))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// isTag reports whether a name can stand for a union's branch that is a record or a map.
func (s *Schema) isTag(name string) bool {
	return name == "map" || slices.ContainsFunc(s.types, func(l *layout) bool {
		return l.Type == "record" && (l.name == name || shortName(l.name) == name)
	})
}
