package clientconfig

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/properties"
)

// A loader holds the settings, and what is wrong with them. Each setting is taken out as it is used, so that none can be dropped in silence.
type loader struct {
	// settings has those that nothing has taken yet, under their usual names.
	settings map[string]setting
	problems []error
	warnings []string
	// securityWarnings has those of the warnings that Load logs.
	securityWarnings []string
	// asked has every name that has been looked for, which makes it the list of those implemented.
	asked []string
	// logger hears of trouble after loading. Nil means slog.Default().
	logger *slog.Logger
}

// A setting keeps the name as it was written, for messages.
type setting struct{ name, value string }

// overlay puts one source's settings over those so far.
func (l *loader) overlay(given map[string]string) {
	layer, forTopics := map[string]setting{}, map[string]setting{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		s := setting{name, strings.TrimSpace(given[name])}
		if len(s.value) > 1 && strings.ContainsAny(s.value[:1], `"'`) && strings.HasSuffix(s.value, s.value[:1]) && properties.LooksLikeName(name) {
			l.warn(name, "the quotation marks around its value are part of it, as in Java: remove them unless that is meant")
		}
		switch usual := usualName(name); {
		case usual == "compression.type" && strings.EqualFold(s.value, "inherit"):
			// This is librdkafka's way for a topic to leave the choice open.
		case name == "sasl.jaas.config" && s.value != "":
			for usual, value := range expandJAAS(l, s) {
				l.put(layer, usual, setting{name, value})
			}
		case withoutTopicPrefix(name) != name:
			l.put(forTopics, usual, s)
		default:
			l.put(layer, usual, s)
		}
	}
	maps.Copy(layer, forTopics)
	for name, s := range layer {
		for _, replaced := range replacedBy(name) {
			if s.value != "" {
				delete(l.settings, replaced)
			}
		}
	}
	maps.Copy(l.settings, layer)
}

// put adds a setting to those of one source, which may have it under two names. An empty value gives way.
func (l *loader) put(layer map[string]setting, usual string, s setting) {
	other, twice := layer[usual]
	switch {
	case !twice || other.value == "":
		layer[usual] = s
	case s.value != "" && s.value != other.value:
		l.problems = append(l.problems, fmt.Errorf("%s and %s set the same thing differently: keep one", other.name, s.name))
	}
}

// nameOf returns the name under which a setting that has not been taken was written.
func (l *loader) nameOf(usual string) string { return cmp.Or(l.settings[usual].name, usual) }

// take removes a setting and returns it. An empty one counts as not set.
func (l *loader) take(name string) (s setting, ok bool) {
	l.asked = append(l.asked, name)
	s = l.settings[name]
	delete(l.settings, name)
	return s, s.value != ""
}

func (l *loader) text(name string) string {
	s, _ := l.take(name)
	return s.value
}

func (l *loader) fail(name string, format string, args ...any) {
	l.problems = append(l.problems, fmt.Errorf("%s: %w", name, fmt.Errorf(format, args...)))
}

// refuse is fail for a setting whose value is no secret.
func (l *loader) refuse(s setting, advice string) {
	l.problems = append(l.problems, fmt.Errorf("%s is %.80q: %s", s.name, s.value, advice))
}

func (l *loader) warn(name string, format string, args ...any) {
	l.warnings = append(l.warnings, name+": "+fmt.Sprintf(format, args...))
}

// warnOfSecurity is warn for a setting that leaves the client less safe than it could be.
func (l *loader) warnOfSecurity(name string, format string, args ...any) {
	l.warn(name, format, args...)
	l.securityWarnings = append(l.securityWarnings, l.warnings[len(l.warnings)-1])
}
