package source

import (
	"encoding/json"
	"fmt"
	"strings"
	"text/scanner"

	"github.com/ottla/ottla/schema"
)

// The parsers spell out a full name for each thing in a schema, so one long name
// around many short ones would take time and memory as the product of the two.
const (
	// MaxName is for an Avro name or namespace, a JSON Schema's $id, and the names of nested Protobuf messages together.
	MaxName = 1 << 10
	// MaxPath is for the keys that lead to a place in JSON, together.
	MaxPath = 8 << 10
)

// ErrLongName is the error for a schema that is over MaxName.
var ErrLongName = fmt.Errorf("a name in the schema is longer than the limit of %d bytes", MaxName)

// checkNames leaves a malformed text for its parser to refuse.
func checkNames(text string, format schema.Format) error {
	switch format {
	case schema.Protobuf:
		return checkProtobufNames(text)
	case schema.Avro:
		return checkJSONNames(text, "name", "namespace")
	}
	return checkJSONNames(text, "$id", "id")
}

func checkProtobufNames(text string) error {
	var s scanner.Scanner
	s.Init(strings.NewReader(text))
	s.Mode, s.Error = scanner.ScanIdents|scanner.ScanStrings|scanner.ScanChars|scanner.ScanComments|scanner.SkipComments, func(*scanner.Scanner, string) {}
	scopes := []int{0} // Each is the length of an open block's name with those around it.
	longest := 0       // It is that of the longest identifier in the statement so far.
	for token := s.Scan(); token != scanner.EOF; token = s.Scan() {
		switch token {
		case scanner.Ident:
			longest = max(longest, len(s.TokenText()))
		case '{':
			scopes, longest = append(scopes, scopes[len(scopes)-1]+longest), 0
		case '}':
			scopes, longest = scopes[:max(1, len(scopes)-1)], 0
		case ';':
			longest = 0
		}
		if scopes[len(scopes)-1] > MaxName {
			return ErrLongName
		}
	}
	return nil
}

// checkJSONNames takes the two keys whose values are names.
func checkJSONNames(text, key, otherKey string) error {
	var document any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&document) // What is not JSON has no names.
	var walk func(value any, path int) error
	walk = func(value any, path int) error {
		if path > MaxPath {
			return fmt.Errorf("the keys that lead to a place in the schema are longer than the limit of %d bytes", MaxPath)
		}
		items, _ := value.([]any)
		for _, item := range items {
			if err := walk(item, path); err != nil {
				return err
			}
		}
		members, _ := value.(map[string]any)
		for name, member := range members {
			if text, _ := member.(string); len(text) > MaxName && (name == key || name == otherKey) {
				return ErrLongName
			}
			if err := walk(member, path+len(name)); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(document, 0)
}
