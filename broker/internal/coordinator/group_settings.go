package coordinator

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/config/setting"
	"github.com/ottla/ottla/protocol"
)

// GroupSettings are those that each group can have its own values for.
type GroupSettings struct {
	sessionTimeout, heartbeat time.Duration
}

// Table binds them to g. It also has Kafka's settings for share and streams groups, which are only checked and described.
func (g *GroupSettings) Table() setting.Table {
	const most = math.MaxInt32
	number := func(name, byDefault string, least int64) setting.Setting {
		return setting.Int(name, byDefault, new(int), least, most)
	}
	flag := func(name, byDefault string) setting.Setting { return setting.Bool(name, byDefault, new(bool)) }
	unused := setting.Table{
		number("consumer.assignment.interval.ms", "1000", 0).From("group.consumer.assignment.interval.ms"),
		flag("consumer.assignor.offload.enable", "true").AsInternal(),
		flag("errors.deadletterqueue.copy.record.enable", "false"),
		setting.String("errors.deadletterqueue.topic.name", "", new(string)),
		number("share.assignment.interval.ms", "1000", 0).From("group.share.assignment.interval.ms"),
		flag("share.assignor.offload.enable", "true").AsInternal(),
		setting.Func("share.auto.offset.reset", "latest", kmsg.ConfigTypeString, checkShareReset, nil),
		number("share.delivery.count.limit", "5", 2),
		number("share.heartbeat.interval.ms", "5000", 1),
		setting.OneOf("share.isolation.level", "read_uncommitted", new(string), "read_committed", "read_uncommitted"),
		number("share.partition.max.record.locks", "2000", 100),
		number("share.record.lock.duration.ms", "30000", 1000),
		flag("share.renew.acknowledge.enable", "true"),
		number("share.session.timeout.ms", "45000", 1),
		setting.Int("streams.acceptable.recovery.lag", "10000", new(int64), 0, math.MaxInt64).AsInternal(),
		number("streams.assignment.interval.ms", "1000", 0).From("group.streams.assignment.interval.ms"),
		setting.OneOf("streams.assignor.name", "sticky", new(string), "sticky"),
		flag("streams.assignor.offload.enable", "true").AsInternal(),
		number("streams.heartbeat.interval.ms", "5000", 1),
		number("streams.initial.rebalance.delay.ms", "3000", 0),
		number("streams.num.standby.replicas", "0", 0),
		number("streams.num.warmup.replicas", "2", 0).AsInternal(),
		setting.List("streams.rack.aware.assignment.tags", "", new([]string)),
		number("streams.session.timeout.ms", "45000", 1),
		number("streams.task.offset.interval.ms", "60000", 1).AsInternal(),
	}
	table := g.usedTable()
	for _, s := range unused {
		table = append(table, s.WithNoEffect())
	}
	return table
}

func (g *GroupSettings) usedTable() setting.Table {
	return setting.Table{
		setting.Millis("consumer.heartbeat.interval.ms", "5000", &g.heartbeat, 1, math.MaxInt32).
			From("group.consumer.heartbeat.interval.ms").WithDoc("How often a member of a KIP-848 group heartbeats."),
		setting.Millis("consumer.session.timeout.ms", "45000", &g.sessionTimeout, 1, math.MaxInt32).
			From("group.consumer.session.timeout.ms").WithDoc("How long a member of a KIP-848 group may be silent."),
	}
}

var shareReset = regexp.MustCompile(`^(latest|earliest|by_duration:[Pp][0-9A-Za-z.]+)$`)

func checkShareReset(text string) error {
	if !shareReset.MatchString(text) {
		return errors.New("it must be latest, earliest, or by_duration: and a time such as PT1H")
	}
	return nil
}

// CheckGroup refuses a group's own settings if one is unknown, or does not go with the broker's. Its error has the code INVALID_CONFIG.
func (s *Settings) CheckGroup(own map[string]string) error {
	g := s.consumer
	table := g.Table()
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if !table.Has(name) {
			return fmt.Errorf("unknown group setting %.100q: use one of %s: %w", name, strings.Join(table.Names(), ", "), protocol.ErrInvalidConfig)
		}
	}
	err := table.Apply(own)
	if err == nil {
		err = s.checkBounds(g, "")
	}
	if err != nil {
		return fmt.Errorf("%w: %w", err, protocol.ErrInvalidConfig)
	}
	return nil
}

// forGroup returns what applies to a group. Its own values are kept within the broker's bounds, which may have changed since they were set.
func (s *Settings) forGroup(own map[string]string) GroupSettings {
	if len(own) == 0 {
		return s.consumer
	}
	g := s.consumer
	_ = g.usedTable().Apply(own) // They were checked when they were set.
	g.sessionTimeout = min(max(g.sessionTimeout, s.sessionFloor), s.sessionCeiling)
	g.heartbeat = min(max(g.heartbeat, s.heartbeatFloor), s.heartbeatCeiling)
	if g.heartbeat >= g.sessionTimeout {
		return s.consumer // Every member would time out between its heartbeats.
	}
	return g
}
