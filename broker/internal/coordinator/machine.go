package coordinator

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/protocol"
)

// machine holds the groups of one partition of the offsets topic. One goroutine owns it.
//
// It is fed by apply while the log is replayed, then by resume once, and from there on by handle,
// tick and topicsChanged. Each of these is a step, and returns its output.
type machine struct {
	settings *Settings
	topics   Topics
	newID    func() string

	groups      map[string]*group
	shareGroups map[string]*shareGroup // These are in groups too.
	committed   map[topicRef]int       // It counts each topic's offsets, so that its deletion is cheap to notice.
	pending     pendingOffsets
	timers      timers
	sweep       timer  // It runs while there are groups.
	view        uint64 // It counts the changes of topics.

	warnedFull time.Time

	now time.Time // It belongs to the step under way.
	out output    // It belongs to the step under way.
}

// These are the machine, each with the steps of one subject.
type (
	classicMachine  struct{ *machine }
	consumerMachine struct{ *machine }
	offsetMachine   struct{ *machine }
)

// call is a request that waits for its reply. Those that name several groups are split first.
type call = shard.Call[Client]

type (
	timer  = shard.Timer
	timers = shard.Timers
)

// output is what a step asks of its driver: append the records, and once they and all earlier ones
// are committed, send the replies.
type output struct {
	records []record
	replies []shard.Reply[Client]
	events  []shard.Event
}

const noError protocol.Error = 0

func newMachine(settings *Settings, topics Topics, newID func() string) *machine {
	return &machine{
		settings: settings, topics: topics, newID: newID,
		groups: map[string]*group{}, shareGroups: map[string]*shareGroup{}, committed: map[topicRef]int{}, view: 1,
	}
}

func (m *machine) step(now time.Time, act func()) output {
	m.now = now
	act()
	if len(m.groups) > 0 && !m.sweep.Running() {
		m.after(&m.sweep, m.settings.retentionCheck, offsetMachine{m}.expireOffsets)
	}
	out := m.out
	m.out = output{}
	return out
}

// resume ends a replay. Every member gets a whole session from now in which to find the new coordinator.
func (m *machine) resume(now time.Time) output {
	return m.step(now, func() {
		for _, g := range byKey(m.groups) {
			g.ensureType()
			g.membership().resume(m)
		}
		offsetMachine{m}.dropOffsetsOfDeletedTopics()
		shareMachine{m}.followTopics()
	})
}

// tick acts on the deadlines that have passed.
func (m *machine) tick(now time.Time) output {
	return m.step(now, func() { m.timers.FireUntil(now) })
}

// topicsChanged notes that topics were created, grown or deleted. KIP-848 groups and share groups follow at their next heartbeat.
func (m *machine) topicsChanged(now time.Time) output {
	return m.step(now, func() {
		m.view++
		offsetMachine{m}.dropOffsetsOfDeletedTopics()
		shareMachine{m}.followTopics()
	})
}

// handle serves a call. JoinGroup and SyncGroup may be answered by a later step.
func (m *machine) handle(now time.Time, c *call) output {
	return m.step(now, func() {
		if m.exceedsMaxGroups(c.Request) {
			m.refuse(c, protocol.ErrPolicyViolation)
			return
		}
		switch req := c.Request.(type) {
		case *kmsg.JoinGroupRequest:
			classicMachine{m}.join(c, req)
		case *kmsg.SyncGroupRequest:
			classicMachine{m}.sync(c, req)
		case *kmsg.HeartbeatRequest:
			m.refuse(c, classicMachine{m}.heartbeat(req))
		case *kmsg.LeaveGroupRequest:
			m.reply(c, m.leave(req))
		case *kmsg.ConsumerGroupHeartbeatRequest:
			m.reply(c, consumerMachine{m}.consumerHeartbeat(c.From, req))
		case *kmsg.OffsetCommitRequest:
			m.reply(c, offsetMachine{m}.commitOffsets(req, nil))
		case *kmsg.TxnOffsetCommitRequest:
			m.reply(c, offsetMachine{m}.commitInTransaction(req))
		case *markerRequest:
			offsetMachine{m}.writeMarker(req.marker)
			m.refuse(c, noError)
		case *kmsg.OffsetFetchRequest:
			m.reply(c, offsetMachine{m}.fetchOffsets(req))
		case *kmsg.OffsetDeleteRequest:
			m.reply(c, offsetMachine{m}.deleteOffsets(req))
		case *kmsg.DescribeGroupsRequest:
			m.reply(c, m.describeClassicGroups(req))
		case *kmsg.ConsumerGroupDescribeRequest:
			m.reply(c, m.describeConsumerGroups(req))
		case *kmsg.ListGroupsRequest:
			m.reply(c, m.listGroups(req))
		case *kmsg.DeleteGroupsRequest:
			m.reply(c, m.deleteGroups(req))
		default:
			m.reply(c, shareMachine{m}.serve(c))
		}
	})
}

// write changes the stored state, in memory at once and in the log when the step ends. A nil value deletes.
func (m *machine) write(key recordKey, value recordValue) { m.append(record{key: key, value: value}) }

func (m *machine) append(r record) {
	r.time = m.now.UnixMilli()
	m.apply(r)
	m.out.records = append(m.out.records, r)
}

// apply is the only way in which stored state changes. It assumes nothing about the order of
// different keys, because compaction keeps only the last record of each.
func (m *machine) apply(r record) {
	if r.marker != nil {
		offsetMachine{m}.applyMarker(r.marker)
		return
	} else if r.producer != nil {
		m.pending.add(r)
		return
	}
	g := m.group(r.key.group)
	switch r.key.kind {
	case offsetRecord:
		offsetMachine{m}.applyOffset(g, r)
	case classicGroupRecord:
		classicMachine{m}.applyClassic(g, r)
	case shareEpochRecord, shareMemberRecord, shareStateRecord:
		shareMachine{m}.applyShare(g, r)
	default:
		consumerMachine{m}.applyConsumer(g, r)
	}
	if len(g.offsets) == 0 && g.membership() == nil {
		delete(m.groups, g.id)
	}
}

// group returns the group with a name, making it if need be.
func (m *machine) group(id string) *group {
	g := m.groups[id]
	if g == nil {
		g = &group{id: id, offsets: map[topicPartition]*committedOffset{}}
		m.groups[id] = g
	}
	return g
}

// dropMembership deletes what an empty group has besides its offsets.
func (m *machine) dropMembership(g *group) {
	for _, typed := range g.byType {
		if typed != nil {
			typed.writeTombstones(m)
		}
	}
}

// classicGroup returns nil if there is no such group, or if it is of another type.
func (m *machine) classicGroup(id string) *classicGroup { return m.groups[id].classic() }

// consumerGroup returns nil if there is no such group, or if it is of another type.
func (m *machine) consumerGroup(id string) *consumerGroup { return m.groups[id].consumer() }

func (m *machine) reply(c *call, response kmsg.Response) {
	m.out.replies = append(m.out.replies, shard.Reply[Client]{To: c, Response: response})
}

func (m *machine) refuse(c *call, code protocol.Error) { m.reply(c, refusal(c.Request, code)) }

func (m *machine) after(t *timer, d time.Duration, fire func()) { m.timers.Set(t, m.now.Add(d), fire) }

func (m *machine) note(level slog.Level, message, groupID string, attrs ...any) {
	m.out.events = append(m.out.events, shard.Event{Level: level, Message: message, Attrs: append([]any{"group", groupID}, attrs...)})
}

// byKey returns a map's values in the order of their keys, which makes a machine's output repeatable.
func byKey[K cmp.Ordered, V any](entries map[K]V) []V {
	values := make([]V, 0, len(entries))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		values = append(values, entries[key])
	}
	return values
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// text returns a nullable string, with null as "".
func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// nullable is the inverse of text.
func nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
