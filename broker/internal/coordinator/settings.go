package coordinator

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/config/setting"
)

// Settings configure groups and the offsets topic. Start from [DefaultSettings].
type Settings struct {
	// Classic groups.
	minSession, maxSession time.Duration
	initialRebalanceDelay  time.Duration
	classicMaxSize         int

	// KIP-848 groups. The bounds only check the value between them.
	sessionTimeout, sessionFloor, sessionCeiling time.Duration
	heartbeat, heartbeatFloor, heartbeatCeiling  time.Duration
	consumerMaxSize                              int
	assignors                                    []string // The first is the default.

	maxGroups int // This many fit in one partition.

	// Offsets.
	maxMetadataBytes          int
	retention, retentionCheck time.Duration
	commitTimeout             time.Duration
	partitions, segmentBytes  int
	replicationFactor         int // Zero means as many as there are nodes, up to three.
}

// DefaultSettings returns Kafka's defaults, except that a new group does not wait for more members
// and that the offsets topic is small.
func DefaultSettings() (s Settings) {
	s.Table().Reset()
	return s
}

// Table binds the coordinator's broker settings to s.
func (s *Settings) Table() setting.Table {
	const most, mostText = math.MaxInt32, "2147483647"
	return setting.Table{
		setting.Millis("group.min.session.timeout.ms", "6000", &s.minSession, 0, most),
		setting.Millis("group.max.session.timeout.ms", "1800000", &s.maxSession, 1, most),
		setting.Millis("group.initial.rebalance.delay.ms", "0", &s.initialRebalanceDelay, 0, most),
		setting.Int("group.max.size", mostText, &s.classicMaxSize, 1, most),
		setting.Millis("group.consumer.session.timeout.ms", "45000", &s.sessionTimeout, 1, most),
		setting.Millis("group.consumer.min.session.timeout.ms", "0", &s.sessionFloor, 0, most),
		setting.Millis("group.consumer.max.session.timeout.ms", mostText, &s.sessionCeiling, 1, most),
		setting.Millis("group.consumer.heartbeat.interval.ms", "5000", &s.heartbeat, 1, most),
		setting.Millis("group.consumer.min.heartbeat.interval.ms", "0", &s.heartbeatFloor, 0, most),
		setting.Millis("group.consumer.max.heartbeat.interval.ms", mostText, &s.heartbeatCeiling, 1, most),
		setting.Int("group.consumer.max.size", mostText, &s.consumerMaxSize, 1, most),
		setting.Func("group.consumer.assignors", uniformAssignor+","+rangeAssignor, kmsg.ConfigTypeList, s.setAssignors, nil),
		setting.Int("max.groups.per.partition", "100000", &s.maxGroups, 1, most),
		setting.Int("offset.metadata.max.bytes", "4096", &s.maxMetadataBytes, 0, maxStringBytes),
		setting.Scaled("offsets.retention.minutes", "10080", &s.retention, 1, most, time.Minute),
		setting.Millis("offsets.retention.check.interval.ms", "600000", &s.retentionCheck, 1, most),
		setting.Millis("offsets.commit.timeout.ms", "5000", &s.commitTimeout, 1, most),
		setting.Int("offsets.topic.num.partitions", "3", &s.partitions, 1, 10_000),
		setting.Int("offsets.topic.replication.factor", "", &s.replicationFactor, 1, math.MaxInt16),
		setting.Int("offsets.topic.segment.bytes", "104857600", &s.segmentBytes, 1<<20, most),
	}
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
		{"group.consumer.min.session.timeout.ms", session, s.sessionFloor, s.sessionTimeout},
		{session, "group.consumer.max.session.timeout.ms", s.sessionTimeout, s.sessionCeiling},
		{"group.consumer.min.heartbeat.interval.ms", heartbeat, s.heartbeatFloor, s.heartbeat},
		{heartbeat, "group.consumer.max.heartbeat.interval.ms", s.heartbeat, s.heartbeatCeiling},
	} {
		if pair.low > pair.high {
			return fmt.Errorf("%s (%d) must not be above %s (%d)",
				pair.lowName, pair.low.Milliseconds(), pair.highName, pair.high.Milliseconds())
		}
	}
	if s.heartbeat >= s.sessionTimeout {
		return fmt.Errorf("%s (%d) must be below %s (%d)", heartbeat, s.heartbeat.Milliseconds(), session, s.sessionTimeout.Milliseconds())
	}
	return nil
}

// Topic returns how to create the offsets topic in a cluster of so many nodes.
func (s *Settings) Topic(nodes int) (partitions int32, replicationFactor int16, configs map[string]string) {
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
