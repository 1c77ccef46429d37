package admin

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"

	"github.com/ottla/ottla/internal/wire"
)

// shownChange is a ConfigChange without its methods.
type shownChange ConfigChange

func (c ConfigChange) withoutSecrets() shownChange {
	c.Set = maps.Clone(c.Set)
	for name := range c.Set {
		if wire.IsSecret(name) {
			c.Set[name] = "[hidden]"
		}
	}
	return shownChange(c)
}

// Format prints the change without its passwords and keys.
func (c ConfigChange) Format(to fmt.State, verb rune) {
	_, _ = fmt.Fprintf(to, fmt.FormatString(to, verb), c.withoutSecrets())
}

// LogValue logs the change without its passwords and keys.
func (c ConfigChange) LogValue() slog.Value { return slog.StringValue(fmt.Sprintf("%+v", c)) }

// MarshalJSON encodes the change without its passwords and keys.
func (c ConfigChange) MarshalJSON() ([]byte, error) { return json.Marshal(c.withoutSecrets()) }
