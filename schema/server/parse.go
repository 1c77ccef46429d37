package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/internal/source"
	"github.com/ottla/ottla/schema/server/internal/compat"
	"github.com/ottla/ottla/schema/server/internal/store"
)

// schemaRequest is the body of a request to register, look up or check a schema.
type schemaRequest struct {
	Text       string            `json:"schema"`
	Type       string            `json:"schemaType"`
	References []store.Reference `json:"references"`
	Metadata   json.RawMessage   `json:"metadata"`
	RuleSet    json.RawMessage   `json:"ruleSet"`
	// These are for an import. Each is zero if the registry is to choose it.
	ID      int    `json:"id"`
	Version int    `json:"version"`
	GUID    string `json:"guid"`
}

func (r schemaRequest) isImport() bool { return r.ID != 0 }

func readSchemaRequest(c *call) (r schemaRequest, err error) {
	if err := c.decode(&r); err != nil {
		return r, err
	}
	r.Type = cmp.Or(strings.ToUpper(r.Type), string(schema.Avro))
	r.ID, r.Version = max(r.ID, 0), max(r.Version, 0) // Java's client says -1 for none.
	switch {
	case strings.TrimSpace(r.Text) == "":
		return r, errorf(codeInvalidSchema, `The request has no schema; send one like {"schema": "\"string\""}.`)
	case len(r.Text) > source.MaxSize:
		return r, errorf(codeSchemaTooLarge, "The schema has %d bytes, and the limit is %d.", len(r.Text), source.MaxSize)
	case len(r.References) > source.MaxReferences:
		return r, errorf(codeInvalidSchema, "The schema has %d references, and the limit is %d.", len(r.References), source.MaxReferences)
	case int64(max(r.ID, r.Version)) > math.MaxInt32:
		return r, errorf(codeInvalidSchema, "An id or a version is at most %d.", math.MaxInt32)
	}
	r.Metadata, err = sortedObject("metadata", r.Metadata)
	if err != nil {
		return r, err
	}
	r.RuleSet, err = sortedObject("ruleSet", r.RuleSet)
	return r, err
}

// sortedObject gives equal objects equal bytes, and nil to one that is empty or left out.
func sortedObject(name string, text json.RawMessage) (json.RawMessage, error) {
	if text == nil {
		return nil, nil
	}
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if source.Depth([]byte(text), false) > source.MaxDepth || decoder.Decode(&object) != nil {
		return nil, errorf(http.StatusBadRequest, "The field %q must be an object of at most %d levels.", name, source.MaxDepth)
	}
	if len(object) == 0 {
		return nil, nil
	}
	return json.Marshal(object)
}

// parse returns the schema as it would be stored, though without an id.
func (r schemaRequest) parse(ctx context.Context, state *store.State) (s store.Schema, parsed *compat.Schema, err error) {
	s = store.Schema{Type: r.Type, Text: r.Text, Metadata: r.Metadata, RuleSet: r.RuleSet}
	for _, ref := range r.References {
		ref.Subject = strings.TrimPrefix(ref.Subject, ":.:")
		v, err := findVersion(state, ref.Subject, ref.Version, isLive)
		if err != nil {
			return s, nil, errorf(codeInvalidSchema, "Invalid schema: the reference %.200q is to version %d of the subject %.200q, which is not registered.", ref.Name, ref.Version, ref.Subject)
		}
		ref.Version = v.Number
		if !slices.Contains(s.References, ref) {
			s.References = append(s.References, ref)
		}
	}
	parsed, err = compile(ctx, state, s)
	if ctx.Err() != nil {
		return s, nil, ctx.Err()
	}
	if err == nil && len(parsed.Text) > source.MaxSize {
		err = fmt.Errorf("as text it has %d bytes, and the limit is %d", len(parsed.Text), source.MaxSize)
	}
	if err != nil {
		return s, nil, errorf(codeInvalidSchema, "Invalid schema of type %.40s: %.2000s", r.Type, err.Error())
	}
	s.Text, s.Digest = parsed.Text, parsed.Digest
	return s, parsed, nil
}

// parse compiles a schema that is stored.
func parse(ctx context.Context, state *store.State, s store.Schema) (*compat.Schema, error) {
	parsed, err := compile(ctx, state, s)
	if err != nil {
		return nil, fmt.Errorf("parse schema %d: %w", s.ID, err)
	}
	return parsed, nil
}

// compile takes references from the registry, and from nowhere else.
func compile(ctx context.Context, state *store.State, s store.Schema) (*compat.Schema, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	src, err := source.Resolve(ctx, asSchema(s), func(_ context.Context, ref schema.Reference) (schema.Schema, error) {
		v, _ := state.Version(ref.Subject, ref.Version)
		referenced, found := state.Schema(v.ID)
		if !found {
			return schema.Schema{}, errors.New("it is not registered")
		}
		return asSchema(referenced), nil
	})
	if err != nil {
		return nil, err
	}
	return compat.Parse(ctx, schema.Format(s.Type), src)
}

func asSchema(s store.Schema) schema.Schema {
	converted := schema.Schema{Format: schema.Format(s.Type), Text: s.Text}
	for _, ref := range s.References {
		converted.References = append(converted.References, schema.Reference(ref))
	}
	return converted
}
