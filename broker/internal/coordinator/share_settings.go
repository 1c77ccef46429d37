package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/config/setting"
)

// ShareSettings are those that each share group can have its own values for.
type ShareSettings struct {
	LockDuration  time.Duration
	DeliveryLimit int
	// MaxLocks is how far past the start offset of a share-partition its records are handed out.
	MaxLocks      int
	MayRenew      bool
	ReadCommitted bool
	Reset         ShareReset

	sessionTimeout, heartbeat time.Duration
}

// ShareReset says where a group starts in a partition that it has not read. The zero value is the partition's end.
type ShareReset struct {
	Earliest bool
	// Age, unless it is zero, asks for the first record that is no older.
	Age time.Duration
}

// mostLocks bounds the memory of a share-partition, and the size of its stored state.
const mostLocks = 100_000

// boundedTable has the settings that the broker has a default and bounds for. Their names begin with prefix.
// The defaults are those of one column: a group's, or the broker's least or most.
func (s *ShareSettings) boundedTable(prefix string, defaults [5]string) setting.Table {
	return setting.Table{
		setting.Int(prefix+"delivery.count.limit", defaults[0], &s.DeliveryLimit, 2, math.MaxInt16).
			WithDoc("How often a record is delivered to a share group before it is dropped."),
		setting.Millis(prefix+"heartbeat.interval.ms", defaults[1], &s.heartbeat, 1, math.MaxInt32).
			WithDoc("How often a member of a share group heartbeats."),
		setting.Int(prefix+"partition.max.record.locks", defaults[2], &s.MaxLocks, 100, mostLocks).
			WithDoc("How far past a partition's oldest unfinished record a share group is given records."),
		setting.Millis(prefix+"record.lock.duration.ms", defaults[3], &s.LockDuration, 1000, math.MaxInt32).
			WithDoc("How long a member of a share group holds a record, unless it renews the lock."),
		setting.Millis(prefix+"session.timeout.ms", defaults[4], &s.sessionTimeout, 1, math.MaxInt32).
			WithDoc("How long a member of a share group may be silent."),
	}
}

var shareDefaults = [5]string{"5", "5000", "2000", "30000", "45000"}

// groupTable binds a group's own settings to s.
func (s *ShareSettings) groupTable() setting.Table {
	table := s.boundedTable("share.", shareDefaults)
	for i, row := range table {
		table[i] = row.From("group." + row.Name)
	}
	return append(table,
		setting.Func("share.auto.offset.reset", "latest", kmsg.ConfigTypeString, s.Reset.parse, nil).
			WithDoc("Where a share group starts in a topic that it has not read: latest, earliest, or by_duration: and a time such as PT1H."),
		setting.Either("share.isolation.level", "read_uncommitted", &s.ReadCommitted, "read_uncommitted", "read_committed").
			WithDoc("Whether a share group is given the records of open and aborted transactions."),
		setting.Bool("share.renew.acknowledge.enable", "true", &s.MayRenew).
			WithDoc("Whether a member of a share group may renew its locks."))
}

// shareTable binds the broker's settings for share groups to s.
func (s *Settings) shareTable() setting.Table {
	const most = "2147483647"
	table := setting.Table{
		setting.Int("group.share.max.size", "200", &s.shareMaxSize, 1, math.MaxInt32),
		setting.Int("group.share.max.share.sessions", "2000", &s.MaxShareSessions, 1, math.MaxInt32),
	}
	table = append(table, s.share.boundedTable("group.share.", shareDefaults)...)
	table = append(table, s.shareFloor.boundedTable("group.share.min.", [5]string{"2", "1", "100", "1000", "1"})...)
	return append(table, s.shareCeiling.boundedTable("group.share.max.", [5]string{"32767", most, strconv.Itoa(mostLocks), most, most})...)
}

// checkShareBounds takes what goes before the names of g's settings in a message.
func (s *Settings) checkShareBounds(g ShareSettings, prefix string) error {
	within := func(name string, value, least, most int64) error {
		if value < least || value > most {
			return fmt.Errorf("%sshare.%s (%d) must be from group.share.min.%[2]s (%[4]d) to group.share.max.%[2]s (%[5]d)", prefix, name, value, least, most)
		}
		return nil
	}
	low, high := s.shareFloor, s.shareCeiling
	err := cmp.Or(
		within("delivery.count.limit", int64(g.DeliveryLimit), int64(low.DeliveryLimit), int64(high.DeliveryLimit)),
		within("heartbeat.interval.ms", g.heartbeat.Milliseconds(), low.heartbeat.Milliseconds(), high.heartbeat.Milliseconds()),
		within("partition.max.record.locks", int64(g.MaxLocks), int64(low.MaxLocks), int64(high.MaxLocks)),
		within("record.lock.duration.ms", g.LockDuration.Milliseconds(), low.LockDuration.Milliseconds(), high.LockDuration.Milliseconds()),
		within("session.timeout.ms", g.sessionTimeout.Milliseconds(), low.sessionTimeout.Milliseconds(), high.sessionTimeout.Milliseconds()))
	if err == nil && g.heartbeat >= g.sessionTimeout {
		return fmt.Errorf("%sshare.heartbeat.interval.ms (%d) must be below %[1]sshare.session.timeout.ms (%[3]d)", prefix, g.heartbeat.Milliseconds(), g.sessionTimeout.Milliseconds())
	}
	return err
}

// ForShareGroup returns what applies to a share group. Its own values are kept within the broker's bounds, which may have changed since they were set.
func (s *Settings) ForShareGroup(own map[string]string) ShareSettings {
	byDefault := s.share
	byDefault.MayRenew = true
	if len(own) == 0 {
		return byDefault
	}
	g := byDefault
	_ = g.groupTable().Apply(own) // They were checked when they were set.
	low, high := s.shareFloor, s.shareCeiling
	g.DeliveryLimit = min(max(g.DeliveryLimit, low.DeliveryLimit), high.DeliveryLimit)
	g.heartbeat = min(max(g.heartbeat, low.heartbeat), high.heartbeat)
	g.MaxLocks = min(max(g.MaxLocks, low.MaxLocks), high.MaxLocks)
	g.LockDuration = min(max(g.LockDuration, low.LockDuration), high.LockDuration)
	g.sessionTimeout = min(max(g.sessionTimeout, low.sessionTimeout), high.sessionTimeout)
	if g.heartbeat >= g.sessionTimeout { // Every member would time out between its heartbeats.
		g.heartbeat, g.sessionTimeout = byDefault.heartbeat, byDefault.sessionTimeout
	}
	return g
}

// isoDuration matches what Java's Duration.parse takes, without signs.
var isoDuration = regexp.MustCompile(`(?i)^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d*)?)S)?)?$`)

func (r *ShareReset) parse(text string) error {
	if text == "latest" || text == "earliest" {
		*r = ShareReset{Earliest: text == "earliest"}
		return nil
	}
	duration, found := strings.CutPrefix(text, "by_duration:")
	parts := isoDuration.FindStringSubmatch(duration)
	if !found || parts == nil || strings.ContainsAny(duration[len(duration)-1:], "PpTt") {
		return errors.New("it must be latest, earliest, or by_duration: and a time such as PT1H or P2DT30M")
	}
	const century = 100 * 365 * 24 * 3600
	var seconds float64
	for i, unit := range []float64{24 * 3600, 3600, 60, 1} {
		n, _ := strconv.ParseFloat(parts[i+1], 64) // A part that is left out counts as zero.
		seconds += n * unit
	}
	*r = ShareReset{Age: time.Duration(min(seconds, century) * float64(time.Second))}
	return nil
}
