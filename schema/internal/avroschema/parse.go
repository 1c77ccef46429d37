// Package avroschema parses Avro schemas for the codecs and the server, and reads and writes their records.
package avroschema

import (
	"fmt"

	"github.com/twmb/avro"

	"github.com/ottla/ottla/schema/internal/source"
)

// Parse compiles a schema that source.Resolve has gathered.
func Parse(src source.Source) (*avro.Schema, error) {
	if err := checkDefaults(src); err != nil {
		return nil, err
	}
	all, err := parseEach(src)
	if err != nil {
		return nil, err
	}
	return all[len(all)-1], nil
}

// parseEach returns the imports, and then the schema itself.
func parseEach(src source.Source) (all []*avro.Schema, err error) {
	if len(src.Imports) == 0 {
		root, err := avro.Parse(src.Text)
		return append(all, root), err
	}
	var named avro.SchemaCache
	for _, imported := range src.Imports {
		parsed, err := named.Parse(imported.Text)
		if err != nil {
			return nil, fmt.Errorf("reference %.200q: %w", imported.Name, err)
		}
		all = append(all, parsed)
	}
	root, err := named.Parse(src.Text)
	return append(all, root), err
}
