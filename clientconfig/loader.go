package clientconfig

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ottla/ottla/internal/properties"
)

// loader fills in a Config. Each setting is taken out as it is used, so that none can be dropped in silence.
type loader struct {
	Config
	settings map[string]setting // by usual name
	problems []error
	// asked has every name that has been looked for, which makes it the list of those implemented.
	asked []string
}

// setting has the name as it was written, for messages.
type setting struct{ name, value string }

// overlay puts one source's settings over those so far.
func (l *loader) overlay(given map[string]string) {
	layer := map[string]setting{}
	put := func(usual string, s setting) {
		if other, twice := layer[usual]; twice && other.value != s.value {
			l.problems = append(l.problems, fmt.Errorf("%s and %s set the same thing differently: keep one", other.name, s.name))
		}
		layer[usual] = s
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		s := setting{name, strings.TrimSpace(given[name])}
		if len(s.value) > 1 && strings.ContainsAny(s.value[:1], `"'`) && strings.HasSuffix(s.value, s.value[:1]) && properties.LooksLikeName(name) {
			l.warn(name, "the quotation marks around its value are part of it, as in Java: remove them unless that is meant")
		}
		if name != "sasl.jaas.config" || s.value == "" {
			put(usualName(name), s)
			continue
		}
		for usual, value := range l.expandJAAS(s) {
			put(usual, setting{name, value})
		}
	}
	for name := range layer {
		for _, rival := range rivals(name) {
			delete(l.settings, rival)
		}
	}
	maps.Copy(l.settings, layer)
}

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
	l.Warnings = append(l.Warnings, name+": "+fmt.Sprintf(format, args...))
}

// number returns 0 for a setting that is not there.
func (l *loader) number(name string, least, most int64) (n int, ok bool) {
	s, ok := l.take(name)
	if !ok {
		return 0, false
	}
	parsed, err := strconv.ParseInt(s.value, 10, 64)
	if err != nil || parsed < least || parsed > most {
		l.refuse(s, fmt.Sprintf("it must be a whole number from %d to %d", least, most))
		return 0, false
	}
	return int(min(parsed, math.MaxInt)), true
}

// size reads a number of units as bytes. Zero becomes one, since to Ottla it would mean the default.
func (l *loader) size(name string, unit int) int {
	n, ok := l.number(name, 0, math.MaxInt64)
	if !ok {
		return 0
	}
	return max(min(n, math.MaxInt/unit)*unit, 1)
}

// never stands for a time without limit.
const never = 365 * 24 * time.Hour

// millis returns ifZero for a setting of 0, and 0 for one that is not there.
func (l *loader) millis(name string, ifZero time.Duration) time.Duration {
	s, ok := l.take(name)
	if !ok {
		return 0
	}
	ms, err := strconv.ParseFloat(s.value, 64) // librdkafka lingers for fractions
	switch {
	case err != nil || ms < 0 || math.IsNaN(ms):
		l.refuse(s, "it must be a number of milliseconds, 0 or more")
		return 0
	case ms == 0:
		return ifZero
	}
	return max(time.Duration(min(ms*float64(time.Millisecond), float64(never))), 1)
}

func (l *loader) boolean(name string) (value, ok bool) {
	return choose(l, name, map[string]bool{"true": true, "false": false})
}

// choose looks a setting's value up, in any case.
func choose[T any](l *loader, name string, choices map[string]T) (choice T, ok bool) {
	s, ok := l.take(name)
	if !ok {
		return choice, false
	}
	for word, choice := range choices {
		if strings.EqualFold(word, s.value) {
			return choice, true
		}
	}
	l.refuse(s, "use one of "+strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	return choice, false
}

// className drops the package from the name of a Java class.
func className(class string) string { return class[strings.LastIndexByte(class, '.')+1:] }

// judgeTheRest has a word for each setting that nothing has taken.
func (l *loader) judgeTheRest() {
	if len(l.settings) == 0 {
		return
	}
	known, strays := knownNames(), 0
	for _, name := range slices.Sorted(maps.Keys(l.settings)) {
		nearest := properties.Nearest(name, known)
		switch s := l.settings[name]; {
		case nearest == name:
			l.judgeUnimplemented(s)
		case nearest != "" && isVital(usualName(nearest)):
			l.fail(name, "there is no such setting; did you mean %s?", nearest)
		case nearest != "":
			l.warn(name, "there is no such setting, and it is ignored; did you mean %s?", nearest)
		case isAboutSecurity(name):
			if !properties.LooksLikeName(name) { // its = may be missing, and a secret be part of it
				name = strings.SplitN(name, ".", 2)[0] + ".…"
			}
			l.fail(name, "Ottla does not know this security setting, and will not ignore it: correct or remove it")
		case properties.LooksLikeName(name):
			l.warn(name, "Ottla does not know this setting, and ignores it")
		default:
			strays++
		}
	}
	if strays > 0 {
		l.Warnings = append(l.Warnings, fmt.Sprintf("%d of the lines are not settings, and are ignored; where a value spans lines, each but the last must end in a backslash", strays))
	}
}

func (l *loader) judgeUnimplemented(s setting) {
	switch advice, refused := refusals()[s.name]; {
	case s.value == "" || strings.EqualFold(s.value, howOttlaWorks()[s.name]):
	case refused:
		l.fail(s.name, "Ottla does not implement this, and to ignore it would be unsafe: %s", advice)
	default:
		l.warn(s.name, "Ottla does not implement this, and ignores it")
	}
}
