package log

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Config holds a topic's settings. Start from DefaultConfig. Times are in
// milliseconds, as Kafka's "never" does not fit a time.Duration.
type Config struct {
	Delete, Compact        bool // cleanup.policy
	Recompress             bool // compression.type is Codec, not "producer"
	Codec                  compress.Codec
	DeleteRetentionMillis  int64
	FlushMessages          int64
	FlushMillis            int64
	IndexIntervalBytes     int
	MaxCompactionLagMillis int64
	MaxMessageBytes        int
	TimeAfterMaxMillis     int64
	TimeBeforeMaxMillis    int64
	LogAppendTime          bool
	MinDirtyRatio          float64
	MinCompactionLagMillis int64
	MinInSyncReplicas      int
	RetentionBytes         int64 // negative: no limit
	RetentionMillis        int64 // negative: no limit
	SegmentBytes           int
	SegmentIndexBytes      int
	SegmentMillis          int64
	UncleanElection        bool
}

const (
	never        = math.MaxInt64
	minuteMillis = 60_000
	hourMillis   = 60 * minuteMillis
)

// DefaultConfig returns Kafka's defaults.
func DefaultConfig() Config {
	return Config{
		Delete:                 true,
		DeleteRetentionMillis:  24 * hourMillis,
		FlushMessages:          never,
		FlushMillis:            never,
		IndexIntervalBytes:     4096,
		MaxCompactionLagMillis: never,
		MaxMessageBytes:        1<<20 + 12,
		TimeAfterMaxMillis:     hourMillis,
		TimeBeforeMaxMillis:    never,
		MinDirtyRatio:          0.5,
		MinInSyncReplicas:      1,
		RetentionBytes:         -1,
		RetentionMillis:        7 * 24 * hourMillis,
		SegmentBytes:           1 << 30,
		SegmentIndexBytes:      10 << 20,
		SegmentMillis:          7 * 24 * hourMillis,
	}
}

// Setting is one of a topic's settings.
type Setting struct {
	Name       string // for a topic
	BrokerName string // for the default of all topics
	Doc        string
	field
}

// field converts between a setting's text and its place in a Config.
type field struct {
	Type   kmsg.ConfigType
	format func(*Config) string
	parse  func(*Config, string) error
}

// Value returns the setting's value in config, as Kafka prints it.
func (s Setting) Value(config Config) string { return s.format(&config) }

// Settings returns every setting, sorted by name.
func Settings() []Setting {
	return []Setting{
		{"cleanup.policy", "log.cleanup.policy", "Whether old records are deleted, compacted or both.", cleanupPolicy()},
		{"compression.type", "compression.type", "The codec of stored batches; producer keeps the one they came with.", compressionType()},
		{"delete.retention.ms", "log.cleaner.delete.retention.ms", "How long a tombstone stays after it is first compacted.",
			long(0, func(c *Config) *int64 { return &c.DeleteRetentionMillis })},
		{"flush.messages", "log.flush.interval.messages", "The number of unsynced records at which an append syncs the log before it is answered.",
			long(1, func(c *Config) *int64 { return &c.FlushMessages })},
		{"flush.ms", "log.flush.interval.ms", "How long a record may stay unsynced.",
			long(0, func(c *Config) *int64 { return &c.FlushMillis })},
		{"index.interval.bytes", "log.index.interval.bytes", "The bytes of log between two index entries.",
			integer(0, func(c *Config) *int { return &c.IndexIntervalBytes })},
		{"max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", "The age at which a record is compacted whatever the dirty ratio.",
			long(1, func(c *Config) *int64 { return &c.MaxCompactionLagMillis })},
		{"max.message.bytes", "message.max.bytes", "The size of the largest batch, after compression.",
			integer(0, func(c *Config) *int { return &c.MaxMessageBytes })},
		{"message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", "How far a record's time may be ahead of the broker's.",
			long(0, func(c *Config) *int64 { return &c.TimeAfterMaxMillis })},
		{"message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", "How far a record's time may be behind the broker's.",
			long(0, func(c *Config) *int64 { return &c.TimeBeforeMaxMillis })},
		{"message.timestamp.type", "log.message.timestamp.type", "Whether records carry the producer's time or the broker's.",
			either(kmsg.ConfigTypeString, "CreateTime", "LogAppendTime", func(c *Config) *bool { return &c.LogAppendTime })},
		{"min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", "The share of uncompacted bytes at which compaction starts.", dirtyRatio()},
		{"min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", "The age below which a record is not compacted.",
			long(0, func(c *Config) *int64 { return &c.MinCompactionLagMillis })},
		{"min.insync.replicas", "min.insync.replicas", "The in-sync replicas that an acks=all write needs.",
			integer(1, func(c *Config) *int { return &c.MinInSyncReplicas })},
		{"retention.bytes", "log.retention.bytes", "The size beyond which a partition's old segments are deleted; -1 for no limit.",
			long(-1, func(c *Config) *int64 { return &c.RetentionBytes })},
		{"retention.ms", "log.retention.ms", "The age at which segments are deleted; -1 for no limit.",
			long(-1, func(c *Config) *int64 { return &c.RetentionMillis })},
		{"segment.bytes", "log.segment.bytes", "The size at which a new segment starts.",
			integer(wire.BatchHeaderSize, func(c *Config) *int { return &c.SegmentBytes })},
		{"segment.index.bytes", "log.index.size.max.bytes", "The size of an index at which a new segment starts.",
			integer(4, func(c *Config) *int { return &c.SegmentIndexBytes })},
		{"segment.ms", "log.roll.ms", "The span of record times at which a new segment starts.",
			long(1, func(c *Config) *int64 { return &c.SegmentMillis })},
		{"unclean.leader.election.enable", "unclean.leader.election.enable", "Whether a replica that is out of sync may become leader.",
			either(kmsg.ConfigTypeBoolean, "false", "true", func(c *Config) *bool { return &c.UncleanElection })},
	}
}

// brokerSettings returns the settings by their broker names. Where several
// names share a field the finest unit comes last, so that it wins.
func brokerSettings() []Setting {
	retention := func(c *Config) *int64 { return &c.RetentionMillis }
	return append([]Setting{
		{BrokerName: "log.retention.hours", field: coarse(-1, hourMillis, retention)},
		{BrokerName: "log.retention.minutes", field: coarse(-1, minuteMillis, retention)},
		{BrokerName: "log.roll.hours", field: coarse(1, hourMillis, func(c *Config) *int64 { return &c.SegmentMillis })},
	}, Settings()...)
}

// IsBrokerSetting reports whether WithBrokerSettings knows the name.
func IsBrokerSetting(name string) bool {
	return slices.ContainsFunc(brokerSettings(), func(s Setting) bool { return s.BrokerName == name })
}

// WithBrokerSettings returns c with the defaults that a broker's settings give.
// It ignores names that are not about logs.
func (c Config) WithBrokerSettings(values map[string]string) (Config, error) {
	for _, setting := range brokerSettings() {
		if value, ok := values[setting.BrokerName]; ok {
			if err := c.set(setting, setting.BrokerName, value); err != nil {
				return Config{}, err
			}
		}
	}
	return c, c.check()
}

// WithTopicSettings returns c with a topic's overrides. Its error has the code ErrInvalidConfig.
func (c Config) WithTopicSettings(values map[string]string) (Config, error) {
	if len(values) == 0 {
		return c, nil
	}
	settings := Settings()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		i := slices.IndexFunc(settings, func(s Setting) bool { return s.Name == name })
		if i < 0 {
			return Config{}, unknownSetting(name, settings)
		}
		if err := c.set(settings[i], name, values[name]); err != nil {
			return Config{}, err
		}
	}
	return c, c.check()
}

func unknownSetting(name string, settings []Setting) error {
	names := make([]string, len(settings))
	for i, setting := range settings {
		names[i] = setting.Name
	}
	return refuse(protocol.ErrInvalidConfig, "unknown topic setting %.100q: use one of %s", name, strings.Join(names, ", "))
}

func (c *Config) set(setting Setting, name, value string) error {
	if err := setting.parse(c, strings.TrimSpace(value)); err != nil {
		return refuse(protocol.ErrInvalidConfig, "%s cannot be %.100q: %v", name, value, err)
	}
	return nil
}

func (c *Config) check() error {
	if c.MinCompactionLagMillis > c.MaxCompactionLagMillis {
		return refuse(protocol.ErrInvalidConfig, "min.compaction.lag.ms (%d) is above max.compaction.lag.ms (%d): lower the one or raise the other",
			c.MinCompactionLagMillis, c.MaxCompactionLagMillis)
	}
	return nil
}

func number[T int | int64](kind kmsg.ConfigType, least, most, unit int64, place func(*Config) *T) field {
	return field{
		Type:   kind,
		format: func(c *Config) string { return strconv.FormatInt(int64(*place(c)), 10) },
		parse: func(c *Config, text string) error {
			n, err := strconv.ParseInt(text, 10, 64)
			if err != nil || n < least || n > most {
				return fmt.Errorf("use a whole number from %d to %d", least, most)
			}
			*place(c) = T(max(n*unit, -1))
			return nil
		},
	}
}

func long(least int64, place func(*Config) *int64) field {
	return number(kmsg.ConfigTypeLong, least, math.MaxInt64, 1, place)
}

func integer(least int64, place func(*Config) *int) field {
	return number(kmsg.ConfigTypeInt, least, math.MaxInt32, 1, place)
}

func coarse(least, unit int64, place func(*Config) *int64) field {
	return number(kmsg.ConfigTypeInt, least, math.MaxInt32, unit, place)
}

func either(kind kmsg.ConfigType, no, yes string, place func(*Config) *bool) field {
	return field{
		Type: kind,
		format: func(c *Config) string {
			if *place(c) {
				return yes
			}
			return no
		},
		parse: func(c *Config, text string) error {
			*place(c) = strings.EqualFold(text, yes)
			if !*place(c) && !strings.EqualFold(text, no) {
				return fmt.Errorf("use %s or %s", no, yes)
			}
			return nil
		},
	}
}

func cleanupPolicy() field {
	return field{
		Type: kmsg.ConfigTypeList,
		format: func(c *Config) string {
			var policies []string
			if c.Compact {
				policies = append(policies, "compact")
			}
			if c.Delete {
				policies = append(policies, "delete")
			}
			return strings.Join(policies, ",")
		},
		parse: func(c *Config, text string) error {
			c.Compact, c.Delete = false, false
			for policy := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
				switch policy {
				case "compact":
					c.Compact = true
				case "delete":
					c.Delete = true
				default:
					return errors.New("use delete, compact or compact,delete")
				}
			}
			return nil
		},
	}
}

func compressionType() field {
	return field{
		Type: kmsg.ConfigTypeString,
		format: func(c *Config) string {
			switch {
			case !c.Recompress:
				return "producer"
			case c.Codec == compress.None:
				return "uncompressed"
			}
			return c.Codec.String()
		},
		parse: func(c *Config, text string) (err error) {
			c.Recompress, c.Codec = text != "producer", compress.None
			if !c.Recompress || text == "uncompressed" {
				return nil
			}
			c.Codec, err = compress.Parse(text)
			if err != nil || c.Codec == compress.None {
				return errors.New("use producer, uncompressed, gzip, snappy, lz4 or zstd")
			}
			return nil
		},
	}
}

func dirtyRatio() field {
	return field{
		Type:   kmsg.ConfigTypeDouble,
		format: func(c *Config) string { return strconv.FormatFloat(c.MinDirtyRatio, 'f', -1, 64) },
		parse: func(c *Config, text string) (err error) {
			c.MinDirtyRatio, err = strconv.ParseFloat(text, 64)
			if err == nil && c.MinDirtyRatio >= 0 && c.MinDirtyRatio <= 1 {
				return nil
			}
			return errors.New("use a number from 0 to 1")
		},
	}
}
