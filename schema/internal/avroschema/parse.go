// Package avroschema parses Avro schemas for the codecs and the server.
package avroschema

import (
	"fmt"

	"github.com/twmb/avro"

	"github.com/ottla/ottla/schema/internal/source"
)

// Parse compiles a schema that source.Resolve has gathered.
func Parse(src source.Source) (*avro.Schema, error) {
	if len(src.Imports) == 0 {
		return avro.Parse(src.Text)
	}
	var named avro.SchemaCache
	for _, imported := range src.Imports {
		if _, err := named.Parse(imported.Text); err != nil {
			return nil, fmt.Errorf("reference %.200q: %w", imported.Name, err)
		}
	}
	return named.Parse(src.Text)
}
