// Package source gathers a schema's text with that of all its references, under
// the limits that the codecs and the server share. The parsers read nothing else.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ottla/ottla/schema"
)

// The limits on a schema.
const (
	// MaxSize is for the text of one schema, and MaxTotalSize for it with its references.
	MaxSize      = 1 << 20
	MaxTotalSize = 8 << 20
	// MaxDepth is how deeply brackets may nest in the text.
	MaxDepth = 200
	// MaxReferences counts those of references too, and MaxReferenceDepth is their longest chain.
	MaxReferences     = 256
	MaxReferenceDepth = 32
)

// Source is all the text that a schema needs.
type Source struct {
	Text string
	// Imports has each referenced schema once for each name, after those that it refers to.
	Imports []Import
}

// Import is a referenced schema, under the name that the reference gives it.
type Import struct {
	schema.Reference
	Text string
}

// Size returns the length of all the text.
func (s Source) Size() int {
	size := len(s.Text)
	for _, imported := range s.Imports {
		size += len(imported.Text)
	}
	return size
}

// Fetch returns the schema that a reference points to.
type Fetch = func(context.Context, schema.Reference) (schema.Schema, error)

// Resolve follows a schema's references. It wraps the errors of fetch. If one
// name stands for several versions, the one that is met first counts, and a
// schema's own references are met before those of its references.
func Resolve(ctx context.Context, root schema.Schema, fetch Fetch) (Source, error) {
	r := resolver{fetch: fetch, format: cmp.Or(root.Format, schema.Avro), chosen: map[string]schema.Reference{}, followed: map[string]bool{}}
	text, err := r.visit(ctx, root, 0)
	return Source{Text: text, Imports: r.imports}, err
}

type resolver struct {
	fetch    Fetch
	format   schema.Format
	chosen   map[string]schema.Reference
	followed map[string]bool
	imports  []Import
	size     int
}

// visit adds the references of s to the imports, and returns its text.
func (r *resolver) visit(ctx context.Context, s schema.Schema, depth int) (string, error) {
	r.size += len(s.Text)
	switch format := cmp.Or(s.Format, schema.Avro); {
	case format != r.format:
		return "", fmt.Errorf("it is in %s, and the schema that refers to it in %s", format, r.format)
	case len(s.Text) > MaxSize:
		return "", fmt.Errorf("the schema has %d bytes, and the limit is %d", len(s.Text), MaxSize)
	case r.size > MaxTotalSize:
		return "", fmt.Errorf("the schema and its references have more than the limit of %d bytes", MaxTotalSize)
	case depth > MaxReferenceDepth:
		return "", fmt.Errorf("a chain of references is longer than the limit of %d", MaxReferenceDepth)
	case Depth(s.Text, r.format == schema.Protobuf) > MaxDepth:
		return "", fmt.Errorf("the schema nests deeper than the limit of %d levels", MaxDepth)
	}
	text := strings.TrimPrefix(s.Text, "\ufeff")
	if err := checkNames(text, r.format); err != nil {
		return "", err
	}
	for _, reference := range s.References {
		if _, known := r.chosen[reference.Name]; !known {
			r.chosen[reference.Name] = reference
		}
		switch {
		case reference.Name == "" || reference.Subject == "":
			return "", errors.New("a reference needs a name, a subject and a version")
		case len(r.chosen) > MaxReferences || len(s.References) > MaxReferences:
			return "", fmt.Errorf("the schema has more than the limit of %d references", MaxReferences)
		}
	}
	for _, reference := range s.References {
		if err := r.follow(ctx, r.chosen[reference.Name], depth+1); err != nil {
			return "", fmt.Errorf("reference %.200q: %w", reference.Name, err)
		}
	}
	return text, nil
}

func (r *resolver) follow(ctx context.Context, reference schema.Reference, depth int) error {
	if r.followed[reference.Name] {
		return nil // A cycle ends here too. The parser decides whether its format allows one.
	}
	r.followed[reference.Name] = true
	s, err := r.fetch(ctx, reference)
	if err != nil {
		return err
	}
	text, err := r.visit(ctx, s, depth)
	r.imports = append(r.imports, Import{reference, text})
	return err
}

// Depth returns how deeply brackets nest in JSON, or else in Protobuf's
// language, leaving out strings and comments.
func Depth[Text string | []byte](text Text, protobuf bool) int {
	depth, deepest := 0, 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '{' || c == '[' || protobuf && c == '<':
			depth++
			deepest = max(deepest, depth)
		case c == '}' || c == ']' || protobuf && c == '>':
			depth = max(0, depth-1)
		case c == '"' || protobuf && c == '\'':
			i++
			for ; i < len(text) && text[i] != c; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case protobuf && c == '/' && i+1 < len(text) && text[i+1] == '/':
			for i < len(text) && text[i] != '\n' {
				i++
			}
		case protobuf && c == '/' && i+1 < len(text) && text[i+1] == '*':
			i += 3
			for i < len(text) && (text[i-1] != '*' || text[i] != '/') {
				i++
			}
		}
	}
	return deepest
}
