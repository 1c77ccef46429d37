package broker

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/properties"
)

// shownConfig is a Config without its methods.
type shownConfig Config

func (c Config) withoutSecrets() shownConfig {
	c.Settings = maps.Clone(c.Settings)
	known := (&settings{groups: defaultGroupSettings()}).knownNames()
	for name := range c.Settings {
		// A name that the broker lacks may be a secret's, misspelt.
		isKnown := slices.ContainsFunc(known, func(own string) bool {
			return name == own || strings.HasPrefix(name, listenerPrefix) && strings.HasSuffix(name, "."+own)
		})
		switch {
		case !isKnown && !strings.HasPrefix(name, initialUserPrefix) && !properties.LooksLikeName(name):
			delete(c.Settings, name) // a line of a key or of a JAAS entry, from a file that lacks a backslash
		case !isKnown || mayHoldSecret(name):
			c.Settings[name] = "[hidden]"
		}
	}
	return shownConfig(c)
}

// Format prints the configuration without its passwords and keys.
func (c Config) Format(to fmt.State, verb rune) {
	_, _ = fmt.Fprintf(to, fmt.FormatString(to, verb), c.withoutSecrets())
}

// LogValue logs the configuration without its passwords and keys.
func (c Config) LogValue() slog.Value { return slog.StringValue(fmt.Sprintf("%+v", c)) }

// MarshalJSON encodes the configuration without its passwords and keys.
func (c Config) MarshalJSON() ([]byte, error) { return json.Marshal(c.withoutSecrets()) }
