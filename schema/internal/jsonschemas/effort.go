package jsonschemas

import (
	"cmp"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The limits on the checks of one record. A step applies one subschema to one value.
const (
	baseSteps    = 100_000
	stepsPerByte = 50
	maxSteps     = 1 << 24
	// maxInPlace is the longest chain of subschemas that apply to the same value.
	maxInPlace = 100
)

// effort is the steps that are left. The validator cannot be interrupted, and a few lines of
// allOf and $ref can double its work many times over, so its steps are counted beforehand.
type effort int64

func (e *effort) spend(s *jsonschema.Schema, value any, inPlace int) bool {
	if s == nil {
		return true
	}
	*e--
	if *e < 0 || inPlace > maxInPlace {
		return false
	}
	if !allowsType(s, value) { // The validator stops there too.
		return true
	}
	same := []*jsonschema.Schema{s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else}
	if s.DynamicRef != nil {
		same = append(same, s.DynamicRef.Ref)
	}
	for _, list := range [][]*jsonschema.Schema{same, s.AllOf, s.AnyOf, s.OneOf} {
		for _, sub := range list {
			if !e.spend(sub, value, inPlace+1) {
				return false
			}
		}
	}
	switch value := value.(type) {
	case map[string]any:
		return e.spendOnObject(s, value, inPlace)
	case []any:
		return e.spendOnArray(s, value)
	}
	return true
}

func allowsType(s *jsonschema.Schema, value any) bool {
	name := ""
	switch value.(type) {
	case map[string]any:
		name = "object"
	case []any:
		name = "array"
	}
	return name == "" || s.Types == nil || s.Types.IsEmpty() || slices.Contains(s.Types.ToStrings(), name)
}

func (e *effort) spendOnObject(s *jsonschema.Schema, object map[string]any, inPlace int) bool {
	additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
	*e -= effort(len(object) * (1 + len(s.PatternProperties)) / 8)
	for name, member := range object {
		declared := s.Properties[name]
		if declared == nil {
			declared = additional
		}
		dependency, _ := s.Dependencies[name].(*jsonschema.Schema)
		within := e.spend(declared, member, 0) && e.spend(s.UnevaluatedProperties, member, 0) && e.spend(s.PropertyNames, nil, 0) &&
			e.spend(dependency, object, inPlace+1) && e.spend(s.DependentSchemas[name], object, inPlace+1)
		for pattern, sub := range s.PatternProperties {
			within = within && (!pattern.MatchString(name) || e.spend(sub, member, 0))
		}
		if !within {
			return false
		}
	}
	return true
}

func (e *effort) spendOnArray(s *jsonschema.Schema, array []any) bool {
	every, _ := s.Items.(*jsonschema.Schema)
	additional, _ := s.AdditionalItems.(*jsonschema.Schema)
	prefix, _ := s.Items.([]*jsonschema.Schema)
	prefix = slices.Concat(prefix, s.PrefixItems)
	*e -= effort(len(array) / 8)
	for i, item := range array {
		declared := cmp.Or(every, additional, s.Items2020)
		if i < len(prefix) {
			declared = prefix[i]
		}
		if !e.spend(declared, item, 0) || !e.spend(s.Contains, item, 0) || !e.spend(s.UnevaluatedItems, item, 0) {
			return false
		}
	}
	return true
}
