package compat

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/ottla/ottla/schema/internal/jsonschemas"
)

// A reader can read a writer if it accepts every value that the writer accepts. That is
// decided for type, required, properties and additionalProperties, also in an array's items
// and behind a $ref. Every other keyword that constrains a value has to be the same in both.

func (s *Schema) parseJSONSchema() (canonical []byte, err error) {
	s.json, err = jsonschemas.Parse(s.source)
	if err != nil {
		return nil, err
	}
	s.Text, err = compactJSON(s.source.Text)
	if err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(s.Text))
	if err != nil {
		return nil, err
	}
	return json.Marshal(document) // This sorts the keys.
}

var (
	// These stand for a subschema that is left out or true, and for one that is false.
	anyValue = &jsonschema.Schema{}
	noValue  = &jsonschema.Schema{Bool: new(bool)}

	allTypes = []string{"null", "boolean", "number", "string", "array", "object"}
)

type jsonChecker struct {
	memo[*jsonschema.Schema]
	same sameness
}

func checkJSONSchema(work *budget, reader, writer *jsonschema.Schema) problems {
	return jsonChecker{newMemo[*jsonschema.Schema](work), sameness{newMemo[*jsonschema.Schema](work)}}.check(reader, writer)
}

func (c jsonChecker) check(reader, writer *jsonschema.Schema) problems {
	return c.once(reader, writer, sizeOf(reader)+sizeOf(writer), func() (found problems) {
		switch {
		case reader == anyValue || isTrue(reader) || isFalse(writer):
			return nil
		case c.isOnlyRef(reader):
			return c.check(reader.Ref, writer)
		case c.isOnlyRef(writer):
			return c.check(reader, writer.Ref)
		case isFalse(reader):
			return problemf("the reader allows nothing, and the writer does")
		}
		for _, t := range typesOf(writer) {
			if !allowsType(reader, t) {
				return problemf("the reader's type is %s, and the writer also allows %s", strings.Join(typesOf(reader), " or "), t)
			}
		}
		if keyword := c.undecidable(reader, writer); keyword != "" {
			return problemf("compatibility cannot be decided, because of %q: only changes to properties, required and type are checked", keyword)
		}
		if allowsType(writer, "object") {
			found = c.checkObject(reader, writer)
		}
		if allowsType(writer, "array") {
			found.add("[]", c.check(itemsOf(reader), itemsOf(writer)))
		}
		return found
	})
}

// undecidable returns a keyword that differs, or whose meaning changes with those around it.
func (c jsonChecker) undecidable(reader, writer *jsonschema.Schema) string {
	if keyword := c.same.firstDifference(reader, writer, decidedFields); keyword != "" {
		return keyword
	}
	sameNames := len(reader.Properties) == len(writer.Properties) && (reader.AdditionalProperties == nil) == (writer.AdditionalProperties == nil)
	for name := range reader.Properties {
		sameNames = sameNames && writer.Properties[name] != nil
	}
	switch {
	case !sameNames && reader.PatternProperties != nil:
		return "patternProperties"
	case !sameNames && reader.UnevaluatedProperties != nil:
		return "unevaluatedProperties"
	case (itemsOf(reader) == anyValue) != (itemsOf(writer) == anyValue) && reader.UnevaluatedItems != nil:
		return "unevaluatedItems"
	case (isTuple(reader) || isTuple(writer)) && !c.same.isEqual(reader.Items, writer.Items):
		return "items"
	}
	return ""
}

func (c jsonChecker) checkObject(reader, writer *jsonschema.Schema) (found problems) {
	required := map[string]bool{}
	for _, name := range writer.Required {
		required[name] = true
	}
	for _, name := range reader.Required {
		if !required[name] {
			found.add("."+name, problemf("the reader requires the property, and the writer does not"))
		}
	}
	readerOthers, writerOthers := othersOf(reader), othersOf(writer)
	names := slices.AppendSeq(slices.Collect(maps.Keys(reader.Properties)), maps.Keys(writer.Properties))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		read, written := reader.Properties[name], writer.Properties[name]
		inProperty := c.check(cmp.Or(read, readerOthers), cmp.Or(written, writerOthers))
		switch {
		case len(inProperty) == 0:
		case written == nil && writerOthers == anyValue:
			inProperty = problemf(`the writer may have put anything in this property, since it does not say "additionalProperties": false`)
		case read == nil && readerOthers == noValue:
			inProperty = problemf(`the reader lacks the writer's property, and says "additionalProperties": false`)
		}
		found.add("."+name, inProperty)
	}
	found.add(".(additionalProperties)", c.check(readerOthers, writerOthers))
	return found
}

// isOnlyRef reports whether a schema says nothing besides its $ref.
func (c jsonChecker) isOnlyRef(s *jsonschema.Schema) bool {
	return s.Ref != nil && c.same.firstDifference(s, anyValue, []string{"Ref"}) == ""
}

func isTrue(s *jsonschema.Schema) bool  { return s.Bool != nil && *s.Bool }
func isFalse(s *jsonschema.Schema) bool { return s.Bool != nil && !*s.Bool }

func isTuple(s *jsonschema.Schema) bool {
	_, is := s.Items.([]*jsonschema.Schema)
	return is
}

func sizeOf(s *jsonschema.Schema) int { return len(s.Properties) + len(s.Required) }

func typesOf(s *jsonschema.Schema) []string {
	if s.Types == nil {
		return allTypes
	}
	return s.Types.ToStrings()
}

func allowsType(s *jsonschema.Schema, name string) bool {
	return slices.Contains(typesOf(s), name) || name == "integer" && allowsType(s, "number")
}

// othersOf returns the schema of the properties that s does not name.
func othersOf(s *jsonschema.Schema) *jsonschema.Schema {
	if others, ok := s.AdditionalProperties.(*jsonschema.Schema); ok {
		return others
	} else if s.AdditionalProperties == false {
		return noValue
	}
	return anyValue
}

func itemsOf(s *jsonschema.Schema) *jsonschema.Schema {
	items, _ := s.Items.(*jsonschema.Schema)
	return cmp.Or(items, s.Items2020, anyValue)
}
