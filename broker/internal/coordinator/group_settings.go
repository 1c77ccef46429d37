package coordinator

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ottla/ottla/broker/internal/config/setting"
	"github.com/ottla/ottla/protocol"
)

// GroupSettings are those that each group can have its own values for.
type GroupSettings struct {
	sessionTimeout, heartbeat time.Duration
	share                     ShareSettings
}

// Table binds them to g. It also has Kafka's settings for streams groups and others, which are only checked and described.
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
	table := append(g.usedTable(), g.share.groupTable()...)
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

// CheckGroup refuses a group's own settings if one is unknown, or does not go with the broker's. Its error has the code INVALID_CONFIG.
func (s *Settings) CheckGroup(own map[string]string) error {
	g := s.consumer
	g.share = s.share
	table := g.Table()
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if !table.Has(name) {
			return fmt.Errorf("unknown group setting %.100q: use one of %s: %w", name, strings.Join(table.Names(), ", "), protocol.ErrInvalidConfig)
		}
	}
	err := table.Apply(own)
	if err == nil {
		err = cmp.Or(s.checkBounds(g, ""), s.checkShareBounds(g.share, ""))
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
