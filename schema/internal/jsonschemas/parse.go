// Package jsonschemas parses JSON Schemas for the codecs and the server.
package jsonschemas

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/ottla/ottla/schema/internal/source"
)

// MaxSubschemas limits the objects and booleans in a schema with its references.
// The compiler's time grows with the square of their number.
const MaxSubschemas = 10_000

// rootURL stands for the schema itself, so that relative references have a base.
const rootURL = "registry:///schema"

// Parse compiles a schema that source.Resolve has gathered. One that names no
// draft is read as draft 7, as Confluent's registry does. A $ref leads into the
// schema, its references or a draft's own schema; no file or URL is read.
func Parse(src source.Source) (*jsonschema.Schema, error) {
	root, err := parseJSON(src.Text)
	if err != nil {
		return nil, fmt.Errorf("the schema is not JSON: %w", err)
	}
	count := countSubschemas(root)
	loader := references{}
	for _, imported := range src.Imports {
		document, err := parseJSON(imported.Text)
		if err != nil {
			return nil, fmt.Errorf("reference %.200q is not JSON: %w", imported.Name, err)
		}
		count += countSubschemas(document)
		loader[strings.TrimSuffix(imported.Name, "#")] = document
	}
	if count > MaxSubschemas {
		return nil, fmt.Errorf("the schema has %d objects and booleans, and the limit is %d", count, MaxSubschemas)
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(loader)
	if err := compiler.AddResource(rootURL, root); err != nil {
		return nil, err
	}
	return compiler.Compile(rootURL)
}

func parseJSON(text string) (any, error) {
	if err := CheckLimits([]byte(text)); err != nil {
		return nil, err
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(text))
}

func countSubschemas(value any) int {
	count := 0
	switch value := value.(type) {
	case bool:
		count++
	case map[string]any:
		count++
		for _, member := range value {
			count += countSubschemas(member)
		}
	case []any:
		for _, item := range value {
			count += countSubschemas(item)
		}
	}
	return count
}

// references has the referenced documents by name. It takes the place of the compiler's loader of files.
type references map[string]any

// Load is given an address that was resolved against some $id, while a reference's
// name is as the $ref spells it. So the longest name that the address ends in counts.
func (r references) Load(address string) (any, error) {
	if document, ok := r[address]; ok {
		return document, nil
	}
	if unescaped, err := url.PathUnescape(address); err == nil {
		address = unescaped
	}
	best, bestLength := "", 0
	for name := range r {
		tail := "/" + strings.TrimLeft(name, "./")
		if strings.HasSuffix(address, tail) && (len(tail) > bestLength || len(tail) == bestLength && name < best) {
			best, bestLength = name, len(tail)
		}
	}
	if bestLength == 0 {
		return nil, errors.New("it is not among the schema's references, and no file or URL is ever read")
	}
	return r[best], nil
}
