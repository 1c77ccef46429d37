package properties

import (
	"regexp"
	"strings"
)

const longestName = 120

// Nearest returns the known name that name is probably a misspelling of, or "".
// Case does not count, nor does a '_' or '-' in place of a dot.
func Nearest(name string, known []string) string {
	if len(name) > longestName {
		return ""
	}
	dots := strings.NewReplacer("_", ".", "-", ".")
	name = dots.Replace(strings.ToLower(name))
	nearest, least := "", min(1+len(name)/6, 4)+1
	for _, candidate := range known {
		if d := distance(name, dots.Replace(strings.ToLower(candidate))); d < least || d == least && nearest != "" && candidate < nearest {
			nearest, least = candidate, d
		}
	}
	return nearest
}

// distance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	older := make([]int, len(b)+1)
	previous := make([]int, len(b)+1)
	current := make([]int, len(b)+1)
	for j := range current {
		current[j] = j
	}
	for i := range len(a) {
		older, previous = previous, older
		previous, current = current, previous
		current[0] = i + 1
		for j := range len(b) {
			best := min(previous[j], previous[j+1], current[j]) + 1
			if a[i] == b[j] {
				best = previous[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				best = min(best, older[j-1]+1)
			}
			current[j+1] = best
		}
	}
	return current[len(b)]
}

var dottedName = regexp.MustCompile(`^[a-z][a-z0-9_-]*(\.[a-z0-9_-]+)+$`)

// LooksLikeName reports whether an unknown name is safe to print. Where a line
// lacks its closing backslash, the next becomes a name, and may be part of a key or a password.
func LooksLikeName(name string) bool { return len(name) <= longestName && dottedName.MatchString(name) }
