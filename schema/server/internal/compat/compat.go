// Package compat tells whether two schemas are the same, and whether one can read what the other wrote.
package compat

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/internal/source"
)

// Schema is a schema that has been parsed.
type Schema struct {
	// Text is what a registry stores: JSON without spaces, or a .proto file as it was written.
	Text string
	// Digest is the same for texts that differ only in layout. Registries store it, so it must never change.
	Digest string

	format schema.Format
	source source.Source
	// The format says which one of these is set.
	avro     *avroSchema
	protobuf protoreflect.FileDescriptor
	json     *jsonschema.Schema
}

// Parse compiles a schema that source.Resolve has gathered.
func Parse(ctx context.Context, format schema.Format, src source.Source) (s *Schema, err error) {
	s = &Schema{format: format, source: src}
	var canonical []byte
	switch format {
	case schema.Avro:
		canonical, err = s.parseAvro()
	case schema.Protobuf:
		canonical, err = s.parseProtobuf(ctx)
	case schema.JSONSchema:
		canonical, err = s.parseJSONSchema()
	default:
		err = fmt.Errorf("the schemaType %.40q is not AVRO, PROTOBUF or JSON", format)
	}
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(append([]byte(format), canonical...))
	s.Digest = hex.EncodeToString(digest[:])
	return s, nil
}

func compactJSON(text string) (string, error) {
	var compact bytes.Buffer
	err := json.Compact(&compact, []byte(text))
	return compact.String(), err
}

// InForm returns the text in one of the forms that Confluent's clients ask for:
// "resolved" for Avro, and "serialized" for Protobuf. Any other means Text.
func (s *Schema) InForm(form string) (string, error) {
	switch {
	case s.format == schema.Avro && strings.EqualFold(form, "resolved"):
		return s.avro.resolved()
	case s.format == schema.Protobuf && strings.EqualFold(form, "serialized"):
		return s.serialized()
	}
	return s.Text, nil
}

// Check returns why reader cannot read all that writer may have written, or nothing if it can.
func Check(reader, writer *Schema) (messages []string) {
	var found problems
	work := new(budget)
	switch {
	case reader.format != writer.format:
		found = problemf("the reader is in %s, and the writer in %s", reader.format, writer.format)
	case reader.format == schema.Avro:
		found = checkAvro(work, reader.avro.root, writer.avro.root)
	case reader.format == schema.Protobuf:
		found = checkProtobuf(work, reader.protobuf, writer.protobuf)
	case !isSameSource(reader, writer):
		found = checkJSONSchema(work, reader.json, writer.json)
	}
	if work.exhausted {
		found = problemf("compatibility cannot be decided in %d steps and %d levels of nested types", maxSteps, maxDepth)
	}
	for _, p := range found {
		if p.path != "" {
			p.text = "at " + strings.TrimPrefix(p.path, ".") + ", " + p.text
		}
		messages = append(messages, p.text)
	}
	return messages
}

func isSameSource(a, b *Schema) bool {
	same := a.Digest == b.Digest && len(a.source.Imports) == len(b.source.Imports)
	for i := 0; same && i < len(a.source.Imports); i++ {
		same = a.source.Imports[i] == b.source.Imports[i]
	}
	return same
}
