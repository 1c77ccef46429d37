package broker

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"

	"github.com/ottla/ottla/internal/properties"
)

// shownConfig is a Config without its methods.
type shownConfig Config

func (c Config) withoutSecrets() shownConfig {
	c.Settings = maps.Clone(c.Settings)
	for name := range c.Settings {
		if isSecret(name) {
			c.Settings[name] = "[hidden]"
		} else if name != "listeners" && !properties.LooksLikeName(name) {
			delete(c.Settings, name) // a line of a key or of a JAAS entry, from a file that lacks a backslash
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
