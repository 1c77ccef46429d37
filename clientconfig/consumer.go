package clientconfig

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/internal/properties"
)

// These are the consumer's own bounds. A test holds them to what its constructor takes.
const (
	largestFetch        = 1 << 30
	smallestFetchBuffer = 1 << 10
	longestFetchWait    = time.Hour
)

func loadConsumer(l *loader, c *consumer.Config) {
	c.Group = l.shortText("group.id", math.MaxInt16)
	c.Rack = l.shortText("client.rack", math.MaxInt16)
	c.ReadUncommitted, _ = choose(l, "isolation.level", map[string]bool{"read_committed": false, "read_uncommitted": true})
	c.CommitInterval = l.millis("auto.commit.interval.ms", time.Millisecond)
	if _, set := l.boolean("enable.auto.commit"); set {
		l.warn("enable.auto.commit", "ignored: Run commits what has been handled, and with Poll only Commit does")
	}
	c.Fetch = consumer.FetchConfig{
		MinBytes:       l.size("fetch.min.bytes", 1, 1, largestFetch),
		MaxWait:        min(l.millis("fetch.max.wait.ms", time.Millisecond), longestFetchWait),
		PartitionBytes: l.size("max.partition.fetch.bytes", 1, 1, largestFetch),
		BufferBytes:    l.size("queued.max.messages.kbytes", 1<<10, smallestFetchBuffer, math.MaxInt),
	}
	loadOffsetReset(l, c)
	loadMembership(l, &c.Membership)
}

func loadOffsetReset(l *loader, c *consumer.Config) {
	s, _ := l.take("auto.offset.reset")
	switch policy := strings.ToLower(s.value); policy {
	case "", "earliest", "smallest", "beginning":
	case "latest", "largest", "end":
		c.Start, c.OutOfRange = consumer.Latest(), consumer.ResetToLatest
	case "none", "error":
		c.Start, c.OutOfRange = consumer.RequireCommit(), consumer.NoReset
	default:
		age, ok := parseByDuration(policy)
		if !ok {
			l.refuse(s, "use earliest, latest, none, or a time such as by_duration:P1DT12H")
			return
		}
		c.Start, c.OutOfRange = consumer.Ago(age), consumer.ResetToStart
	}
}

// byDuration matches the durations of ISO 8601 that Java takes, which have no weeks, months or years.
var byDuration = regexp.MustCompile(`^by_duration:\+?p(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:[.,]\d*)?)s)?)?$`)

func parseByDuration(policy string) (time.Duration, bool) {
	const longest = 200 * 365 * 24 * time.Hour // It reaches back before any record, and does not overflow.
	parts := byDuration.FindStringSubmatch(policy)
	if parts == nil || strings.Join(parts[1:], "") == "" {
		return 0, false
	}
	var total float64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		n, _ := strconv.ParseFloat(strings.Replace(parts[i+1], ",", ".", 1), 64) // A part that is missing gives 0.
		total += n * float64(unit)
	}
	return time.Duration(min(total, float64(longest))), true
}

func loadMembership(l *loader, m *group.Config) {
	m.Protocol, _ = choose(l, "group.protocol", map[string]group.Protocol{"classic": group.Classic, "consumer": group.Consumer})
	m.InstanceID = l.shortText("group.instance.id", math.MaxInt16)
	m.ServerAssignor = l.shortText("group.remote.assignor", math.MaxInt16)
	m.SessionTimeout = l.protocolMillis("session.timeout.ms")
	m.RebalanceTimeout = l.protocolMillis("max.poll.interval.ms")
	m.Assignors = loadAssignors(l)
	if m.Protocol == group.Consumer && len(m.Assignors) > 0 {
		l.warn("partition.assignment.strategy", "ignored: with group.protocol=consumer the broker assigns, by group.remote.assignor")
		m.Assignors = nil
	}
	if m.Protocol == group.Classic && m.ServerAssignor != "" {
		l.warn("group.remote.assignor", "ignored without group.protocol=consumer")
		m.ServerAssignor = ""
	}
	m.HeartbeatInterval = l.protocolMillis("heartbeat.interval.ms")
	// Everything else has been checked, so a refusal is about the heartbeats, on which Java is less strict.
	if _, err := membership.WithDefaults(*m); err != nil && m.HeartbeatInterval != 0 {
		l.warn("heartbeat.interval.ms", "it is over half of session.timeout.ms or max.poll.interval.ms, so heartbeats will come more often")
		m.HeartbeatInterval = 0
	}
}

func loadAssignors(l *loader) (assignors []group.Assignor) {
	known := map[string]group.Assignor{
		"range": group.Range(), "roundrobin": group.RoundRobin(), "sticky": group.Sticky(),
		"cooperativesticky": group.CooperativeSticky(), "cooperative-sticky": group.CooperativeSticky(),
	}
	s, _ := l.take("partition.assignment.strategy")
	for _, class := range properties.List(s.value) {
		assignor := known[strings.TrimSuffix(strings.ToLower(className(class)), "assignor")]
		switch {
		case assignor == nil:
			l.refuse(s, "Ottla has range, roundrobin, sticky and cooperative-sticky; for another, set Membership.Assignors in code")
		case !slices.ContainsFunc(assignors, func(listed group.Assignor) bool { return listed.Name() == assignor.Name() }):
			assignors = append(assignors, assignor)
		}
	}
	return assignors
}
