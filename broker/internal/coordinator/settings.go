package coordinator

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Settings configure groups and the offsets topic. Start from [DefaultSettings].
type Settings struct {
	// Classic groups.
	minSession, maxSession time.Duration
	initialRebalanceDelay  time.Duration
	classicMaxSize         int

	// KIP-848 groups. The bounds only check the value between them.
	session, sessionFloor, sessionCeiling       time.Duration
	heartbeat, heartbeatFloor, heartbeatCeiling time.Duration
	consumerMaxSize                             int
	assignors                                   []string // the first is the default

	maxGroups int // in one partition

	// Offsets.
	maxMetadataBytes          int
	retention, retentionCheck time.Duration
	commitTimeout             time.Duration
	partitions, segmentBytes  int
	replicationFactor         int // 0: as many as there are nodes, up to three
}

// DefaultSettings returns Kafka's defaults, except that a new group does not wait for more members
// and that the offsets topic is small.
func DefaultSettings() Settings {
	return Settings{
		minSession:       6 * time.Second,
		maxSession:       30 * time.Minute,
		classicMaxSize:   math.MaxInt32,
		session:          45 * time.Second,
		sessionCeiling:   math.MaxInt32 * time.Millisecond,
		heartbeat:        5 * time.Second,
		heartbeatCeiling: math.MaxInt32 * time.Millisecond,
		consumerMaxSize:  math.MaxInt32,
		assignors:        []string{uniformAssignor, rangeAssignor},
		maxGroups:        100_000,
		maxMetadataBytes: 4096,
		retention:        7 * 24 * time.Hour,
		retentionCheck:   10 * time.Minute,
		commitTimeout:    5 * time.Second,
		partitions:       3,
		segmentBytes:     100 << 20,
	}
}

// Set changes the setting that has Kafka's name, and reports whether the name is one of the coordinator's.
func (s *Settings) Set(name, value string) (known bool, err error) {
	field, known := s.fields()[name]
	if !known {
		return false, nil
	}
	if err := field.set(strings.TrimSpace(value)); err != nil {
		return true, fmt.Errorf("%s=%q: %w", name, value, err)
	}
	return true, nil
}

// Names returns those of the coordinator's settings.
func (s *Settings) Names() []string { return slices.Sorted(maps.Keys(s.fields())) }

// Values returns every setting as text, by Kafka's name.
func (s *Settings) Values() map[string]string {
	values := map[string]string{}
	for name, field := range s.fields() {
		values[name] = field.text
	}
	return values
}

type settingField struct {
	text string
	set  func(string) error
}

func (s *Settings) fields() map[string]settingField {
	const ms = time.Millisecond
	return map[string]settingField{
		"group.min.session.timeout.ms":             duration(&s.minSession, 0, ms),
		"group.max.session.timeout.ms":             duration(&s.maxSession, 1, ms),
		"group.initial.rebalance.delay.ms":         duration(&s.initialRebalanceDelay, 0, ms),
		"group.max.size":                           number(&s.classicMaxSize, 1, math.MaxInt32),
		"group.consumer.session.timeout.ms":        duration(&s.session, 1, ms),
		"group.consumer.min.session.timeout.ms":    duration(&s.sessionFloor, 1, ms),
		"group.consumer.max.session.timeout.ms":    duration(&s.sessionCeiling, 1, ms),
		"group.consumer.heartbeat.interval.ms":     duration(&s.heartbeat, 1, ms),
		"group.consumer.min.heartbeat.interval.ms": duration(&s.heartbeatFloor, 1, ms),
		"group.consumer.max.heartbeat.interval.ms": duration(&s.heartbeatCeiling, 1, ms),
		"group.consumer.max.size":                  number(&s.consumerMaxSize, 1, math.MaxInt32),
		"max.groups.per.partition":                 number(&s.maxGroups, 1, math.MaxInt32),
		"group.consumer.assignors":                 {strings.Join(s.assignors, ","), s.setAssignors},
		"offset.metadata.max.bytes":                number(&s.maxMetadataBytes, 0, maxStringBytes),
		"offsets.retention.minutes":                duration(&s.retention, 1, time.Minute),
		"offsets.retention.check.interval.ms":      duration(&s.retentionCheck, 1, ms),
		"offsets.commit.timeout.ms":                duration(&s.commitTimeout, 1, ms),
		"offsets.topic.num.partitions":             number(&s.partitions, 1, 10_000),
		"offsets.topic.replication.factor":         number(&s.replicationFactor, 1, math.MaxInt16),
		"offsets.topic.segment.bytes":              number(&s.segmentBytes, 1<<20, math.MaxInt32),
	}
}

func number(field *int, least, most int) settingField {
	return settingField{strconv.Itoa(*field), func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		*field = n
		return nil
	}}
}

func duration(field *time.Duration, least int, unit time.Duration) settingField {
	return settingField{strconv.FormatInt(int64(*field/unit), 10), func(text string) error {
		var n int
		if err := number(&n, least, math.MaxInt32).set(text); err != nil {
			return err
		}
		// 2147483647 minutes, the usual way to say "for ever", is beyond a Duration.
		*field = time.Duration(min(int64(n), math.MaxInt64/int64(unit))) * unit
		return nil
	}}
}

func (s *Settings) setAssignors(text string) error {
	var names []string
	for name := range strings.SplitSeq(text, ",") {
		name = strings.TrimSpace(name)
		if (name != uniformAssignor && name != rangeAssignor) || slices.Contains(names, name) {
			return fmt.Errorf("want %s, %s, or both with a comma between them", uniformAssignor, rangeAssignor)
		}
		names = append(names, name)
	}
	s.assignors = names
	return nil
}

// Validate checks the settings against each other.
func (s *Settings) Validate() error {
	const session, heartbeat = "group.consumer.session.timeout.ms", "group.consumer.heartbeat.interval.ms"
	for _, pair := range []struct {
		lowName, highName string
		low, high         time.Duration
	}{
		{"group.min.session.timeout.ms", "group.max.session.timeout.ms", s.minSession, s.maxSession},
		{"group.consumer.min.session.timeout.ms", session, s.sessionFloor, s.session},
		{session, "group.consumer.max.session.timeout.ms", s.session, s.sessionCeiling},
		{"group.consumer.min.heartbeat.interval.ms", heartbeat, s.heartbeatFloor, s.heartbeat},
		{heartbeat, "group.consumer.max.heartbeat.interval.ms", s.heartbeat, s.heartbeatCeiling},
	} {
		if pair.low > pair.high {
			return fmt.Errorf("%s (%d) must not be above %s (%d)",
				pair.lowName, pair.low.Milliseconds(), pair.highName, pair.high.Milliseconds())
		}
	}
	if s.heartbeat >= s.session {
		return fmt.Errorf("%s (%d) must be below %s (%d)", heartbeat, s.heartbeat.Milliseconds(), session, s.session.Milliseconds())
	}
	return nil
}

// OffsetsTopic returns how to create the offsets topic in a cluster of so many nodes.
func (s *Settings) OffsetsTopic(nodes int) (partitions int32, replicationFactor int16, configs map[string]string) {
	replicas := s.replicationFactor
	if replicas == 0 {
		replicas = min(3, nodes)
	}
	return int32(s.partitions), int16(replicas), map[string]string{
		"cleanup.policy":    "compact",
		"compression.type":  "producer",
		"segment.bytes":     strconv.Itoa(s.segmentBytes),
		"max.message.bytes": strconv.Itoa(maxBatchBytes),
	}
}
