package wire

import (
	"slices"
	"strings"
)

// IsSecret reports whether a setting's value must not be shown. It goes by the
// name alone, so that it holds under any prefix and for names that Ottla lacks.
func IsSecret(name string) bool {
	parts := []string{"password", "secret", "passphrase", "jaas", "store.key", "store.certificate"}
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(strings.ToLower(name), part) })
}
