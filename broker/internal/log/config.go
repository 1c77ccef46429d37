package log

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/config/setting"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/properties"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Config holds a topic's settings. Start from DefaultConfig. Times are in
// milliseconds, as Kafka's "never" does not fit a time.Duration.
type Config struct {
	Delete, Compact        bool // These are cleanup.policy.
	Recompress             bool // The setting compression.type is Codec, and not "producer".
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
	RetentionBytes         int64 // A negative number means no limit.
	RetentionMillis        int64 // A negative number means no limit.
	SegmentBytes           int
	SegmentIndexBytes      int
	SegmentMillis          int64
	UncleanElection        bool

	// These levels are Kafka's, and apply where the broker itself compresses.
	GzipLevel, LZ4Level, ZstdLevel int
	// MaxRecordBytes bounds each record of a compressed batch.
	MaxRecordBytes int

	internalSegmentBytes int
	unused               unusedConfig
}

// unusedConfig holds the settings that have no effect here, so that they can be described.
type unusedConfig struct {
	deadLetters, preallocate                  bool
	remoteCopyDisabled, remoteDeleteOnDisable bool
	fileDeleteDelay, segmentJitter            int64
	localRetentionBytes, localRetentionMillis int64
	remoteCopyLagBytes, remoteCopyLagMillis   int64
	throttledLeaders, throttledFollowers      string
}

const (
	never        = math.MaxInt64
	neverText    = "9223372036854775807"
	minuteMillis = 60_000
	hourMillis   = 60 * minuteMillis
)

var defaultConfig = sync.OnceValue(func() (c Config) {
	c.Table().Reset()
	return c
})

// DefaultConfig returns Kafka's defaults.
func DefaultConfig() Config { return defaultConfig() }

// Table binds a topic's settings to c.
func (c *Config) Table() setting.Table {
	const maxInt, maxLong = math.MaxInt32, math.MaxInt64
	return append(setting.Table{
		setting.Func("cleanup.policy", "delete", kmsg.ConfigTypeList, c.parseCleanupPolicy, c.formatCleanupPolicy).
			From("log.cleanup.policy").WithDoc("Whether old records are deleted, compacted or both."),
		setting.Func("compression.type", "producer", kmsg.ConfigTypeString, c.parseCompressionType, c.formatCompressionType).
			From("compression.type").WithDoc("The codec of stored batches; producer keeps the one they came with."),
		setting.Int("delete.retention.ms", "86400000", &c.DeleteRetentionMillis, 0, maxLong).
			From("log.cleaner.delete.retention.ms").WithDoc("How long a tombstone stays after it is first compacted."),
		setting.Int("flush.messages", neverText, &c.FlushMessages, 1, maxLong).
			From("log.flush.interval.messages").WithDoc("The number of unsynced records at which an append syncs the log before it is answered."),
		setting.Int("flush.ms", neverText, &c.FlushMillis, 0, maxLong).
			From("log.flush.interval.ms").WithDoc("How long a record may stay unsynced."),
		setting.Int("index.interval.bytes", "4096", &c.IndexIntervalBytes, 0, maxInt).
			From("log.index.interval.bytes").WithDoc("The bytes of log between two index entries."),
		setting.Int("max.compaction.lag.ms", neverText, &c.MaxCompactionLagMillis, 1, maxLong).
			From("log.cleaner.max.compaction.lag.ms").WithDoc("The age at which a record is compacted whatever the dirty ratio."),
		setting.Int("max.message.bytes", "1048588", &c.MaxMessageBytes, 0, maxInt).
			From("message.max.bytes").WithDoc("The size of the largest batch, after compression."),
		setting.Int("message.timestamp.after.max.ms", "3600000", &c.TimeAfterMaxMillis, 0, maxLong).
			From("log.message.timestamp.after.max.ms").WithDoc("How far a record's time may be ahead of the broker's."),
		setting.Int("message.timestamp.before.max.ms", neverText, &c.TimeBeforeMaxMillis, 0, maxLong).
			From("log.message.timestamp.before.max.ms").WithDoc("How far a record's time may be behind the broker's."),
		setting.Either("message.timestamp.type", "CreateTime", &c.LogAppendTime, "CreateTime", "LogAppendTime").
			From("log.message.timestamp.type").WithDoc("Whether records carry the producer's time or the broker's."),
		setting.Float("min.cleanable.dirty.ratio", "0.5", &c.MinDirtyRatio, 0, 1).
			From("log.cleaner.min.cleanable.ratio").WithDoc("The share of uncompacted bytes at which compaction starts."),
		setting.Int("min.compaction.lag.ms", "0", &c.MinCompactionLagMillis, 0, maxLong).
			From("log.cleaner.min.compaction.lag.ms").WithDoc("The age below which a record is not compacted."),
		setting.Int("min.insync.replicas", "1", &c.MinInSyncReplicas, 1, maxInt).
			From("min.insync.replicas").WithDoc("The in-sync replicas that an acks=all write needs."),
		setting.Int("retention.bytes", "-1", &c.RetentionBytes, math.MinInt64, maxLong).
			From("log.retention.bytes").WithDoc("The size beyond which a partition's old segments are deleted; -1 for no limit."),
		setting.Int("retention.ms", "604800000", &c.RetentionMillis, -1, maxLong).
			From("log.retention.ms", "log.retention.minutes", "log.retention.hours").WithDoc("The age at which segments are deleted; -1 for no limit."),
		setting.Int("segment.bytes", "1073741824", &c.SegmentBytes, wire.BatchHeaderSize, maxInt).
			From("log.segment.bytes").WithDoc("The size at which a new segment starts."),
		setting.Int("segment.index.bytes", "10485760", &c.SegmentIndexBytes, 4, maxInt).
			From("log.index.size.max.bytes").WithDoc("The size of an index at which a new segment starts."),
		setting.Int("segment.ms", "604800000", &c.SegmentMillis, 1, maxLong).
			From("log.roll.ms", "log.roll.hours").WithDoc("The span of record times at which a new segment starts."),
		setting.Bool("unclean.leader.election.enable", "false", &c.UncleanElection).
			From("unclean.leader.election.enable").WithDoc("Whether a replica that is out of sync may become leader."),
		setting.Func("compression.gzip.level", "-1", kmsg.ConfigTypeInt, c.parseGzipLevel, func() string { return strconv.Itoa(c.GzipLevel) }).
			From("compression.gzip.level").WithDoc("The level at which the broker compresses with gzip; -1 for the default."),
		setting.Int("compression.lz4.level", "9", &c.LZ4Level, 1, 17).
			From("compression.lz4.level").WithDoc("The level at which the broker compresses with lz4."),
		setting.Int("compression.zstd.level", "3", &c.ZstdLevel, -131072, 22).
			From("compression.zstd.level").WithDoc("The level at which the broker compresses with zstd."),
		setting.Int("max.decompressed.message.bytes", "2147483639", &c.MaxRecordBytes, 1, 2147483639).
			From("max.decompressed.message.bytes").WithDoc("The size of the largest record in a compressed batch, after decompression."),
		setting.Int("internal.segment.bytes", "", &c.internalSegmentBytes, wire.BatchHeaderSize, maxInt).
			AsInternal().WithDoc("It takes the place of segment.bytes, in Kafka's own tests."),
	}, c.unused.table()...)
}

func (c *unusedConfig) table() setting.Table {
	const maxLong = math.MaxInt64
	table := setting.Table{
		setting.Bool("errors.deadletterqueue.group.enable", "false", &c.deadLetters),
		setting.Int("file.delete.delay.ms", "60000", &c.fileDeleteDelay, 0, maxLong).From("log.segment.delete.delay.ms"),
		throttledReplicas("follower.replication.throttled.replicas", &c.throttledFollowers),
		throttledReplicas("leader.replication.throttled.replicas", &c.throttledLeaders),
		setting.Int("local.retention.bytes", "-2", &c.localRetentionBytes, -2, maxLong).From("log.local.retention.bytes"),
		setting.Int("local.retention.ms", "-2", &c.localRetentionMillis, -2, maxLong).From("log.local.retention.ms"),
		setting.Bool("preallocate", "false", &c.preallocate).From("log.preallocate"),
		setting.Int("remote.copy.lag.bytes", "-1", &c.remoteCopyLagBytes, -1, maxLong).From("log.remote.copy.lag.bytes"),
		setting.Int("remote.copy.lag.ms", "0", &c.remoteCopyLagMillis, -1, maxLong).From("log.remote.copy.lag.ms"),
		setting.Bool("remote.log.copy.disable", "false", &c.remoteCopyDisabled),
		setting.Bool("remote.log.delete.on.disable", "false", &c.remoteDeleteOnDisable),
		setting.Func("remote.storage.enable", "false", kmsg.ConfigTypeBoolean, refuseRemoteStorage, func() string { return "false" }),
		setting.Int("segment.jitter.ms", "0", &c.segmentJitter, 0, maxLong).From("log.roll.jitter.ms"),
	}
	for i, s := range table {
		table[i] = s.WithNoEffect()
	}
	return table
}

func refuseRemoteStorage(text string) error {
	if !strings.EqualFold(text, "false") {
		return errors.New("it must be false, since this broker has no tiered storage to copy segments to")
	}
	return nil
}

var replicaPair = regexp.MustCompile(`^[0-9]+:[0-9]+$`)

func throttledReplicas(name string, field *string) setting.Setting {
	return setting.Func(name, "", kmsg.ConfigTypeList, func(text string) error {
		items := properties.List(text)
		if text != "*" && slices.ContainsFunc(items, func(item string) bool { return !replicaPair.MatchString(item) }) {
			return errors.New("it must be * or a list of PARTITION:BROKER")
		}
		*field = strings.Join(items, ",")
		return nil
	}, func() string { return *field })
}

func (c *Config) parseGzipLevel(text string) error {
	level, err := strconv.Atoi(text)
	if err != nil || level != -1 && (level < 1 || level > 9) {
		return errors.New("it must be a whole number from 1 to 9, or -1 for the default")
	}
	c.GzipLevel = level
	return nil
}

// level converts Kafka's level for a codec to that of package compress, in which 0 is the default.
func (c *Config) level(codec compress.Codec) int {
	switch {
	case codec == compress.Gzip:
		return max(c.GzipLevel, 0)
	case codec == compress.LZ4 && c.LZ4Level != 9: // Kafka takes 9 for its fast compressor, and any other for the slow one.
		return (c.LZ4Level + 1) / 2
	case codec == compress.Zstd && c.ZstdLevel != 3 && c.ZstdLevel != 0:
		return max(c.ZstdLevel, 1)
	}
	return 0
}

// BrokerTable binds to c the broker settings that are the defaults for all topics.
// Where several share a field the finest unit comes last, so that it wins.
func (c *Config) BrokerTable() setting.Table {
	table := setting.Table{
		setting.Scaled("log.retention.hours", "168", &c.RetentionMillis, -1, math.MaxInt32, hourMillis).AsDynamic(),
		setting.Scaled("log.retention.minutes", "", &c.RetentionMillis, -1, math.MaxInt32, minuteMillis).AsDynamic(),
		setting.Scaled("log.roll.hours", "168", &c.SegmentMillis, 1, math.MaxInt32, hourMillis).AsDynamic(),
	}
	for _, s := range c.Table() {
		if len(s.BrokerNames) > 0 {
			s.Name = s.BrokerNames[0]
			table = append(table, s.AsDynamic())
		}
	}
	return table
}

// WithTopicSettings returns c with a topic's overrides. Its error has the code ErrInvalidConfig.
func (c Config) WithTopicSettings(values map[string]string) (Config, error) {
	if len(values) == 0 {
		return c, nil
	}
	table := c.Table()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !table.Has(name) {
			return Config{}, refuse(protocol.ErrInvalidConfig, "unknown topic setting %.100q: use one of %s", name, strings.Join(slices.Sorted(slices.Values(table.Names())), ", "))
		}
	}
	if err := table.Apply(values); err != nil {
		return Config{}, refuse(protocol.ErrInvalidConfig, "%v", err)
	}
	c.SegmentBytes = cmp.Or(c.internalSegmentBytes, c.SegmentBytes)
	return c, c.Validate()
}

// Validate checks the settings against each other.
func (c *Config) Validate() error {
	if c.MinCompactionLagMillis > c.MaxCompactionLagMillis {
		return refuse(protocol.ErrInvalidConfig, "min.compaction.lag.ms (%d) is above max.compaction.lag.ms (%d): lower the one or raise the other",
			c.MinCompactionLagMillis, c.MaxCompactionLagMillis)
	}
	return nil
}

func (c *Config) parseCleanupPolicy(text string) error {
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
}

func (c *Config) formatCleanupPolicy() string {
	var policies []string
	if c.Compact {
		policies = append(policies, "compact")
	}
	if c.Delete {
		policies = append(policies, "delete")
	}
	return strings.Join(policies, ",")
}

func (c *Config) parseCompressionType(text string) (err error) {
	c.Recompress, c.Codec = text != "producer", compress.None
	if !c.Recompress || text == "uncompressed" {
		return nil
	}
	c.Codec, err = compress.Parse(text)
	if err != nil || c.Codec == compress.None {
		return errors.New("use producer, uncompressed, gzip, snappy, lz4 or zstd")
	}
	return nil
}

func (c *Config) formatCompressionType() string {
	switch {
	case !c.Recompress:
		return "producer"
	case c.Codec == compress.None:
		return "uncompressed"
	}
	return c.Codec.String()
}
