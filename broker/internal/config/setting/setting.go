// Package setting describes settings that have Kafka's names, and converts them between text and Go values.
//
// It works like package flag: a [Setting] is bound to a field, and a [Table] of them fills a struct. The
// settings of the broker, of a topic and of a group are all declared with it, beside the structs that they fill.
package setting

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
)

// Setting is a name that is bound to a field.
type Setting struct {
	Name string
	// Default is the text that applies when none is given. If it is empty, the field is left alone.
	Default string
	Type    kmsg.ConfigType
	Doc     string
	// BrokerNames are the broker settings that supply this one's value, with the one that wins first.
	BrokerNames []string
	// Dynamic says that a broker setting can change while the broker runs.
	Dynamic bool
	// NoEffect marks one of Kafka's that is only checked, stored and described.
	NoEffect bool
	// Internal marks one that Kafka describes only where it is set.
	Internal bool

	parse  func(string) error
	format func() string
}

// Value returns the field as Kafka prints it. It is empty for a setting that was made by [Func] with no format.
func (s Setting) Value() string {
	if s.format == nil {
		return ""
	}
	return s.format()
}

// WithDoc returns the setting with the text that DescribeConfigs gives for it.
func (s Setting) WithDoc(doc string) Setting {
	s.Doc = doc
	return s
}

// From returns the setting with its BrokerNames.
func (s Setting) From(brokerNames ...string) Setting {
	s.BrokerNames = brokerNames
	return s
}

// AsDynamic returns the setting marked as Dynamic.
func (s Setting) AsDynamic() Setting {
	s.Dynamic = true
	return s
}

// WithNoEffect returns the setting marked as NoEffect.
func (s Setting) WithNoEffect() Setting {
	s.NoEffect = true
	if s.Doc == "" {
		s.Doc = "This setting of Kafka's has no effect on this broker."
	}
	return s
}

// AsInternal returns the setting marked as Internal.
func (s Setting) AsInternal() Setting {
	s.Internal = true
	return s
}

// Set parses text into the field. Its error quotes the text, unless that may be a secret.
func (s Setting) Set(text string) error {
	text = strings.TrimSpace(text)
	if text == "" && s.Default == "" {
		return nil
	}
	err := s.parse(text)
	switch {
	case err == nil:
		return nil
	case MayHoldSecret(s.Name):
		return fmt.Errorf("setting %s: %w", s.Name, err)
	}
	return fmt.Errorf("setting %s is %.200q: %w", s.Name, text, err)
}

// Table is the settings of one struct. Of two that share a field, the later wins.
type Table []Setting

// Reset gives every field its default.
func (t Table) Reset() {
	for _, s := range t {
		if err := s.Set(s.Default); err != nil {
			panic(err) // A default is a constant, so any test of its package finds this.
		}
	}
}

// Apply sets those of the given names that the table has, and reports every bad value at once.
func (t Table) Apply(given map[string]string) error {
	var problems []error
	for _, s := range t {
		if text, ok := given[s.Name]; ok {
			problems = append(problems, s.Set(text))
		}
	}
	return errors.Join(problems...)
}

// Parse is Reset followed by Apply.
func (t Table) Parse(given map[string]string) error {
	t.Reset()
	return t.Apply(given)
}

// Find returns the setting with a name.
func (t Table) Find(name string) (Setting, bool) {
	at := slices.IndexFunc(t, func(s Setting) bool { return s.Name == name })
	if at < 0 {
		return Setting{}, false
	}
	return t[at], true
}

// Has reports whether the table has a setting with a name.
func (t Table) Has(name string) bool {
	_, found := t.Find(name)
	return found
}

// Names returns the names in the table's order.
func (t Table) Names() []string {
	names := make([]string, len(t))
	for i, s := range t {
		names[i] = s.Name
	}
	return names
}

// IsSecret goes by the name alone, so that it holds under any prefix and for names that the broker lacks.
func IsSecret(name string) bool {
	return wire.IsSecret(name) || strings.Contains(strings.ToLower(name), "scram.user.")
}

// MayHoldSecret adds URLs to IsSecret. They can carry a password or a key, but Kafka describes them to those who may ask.
func MayHoldSecret(name string) bool { return IsSecret(name) || strings.HasSuffix(name, ".url") }
