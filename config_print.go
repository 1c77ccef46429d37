package ottla

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// String describes c without its secrets.
func (c Config) String() string {
	mechanism := "none"
	if c.SASL != nil {
		mechanism = c.SASL.Name()
	}
	return fmt.Sprintf("{Brokers:%v TLS:%t SASL:%s ClientID:%s RequestTimeout:%v Metadata:%+v}",
		c.printableBrokers(), c.TLS != nil, mechanism, c.ClientID, c.RequestTimeout, c.Metadata)
}

// GoString keeps the secrets out of %#v too.
func (c Config) GoString() string { return "ottla.Config" + c.String() }

// LogValue logs c without its secrets.
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

// MarshalJSON encodes c without its secrets.
func (c Config) MarshalJSON() ([]byte, error) {
	type withoutMethods Config
	c.Brokers = c.printableBrokers()
	return json.Marshal(withoutMethods(c))
}

func (c Config) printableBrokers() []string {
	brokers := slices.Clone(c.Brokers)
	// A list that was split at commas may have a password's pieces in the entries before its @.
	beforeAt := false
	for i, entry := range slices.Backward(brokers) {
		brokers[i] = withoutCredentials(entry)
		if strings.Contains(entry, "@") {
			beforeAt = true
		} else if beforeAt && !isHostPort(entry) {
			brokers[i] = "…"
		}
	}
	return brokers
}

// withoutCredentials drops what people paste along with an address: a URL's user
// and query, or the keys of a connection string.
func withoutCredentials(addr string) string {
	addr = addr[strings.LastIndexByte(addr, '@')+1:]
	if i := strings.IndexAny(addr, "?;="); i >= 0 {
		return addr[:i] + "…"
	}
	return addr
}
