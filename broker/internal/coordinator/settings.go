package coordinator

import (
	"cmp"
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
	// These are for classic groups.
	minSession, maxSession time.Duration
	initialRebalanceDelay  time.Duration
	classicMaxSize         int

	// These are for KIP-848 groups.
	consumer                         GroupSettings // These apply to a group that has none of its own.
	sessionFloor, sessionCeiling     time.Duration
	heartbeatFloor, heartbeatCeiling time.Duration
	consumerMaxSize                  int
	assignors                        []string // The first is the default.

	// These are for share groups.
	share, shareFloor, shareCeiling ShareSettings // The first applies to a group that has none of its own.
	shareMaxSize                    int
	// MaxShareSessions is how many share sessions one node keeps.
	MaxShareSessions int

	maxGroups int // This many fit in one partition.

	// These are for offsets.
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
	return append(s.shareTable(), setting.Table{
		setting.Millis("group.min.session.timeout.ms", "6000", &s.minSession, 0, most),
		setting.Millis("group.max.session.timeout.ms", "1800000", &s.maxSession, 1, most),
		setting.Millis("group.initial.rebalance.delay.ms", "0", &s.initialRebalanceDelay, 0, most),
		setting.Int("group.max.size", mostText, &s.classicMaxSize, 1, most),
		setting.Millis("group.consumer.session.timeout.ms", "45000", &s.consumer.sessionTimeout, 1, most),
		setting.Millis("group.consumer.min.session.timeout.ms", "0", &s.sessionFloor, 0, most),
		setting.Millis("group.consumer.max.session.timeout.ms", mostText, &s.sessionCeiling, 1, most),
		setting.Millis("group.consumer.heartbeat.interval.ms", "5000", &s.consumer.heartbeat, 1, most),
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
	}...)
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
	return cmp.Or(
		checkOrder("group.min.session.timeout.ms", s.minSession, "group.max.session.timeout.ms", s.maxSession),
		s.checkBounds(s.consumer, "group."),
		s.checkShareBounds(s.share, "group."))
}

// checkBounds takes what goes before the names of g's settings in a message.
func (s *Settings) checkBounds(g GroupSettings, prefix string) error {
	timeout, heartbeat := prefix+"consumer.session.timeout.ms", prefix+"consumer.heartbeat.interval.ms"
	err := cmp.Or(
		checkOrder("group.consumer.min.session.timeout.ms", s.sessionFloor, timeout, g.sessionTimeout),
		checkOrder(timeout, g.sessionTimeout, "group.consumer.max.session.timeout.ms", s.sessionCeiling),
		checkOrder("group.consumer.min.heartbeat.interval.ms", s.heartbeatFloor, heartbeat, g.heartbeat),
		checkOrder(heartbeat, g.heartbeat, "group.consumer.max.heartbeat.interval.ms", s.heartbeatCeiling))
	if err == nil && g.heartbeat >= g.sessionTimeout {
		return fmt.Errorf("%s (%d) must be below %s (%d)", heartbeat, g.heartbeat.Milliseconds(), timeout, g.sessionTimeout.Milliseconds())
	}
	return err
}

func checkOrder(lowName string, low time.Duration, highName string, high time.Duration) error {
	if low > high {
		return fmt.Errorf("%s (%d) must not be above %s (%d)", lowName, low.Milliseconds(), highName, high.Milliseconds())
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
