package broker

import (
	"encoding/json"
	"fmt"
	"log/slog"

	"go.opentelemetry.io/otel/metric"

	"github.com/ottla/ottla/broker/internal/config"
)

// Config describes a broker. The zero value listens on 127.0.0.1:9092 and
// keeps nothing after it stops.
type Config struct {
	// Listen is the host and port to serve on. Port 0 picks a free one. It
	// replaces the address of the first of the setting listeners, which keeps its security.
	Listen string
	// DataDir keeps topics, records and committed offsets across restarts.
	// Without it they live in a temporary directory that Shutdown removes.
	DataDir string
	// Nodes is how many nodes to run, on consecutive ports from Listen's. Zero
	// means 1. A DataDir can gain nodes from one start to the next, but not lose any.
	Nodes int
	// Settings are broker settings under Kafka's names, such as
	// "log.retention.hours". One of Kafka's that this broker lacks is logged and
	// ignored, unless that would weaken security or durability. Any other is an error.
	Settings map[string]string
	// Properties are settings from a server.properties file, and Settings win over them.
	// As in Kafka, a name here that no broker has is logged and ignored. One that is
	// close to a setting of security or durability is still an error.
	Properties map[string]string `json:",omitempty"`
	// Topics are created before Start returns. One that exists is left as it is, with a warning if it differs.
	Topics []Topic `json:",omitempty"`
	// Logger defaults to slog.Default().
	Logger *slog.Logger `json:"-"`
	// MeterProvider gets the broker's metrics. Nil means that nothing is measured,
	// not the global provider. Shutdown flushes it, if it has ForceFlush, and leaves
	// it running. Series differ only by node id, so give each cluster its own.
	MeterProvider metric.MeterProvider `json:"-"`
}

// Topic is a topic that a broker has from its start. It gets the default replication factor.
type Topic struct {
	Name string
	// Partitions is the setting num.partitions if it is zero.
	Partitions int32
	// Settings are topic settings under Kafka's names, such as "cleanup.policy".
	Settings map[string]string
}

// shownConfig is a Config without its methods.
type shownConfig Config

func (c Config) withoutSecrets() shownConfig {
	c.Settings = config.WithoutSecrets(c.Settings)
	c.Properties = config.WithoutSecrets(c.Properties)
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
