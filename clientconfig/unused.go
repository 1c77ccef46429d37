package clientconfig

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/properties"
)

// reportUnused gives a warning or an error for each setting that nothing has taken.
func (l *loader) reportUnused() {
	if len(l.settings) == 0 {
		return
	}
	known, otherLines := knownNames(), 0
	for _, name := range slices.Sorted(maps.Keys(l.settings)) {
		s := l.settings[name]
		nearest := nearestName(name, known)
		switch {
		case nearest == name:
			l.reportUnimplemented(name, s)
		case nearest != "" && isCritical(usualName(nearest)):
			l.fail(name, "there is no such setting; did you mean %s?", nearest)
		case nearest != "":
			l.warn(name, "there is no such setting, and it is ignored; did you mean %s?", nearest)
		case isAboutSecurity(name):
			if !properties.LooksLikeName(name) { // Its = may be missing, so that a secret is part of it.
				name = strings.SplitN(name, ".", 2)[0] + ".…"
			}
			l.fail(name, "Ottla does not know this security setting, and will not ignore it: correct or remove it")
		case properties.LooksLikeName(name):
			l.warn(name, "Ottla does not know this setting, and ignores it")
		default:
			otherLines++
		}
	}
	if otherLines > 0 {
		l.warnings = append(l.warnings, fmt.Sprintf("%d of the lines are not settings, and are ignored; where a value spans lines, each but the last must end in a backslash", otherLines))
	}
}

// nearestName also finds a misspelling behind the prefix "topic.".
func nearestName(name string, known []string) string {
	nearest := properties.Nearest(name, known)
	if rest, prefixed := strings.CutPrefix(name, topicPrefix); prefixed && nearest == "" {
		if nearest := properties.Nearest(rest, topicSettings); nearest != "" {
			return topicPrefix + nearest
		}
	}
	return nearest
}

func (l *loader) reportUnimplemented(usual string, s setting) {
	switch advice, refused := unsafeToIgnore[usual]; {
	case s.value == "" || isNeutral(usual, s.value):
	case refused:
		l.fail(s.name, "Ottla does not implement this, and to ignore it would be unsafe: %s", advice)
	default:
		l.warn(s.name, "Ottla does not implement this, and ignores it")
	}
}
