package compat

import (
	"math/big"
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The fields of a compiled schema are gone through by reflection, so that a keyword
// which a later version of the compiler learns is compared too, and never passed over.
var (
	// annotationFields constrain no value.
	annotationFields = []string{
		"DraftVersion", "Location", "ID", "Anchor", "Title", "Description", "Default", "Comment", "ReadOnly", "WriteOnly", "Examples", "Deprecated",
	}
	// decidedFields are those that jsonChecker has rules for.
	decidedFields = []string{"Bool", "Types", "Required", "Properties", "AdditionalProperties", "Items", "Items2020"}

	constraintFields = slices.DeleteFunc(reflect.VisibleFields(reflect.TypeFor[jsonschema.Schema]()), func(f reflect.StructField) bool {
		return !f.IsExported() || slices.Contains(annotationFields, f.Name)
	})
)

// sameness tells whether compiled schemas say the same.
type sameness struct{ memo[*jsonschema.Schema] }

// firstDifference returns a keyword that a and b do not have alike, or "".
func (s sameness) firstDifference(a, b *jsonschema.Schema, except []string) string {
	for _, field := range constraintFields {
		x, y := reflect.ValueOf(a).Elem().Field(field.Index[0]), reflect.ValueOf(b).Elem().Field(field.Index[0])
		if x.IsZero() && y.IsZero() || slices.Contains(except, field.Name) {
			continue
		}
		// Where a dynamic reference leads depends on the way by which it was reached.
		isDynamic := field.Name == "DynamicRef" || field.Name == "RecursiveRef"
		if isDynamic || x.IsZero() || y.IsZero() || !s.isEqual(x.Interface(), y.Interface()) {
			return keywordOf(field.Name)
		}
	}
	return ""
}

func keywordOf(field string) string {
	keyword := strings.ToLower(field[:1]) + field[1:]
	if strings.HasSuffix(field, "Ref") || strings.HasSuffix(field, "Anchor") {
		return "$" + keyword
	}
	return keyword
}

// isEqual compares the values of a keyword.
func (s sameness) isEqual(a, b any) bool {
	if reflect.TypeOf(a) != reflect.TypeOf(b) {
		return false
	}
	switch a := a.(type) {
	case *jsonschema.Schema:
		return s.isSameSchema(a, b.(*jsonschema.Schema))
	case []*jsonschema.Schema:
		s.steps += len(a)
		return slices.EqualFunc(a, b.([]*jsonschema.Schema), s.isSameSchema)
	case map[string]*jsonschema.Schema:
		return hasSameMembers(s, a, b.(map[string]*jsonschema.Schema))
	case map[string]any:
		return hasSameMembers(s, a, b.(map[string]any))
	case map[jsonschema.Regexp]*jsonschema.Schema:
		return hasSameMembers(s, byPattern(a), byPattern(b.(map[jsonschema.Regexp]*jsonschema.Schema)))
	case jsonschema.Regexp:
		return a.String() == b.(jsonschema.Regexp).String()
	case *big.Rat:
		return a.Cmp(b.(*big.Rat)) == 0
	case *jsonschema.Format:
		return a.Name == b.(*jsonschema.Format).Name
	case *jsonschema.Enum:
		s.steps += len(a.Values)
	}
	return reflect.DeepEqual(a, b)
}

func (s sameness) isSameSchema(a, b *jsonschema.Schema) bool {
	return len(s.once(a, b, sizeOf(a), func() problems {
		if keyword := s.firstDifference(a, b, nil); keyword != "" {
			return problemf("%q differs", keyword)
		}
		return nil
	})) == 0
}

func hasSameMembers[V any](s sameness, a, b map[string]V) bool {
	s.steps += len(a)
	for name, x := range a {
		if y, ok := b[name]; !ok || !s.isEqual(x, y) {
			return false
		}
	}
	return len(a) == len(b)
}

func byPattern(schemas map[jsonschema.Regexp]*jsonschema.Schema) map[string]*jsonschema.Schema {
	named := map[string]*jsonschema.Schema{}
	for pattern, s := range schemas {
		named[pattern.String()] = s
	}
	return named
}
