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

	groups    map[string]*group
	committed map[topicRef]int // how many offsets each topic has, to notice its deletion cheaply
	pending   pendingOffsets
	timers    timers
	sweep     timer  // runs while there are groups
	view      uint64 // counts the changes of topics

	warnedFull time.Time

	now time.Time // of the step under way
	out output    // of the step under way
}

// group is a name with offsets. Between steps it is either classic or consumer; one that only stores
// offsets is an empty classic group. During a replay it may be both or neither.
type group struct {
	id       string
	offsets  map[topicPartition]*committedOffset
	classic  *classicGroup
	consumer *consumerGroup
}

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
		groups: map[string]*group{}, committed: map[topicRef]int{}, view: 1,
	}
}

func (m *machine) step(now time.Time, act func()) output {
	m.now = now
	act()
	if len(m.groups) > 0 && !m.sweep.Running() {
		m.after(&m.sweep, m.settings.retentionCheck, m.expireOffsets)
	}
	out := m.out
	m.out = output{}
	return out
}

// resume ends a replay. Every member gets a whole session from now in which to find the new coordinator.
func (m *machine) resume(now time.Time) output {
	return m.step(now, func() {
		for _, g := range byKey(m.groups) {
			switch {
			case g.consumer != nil:
				m.resumeConsumer(g.consumer)
			case g.classic != nil:
				m.resumeClassic(g.classic)
			default:
				g.classic = newClassicGroup(g.id)
			}
		}
		m.dropOffsetsOfDeletedTopics()
	})
}

// tick acts on the deadlines that have passed.
func (m *machine) tick(now time.Time) output {
	return m.step(now, func() { m.timers.FireUntil(now) })
}

// topicsChanged notes that topics were created, grown or deleted. KIP-848 groups follow at their next heartbeat.
func (m *machine) topicsChanged(now time.Time) output {
	return m.step(now, func() {
		m.view++
		m.dropOffsetsOfDeletedTopics()
	})
}

// handle serves a call. JoinGroup and SyncGroup may be answered by a later step.
func (m *machine) handle(now time.Time, c *call) output {
	return m.step(now, func() {
		if m.lacksRoomFor(c.Request) {
			m.refuse(c, protocol.ErrPolicyViolation)
			return
		}
		switch req := c.Request.(type) {
		case *kmsg.JoinGroupRequest:
			m.join(c, req)
		case *kmsg.SyncGroupRequest:
			m.sync(c, req)
		case *kmsg.HeartbeatRequest:
			m.refuse(c, m.heartbeat(req))
		case *kmsg.LeaveGroupRequest:
			m.reply(c, m.leave(req))
		case *kmsg.ConsumerGroupHeartbeatRequest:
			m.reply(c, m.consumerHeartbeat(c.From, req))
		case *kmsg.OffsetCommitRequest:
			m.reply(c, m.commitOffsets(req, nil))
		case *kmsg.TxnOffsetCommitRequest:
			m.reply(c, m.commitInTransaction(req))
		case *markerRequest:
			m.writeMarker(req.marker)
			m.refuse(c, noError)
		case *kmsg.OffsetFetchRequest:
			m.reply(c, m.fetchOffsets(req))
		case *kmsg.OffsetDeleteRequest:
			m.reply(c, m.deleteOffsets(req))
		case *kmsg.DescribeGroupsRequest:
			m.reply(c, m.describeClassicGroups(req))
		case *kmsg.ConsumerGroupDescribeRequest:
			m.reply(c, m.describeConsumerGroups(req))
		case *kmsg.ListGroupsRequest:
			m.reply(c, m.listGroups(req))
		case *kmsg.DeleteGroupsRequest:
			m.reply(c, m.deleteGroups(req))
		default:
			m.refuse(c, protocol.ErrInvalidRequest)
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
		m.applyMarker(r.marker)
		return
	} else if r.producer != nil {
		m.pending.add(r)
		return
	}
	g := m.group(r.key.group)
	switch r.key.kind {
	case offsetRecord:
		m.applyOffset(g, r)
	case classicGroupRecord:
		m.applyClassic(g, r)
	default:
		m.applyConsumer(g, r)
	}
	if len(g.offsets) == 0 && g.classic == nil && g.consumer == nil {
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

func (g *group) hasMembers() bool {
	if g.consumer != nil {
		return len(g.consumer.members) > 0
	}
	return g.classic.state != empty
}

// dropMembership deletes what an empty group has besides its offsets.
func (m *machine) dropMembership(g *group) {
	if g.consumer != nil {
		m.write(recordKey{kind: targetEpochRecord, group: g.id}, nil)
		m.write(recordKey{kind: groupEpochRecord, group: g.id}, nil)
	}
	if g.classic != nil {
		m.write(recordKey{kind: classicGroupRecord, group: g.id}, nil)
	}
}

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
