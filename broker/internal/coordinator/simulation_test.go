package coordinator

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/ottla/ottla/protocol"
)

// TestSimulatedGroupsKeepTheirInvariants lets members of both protocols loose on one group, with lost
// replies, silence, changing topics, and crashes of the coordinator onto a compacted log.
// Pass -rapid.seed and -rapid.checks for other runs.
func TestSimulatedGroupsKeepTheirInvariants(t *testing.T) {
	for name, usual := range map[string]string{"rapid.seed": "1", "rapid.steps": "80", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(usual); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		s := newSimulation(t)
		actions := map[string]func(*rapid.T){"": s.check, "wait": s.wait, "resize": s.resize, "crash": s.crash, "admin": s.admin}
		mix := rapid.SampledFrom([]string{"classic", "consumer", "both"}).Draw(t, "protocols")
		for i := range 8 { // members act more often than the rest
			if mix == "classic" || (mix == "both" && i%2 == 0) {
				actions[fmt.Sprint("classic", i)] = s.classicAct
			} else {
				actions[fmt.Sprint("consumer", i)] = s.consumerAct
			}
		}
		t.Repeat(actions)
		s.t = t
		s.checkConvergence()
	})
}

const simulatedGroup = "g"

type simulation struct {
	t        *rapid.T
	settings Settings
	topics   FakeTopics
	machine  *machine
	now      time.Time
	ids      int
	log      []record                     // as decoded from the bytes that were appended
	replays  map[int]map[recordKey]string // the state that log gives, by how much of it is cleaned
	waiting  map[*call]func(kmsg.Response)
	offsets  map[topicPartition]int64 // the last acknowledged

	classics  [4]simulatedClassic
	consumers [4]simulatedConsumer
}

func newSimulation(t *rapid.T) *simulation {
	s := &simulation{t: t, settings: DefaultSettings(), now: time.Unix(1e9, 0), offsets: map[topicPartition]int64{}}
	s.settings.initialRebalanceDelay = rapid.SampledFrom([]time.Duration{0, 3 * time.Second}).Draw(t, "delay")
	s.settings.classicMaxSize, s.settings.retentionCheck, s.settings.retention = 3, time.Minute, 12*time.Hour
	s.topics.Resize("a", 5)
	s.topics.Resize("b", 2)
	s.recover()
	return s
}

func (s *simulation) newID() string {
	s.ids++
	return fmt.Sprint(s.ids)
}

func (s *simulation) replay(records []record) *machine {
	m := newMachine(&s.settings, &s.topics, s.newID)
	for _, r := range records {
		m.apply(r)
	}
	return m
}

func (s *simulation) recover() {
	s.machine, s.waiting, s.replays = s.replay(s.log), map[*call]func(kmsg.Response){}, map[int]map[recordKey]string{}
	s.perform(s.machine.resume(s.now))
}

func (s *simulation) perform(out output) {
	for _, batch := range encodeBatches(out.records) {
		clear(s.replays)
		if err := decodeBatch(batch, func(r record) { s.log = append(s.log, r) }); err != nil {
			s.t.Fatal(err)
		}
	}
	for _, r := range out.replies {
		receive := s.waiting[r.To]
		if receive == nil {
			s.t.Fatalf("a %T was answered twice", r.To.Request)
		}
		delete(s.waiting, r.To)
		receive(r.Response)
	}
}

func (s *simulation) send(req kmsg.Request, receive func(kmsg.Response)) {
	c := &call{Request: req, From: Client{ID: "client", Host: "/host"}}
	s.waiting[c] = receive
	s.perform(s.machine.handle(s.now, c))
}

func (s *simulation) advance(d time.Duration) {
	end := s.now.Add(d)
	for at, ok := s.machine.timers.Next(); ok && !at.After(end); at, ok = s.machine.timers.Next() {
		s.now = at
		s.perform(s.machine.tick(at))
	}
	s.now = end
}

func (s *simulation) wait(t *rapid.T) {
	s.t = t
	s.advance(time.Duration(rapid.IntRange(0, 50).Draw(t, "seconds")) * time.Second)
}

func (s *simulation) resize(t *rapid.T) {
	s.t = t
	name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "topic")
	topic, _ := s.topics.ByName(name)
	size := topic.Partitions + 1
	if rapid.IntRange(0, 2).Draw(t, "delete") == 2 {
		size = 0
		maps.DeleteFunc(s.offsets, func(p topicPartition, _ int64) bool { return p.topic == name })
	}
	s.topics.Resize(name, size)
	s.perform(s.machine.topicsChanged(s.now))
}

func (s *simulation) crash(t *rapid.T) {
	s.t = t
	s.log = compact(s.log, rapid.IntRange(0, len(s.log)).Draw(t, "cleaned"))
	s.recover()
}

func (s *simulation) admin(t *rapid.T) {
	s.t = t
	switch rapid.IntRange(0, 2).Draw(t, "admin") {
	case 0:
		s.commit(-1, "", nil)
	case 1:
		s.send(&kmsg.LeaveGroupRequest{Version: 5, Group: simulatedGroup, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("static")}}},
			func(kmsg.Response) {})
	default:
		s.send(&kmsg.DeleteGroupsRequest{Groups: []string{simulatedGroup}}, func(resp kmsg.Response) {
			if resp.(*kmsg.DeleteGroupsResponse).Groups[0].ErrorCode == 0 {
				clear(s.offsets)
			}
		})
	}
}

func (s *simulation) commit(generation int32, memberID string, instanceID *string) {
	p, offset := topicPartition{"a", rapid.Int32Range(0, 5).Draw(s.t, "partition")}, rapid.Int64Range(0, 1000).Draw(s.t, "offset")
	s.send(&kmsg.OffsetCommitRequest{
		Version: 9, Group: simulatedGroup, Generation: generation, MemberID: memberID, InstanceID: instanceID,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: p.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: p.index, Offset: offset}}}},
	}, func(resp kmsg.Response) {
		if resp.(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode == 0 {
			s.offsets[p] = offset
		}
	})
}

func (s *simulation) check(t *rapid.T) {
	s.t = t
	live := storedState(s.machine)
	for _, cleaned := range []int{0, len(s.log) / 2, len(s.log)} {
		if s.replays[cleaned] == nil {
			s.replays[cleaned] = storedState(s.replay(compact(s.log, cleaned)))
		}
		replayed := maps.Clone(s.replays[cleaned])
		if g := s.machine.classicGroup(simulatedGroup); g != nil && (g.generation == 0 || g.state == preparing || g.state == completing) {
			key := recordKey{kind: classicGroupRecord} // only outcomes are stored
			delete(live, key)
			delete(replayed, key)
		}
		if !maps.Equal(live, replayed) {
			t.Fatalf("memory and a replay with %d records cleaned differ:\n%s", cleaned, cmp.Diff(live, replayed))
		}
	}

	offsets := map[topicPartition]int64{}
	if g := s.machine.groups[simulatedGroup]; g != nil {
		if (g.classic() == nil) == (g.consumer() == nil) {
			t.Fatal("the group has no type, or both")
		}
		for p, committed := range g.offsets {
			offsets[p] = committed.offset
		}
	}
	if !maps.Equal(offsets, s.offsets) {
		t.Fatalf("the offsets are %v, but %v were acknowledged", offsets, s.offsets)
	}
	s.checkClassic()
	s.checkOwners()
}

// storedState encodes what a machine would store of the group.
func storedState(m *machine) map[recordKey]string {
	state := map[recordKey]string{}
	g := m.groups[simulatedGroup]
	if g == nil {
		return state
	}
	for p, offset := range g.offsets {
		state[offsetKey("", p)] = string(offset.encode())
	}
	if g.classic() != nil {
		state[recordKey{kind: classicGroupRecord}] = string(g.classic().snapshot().encode())
	}
	if c := g.consumer(); c != nil {
		state[recordKey{kind: groupEpochRecord}] = fmt.Sprint(c.groupEpoch, c.targetEpoch, c.holders)
		for id, member := range c.members {
			state[recordKey{kind: profileRecord, name: id}] = fmt.Sprint(member.profile, member.ownership, member.target)
		}
	}
	return state
}

// checkConvergence ends the faults. Live KIP-848 members must then come to own all that they subscribe
// to, and once everybody is silent the group must empty with no request left waiting.
func (s *simulation) checkConvergence() {
	for range 12 { // the sessions of the dead end in the first five
		for i := range s.consumers {
			if c := &s.consumers[i]; c.epoch > 0 {
				c.release()
				s.consumerHeartbeat(c, false)
			}
		}
		s.advance(10 * time.Second)
	}
	owned := s.checkOwners()
	for _, c := range s.consumers {
		for topic := range s.topics.All() {
			for index := range topic.Partitions {
				wanted := slices.Contains(c.topics, topic.Name) || c.pattern != ""
				if c.epoch > 0 && wanted && owned[partitionID{topic.ID, index}] == "" {
					s.t.Fatalf("nobody reads %s:%d", topic.Name, index)
				}
			}
		}
	}

	s.advance(10 * time.Minute)
	s.check(s.t)
	if g := s.machine.groups[simulatedGroup]; len(s.waiting) > 0 || (g != nil && g.hasMembers()) {
		s.t.Fatalf("after a long silence %d requests wait, or the group has members", len(s.waiting))
	}
	s.advance(s.settings.retention + time.Hour)
	if _, running := s.machine.timers.Next(); running || len(s.machine.groups) > 0 || len(compact(s.log, len(s.log))) > 0 {
		s.t.Fatal("an expired group has left a timer, memory or records behind")
	}
}

// simulatedClassic sends any request at any time, with whatever it last heard.
type simulatedClassic struct {
	id         string
	generation int32
	peers      []string
}

func (s *simulation) classicAct(t *rapid.T) {
	s.t = t
	i := rapid.IntRange(0, len(s.classics)-1).Draw(t, "member")
	c := &s.classics[i]
	var instance *string
	if i >= 2 { // two processes fight over one instance id
		instance = new("static")
	}
	switch rapid.SampledFrom([]string{"join", "join", "join", "sync", "sync", "heartbeat", "commit", "leave", "restart"}).Draw(t, "act") {
	case "join":
		s.classicJoin(c, instance)
	case "sync":
		req := &kmsg.SyncGroupRequest{Version: 5, Group: simulatedGroup, Generation: c.generation, MemberID: c.id, InstanceID: instance}
		for _, peer := range c.peers {
			req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: peer, MemberAssignment: fmt.Append(nil, c.generation)})
		}
		s.send(req, func(resp kmsg.Response) {
			if share := string(resp.(*kmsg.SyncGroupResponse).MemberAssignment); share != "" && share != fmt.Sprint(req.Generation) {
				s.t.Fatalf("generation %d got the assignment of generation %s", req.Generation, share)
			}
		})
	case "heartbeat":
		s.send(&kmsg.HeartbeatRequest{Group: simulatedGroup, Generation: c.generation, MemberID: c.id, InstanceID: instance}, func(kmsg.Response) {})
	case "commit":
		s.commit(c.generation, c.id, instance)
	case "leave":
		s.send(&kmsg.LeaveGroupRequest{Group: simulatedGroup, MemberID: c.id}, func(kmsg.Response) {})
	default:
		*c = simulatedClassic{}
	}
}

func (s *simulation) classicJoin(c *simulatedClassic, instance *string) {
	req := &kmsg.JoinGroupRequest{
		Version: rapid.SampledFrom([]int16{3, 9}).Draw(s.t, "version"), Group: simulatedGroup, MemberID: c.id, InstanceID: instance,
		SessionTimeoutMillis: 45_000, RebalanceTimeoutMillis: rapid.SampledFrom([]int32{60_000, 20_000, 0}).Draw(s.t, "timeout"), ProtocolType: "consumer",
	}
	for _, name := range rapid.SampledFrom([][]string{{"range", "sticky"}, {"sticky", "range"}, {"range"}, {"sticky"}}).Draw(s.t, "protocols") {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte(name)})
	}
	s.send(req, func(response kmsg.Response) {
		switch resp := response.(*kmsg.JoinGroupResponse); protocol.Error(resp.ErrorCode) {
		case noError:
			c.id, c.generation, c.peers = resp.MemberID, resp.Generation, nil
			for _, peer := range resp.Members {
				if c.peers = append(c.peers, peer.MemberID); string(peer.ProtocolMetadata) != *resp.Protocol {
					s.t.Fatalf("%s does not speak %s", peer.MemberID, *resp.Protocol)
				}
			}
		case protocol.ErrMemberIDRequired:
			c.id = resp.MemberID
		case protocol.ErrUnknownMemberID, protocol.ErrFencedInstanceID:
			c.id = ""
		}
	})
}

// checkClassic finds requests that nothing will answer, and members that nothing will remove.
func (s *simulation) checkClassic() {
	parked := 0
	if g := s.machine.classicGroup(simulatedGroup); g != nil {
		if (g.state == empty) != (len(g.members) == 0) || (g.state != empty && g.members[g.leader] == nil) || len(g.members) > 2*s.settings.classicMaxSize {
			s.t.Fatalf("%s with %d members and leader %q", g.state, len(g.members), g.leader)
		}
		for _, member := range g.members {
			isParked := (member.joining != nil && g.state == preparing) || (member.syncing != nil && g.state == completing)
			if isParked == member.sessionTimer.Running() || (isParked && !g.deadline.Running()) {
				s.t.Fatalf("in %s, %s has no deadline, or two", g.state, member.id)
			}
			if isParked {
				parked++
			}
		}
	}
	if parked != len(s.waiting) {
		s.t.Fatalf("%d requests wait, and %d are parked", len(s.waiting), parked)
	}
}

// simulatedConsumer follows KIP-848, in its own time.
type simulatedConsumer struct {
	id              string
	instance        *string
	epoch           int32
	topics          []string
	pattern         string
	assigned, owned partitionSet
	sendAll         bool
}

// release gives up what is no longer assigned, and then takes what is new.
func (c *simulatedConsumer) release() { c.owned, c.sendAll = c.assigned, true }

func (s *simulation) consumerAct(t *rapid.T) {
	s.t = t
	i := rapid.IntRange(0, len(s.consumers)-1).Draw(t, "member")
	c := &s.consumers[i]
	if c.id == "" {
		*c = simulatedConsumer{id: "m" + s.newID(), topics: []string{"a", "b"}}
		if i >= 2 {
			c.instance = new("static")
		}
	}
	switch rapid.SampledFrom([]string{"beat", "beat", "release", "release", "lose", "subscribe", "commit", "leave", "die"}).Draw(t, "act") {
	case "release":
		c.release()
		fallthrough
	case "beat":
		s.consumerHeartbeat(c, false)
	case "lose":
		s.consumerHeartbeat(c, true)
	case "subscribe":
		c.topics = rapid.SampledFrom([][]string{{}, {"a"}, {"b", "c"}, {"a", "b", "c"}}).Draw(t, "topics")
		c.pattern, c.sendAll = rapid.SampledFrom([]string{"", "", ".*"}).Draw(t, "pattern"), true
	case "commit":
		s.commit(c.epoch, c.id, c.instance)
	case "leave":
		req := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: simulatedGroup, MemberID: c.id, InstanceID: c.instance, MemberEpoch: leaveEpoch}
		if c.instance != nil {
			req.MemberEpoch = pauseEpoch
		}
		s.send(req, func(kmsg.Response) {})
		fallthrough
	default:
		*c = simulatedConsumer{}
	}
}

func (s *simulation) consumerHeartbeat(c *simulatedConsumer, loseReply bool) {
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: simulatedGroup, MemberID: c.id, InstanceID: c.instance, MemberEpoch: c.epoch, RebalanceTimeoutMillis: -1,
	}
	if c.epoch == joinEpoch || c.sendAll {
		req.RebalanceTimeoutMillis, req.SubscribedTopicNames, req.SubscribedTopicRegex = 30_000, c.topics, new(c.pattern)
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range c.owned.byTopic() {
			req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.id, Partitions: t.indexes})
		}
		if c.instance != nil {
			req.ServerAssignor = new(rangeAssignor)
		}
	}
	s.send(req, func(response kmsg.Response) {
		resp := response.(*kmsg.ConsumerGroupHeartbeatResponse)
		switch c.sendAll = loseReply; {
		case loseReply:
			c.assigned = c.owned // having reported what it owns, it takes nothing more until it hears again
		case resp.ErrorCode != 0:
			c.epoch, c.assigned, c.owned = joinEpoch, nil, nil
		default:
			if c.epoch = resp.MemberEpoch; resp.Assignment != nil {
				c.assigned = partitionSet{}
				for _, t := range resp.Assignment.Topics {
					for _, index := range t.Partitions {
						c.assigned[partitionID{t.TopicID, index}] = 0
					}
				}
			}
		}
	})
}

// checkOwners wants one owner at most for each partition, both in the coordinator's books and in the
// beliefs of the members. One that has been removed and does not know it yet is fenced, and does not count.
func (s *simulation) checkOwners() map[partitionID]string {
	g := s.machine.consumerGroup(simulatedGroup)
	if g == nil {
		return nil
	}
	for p, holders := range g.holders {
		if holders != 1 {
			s.t.Fatalf("%v has %d holders", p, holders)
		}
	}
	owners := map[partitionID]string{}
	for _, c := range s.consumers {
		for p := range c.owned {
			if g.members[c.id] == nil {
				break
			}
			if owners[p] != "" {
				s.t.Fatalf("%s and %s both read %v", owners[p], c.id, p)
			}
			owners[p] = c.id
		}
	}
	return owners
}
