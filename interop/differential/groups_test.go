package differential_test

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

func groupCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){
		kmsg.FindCoordinator: findCoordinator, kmsg.JoinGroup: joinGroup, kmsg.SyncGroup: syncGroup, kmsg.Heartbeat: heartbeat,
		kmsg.LeaveGroup: leaveGroup, kmsg.DescribeGroups: describeGroups, kmsg.ListGroups: listGroups, kmsg.DeleteGroups: deleteGroups,
		kmsg.ConsumerGroupHeartbeat: consumerGroupHeartbeat, kmsg.ConsumerGroupDescribe: describeGroups,
	}
}

func (p *probe) joining(group string) with {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{p.name("read")}}
	return with{
		"Group": p.name(group), "SessionTimeoutMillis": 600_000, "RebalanceTimeoutMillis": 600_000,
		"ProtocolType": "consumer", "Protocols.Name": "range", "Protocols.Metadata": subscription.AppendTo(nil),
	}
}

// joinedMember returns the fields that name the only member of a classic group, which has yet to sync.
func (p *probe) joinedMember(group string) with {
	joined := p.setUp(kmsg.JoinGroup, p.joining(group), with{"InstanceID": "instance"}).(*kmsg.JoinGroupResponse)
	return with{"Group": p.name(group), "MemberID": joined.MemberID, "Generation": joined.Generation}
}

func (p *probe) stableMember(group string) with {
	member := p.joinedMember(group)
	p.setUp(kmsg.SyncGroup, member, with{
		"ProtocolType": "consumer", "Protocol": "range", "GroupAssignment.MemberID": member["MemberID"], "GroupAssignment.MemberAssignment": "all",
	})
	return member
}

// subscribedTopic returns a topic that the group coordinator knows. Kafka tells it after the replicas, but before it turns to the next change.
func (p *probe) subscribedTopic(partitions int) topic {
	t := p.topic("read", partitions)
	p.topic("next", 1)
	return t
}

func (p *probe) heartbeating(group string, t topic) with {
	return with{"Group": p.name(group), "MemberID": "member", "RebalanceTimeoutMillis": 600_000, "SubscribedTopicNames": []string{t.name}, "Topics": empty{}}
}

// everyKindOfGroup makes a classic group, a KIP-848 group and one with only offsets, and returns their names.
func (p *probe) everyKindOfGroup() []string {
	t := p.subscribedTopic(1)
	p.stableMember("classic")
	p.setUp(kmsg.ConsumerGroupHeartbeat, p.heartbeating("consumer", t))
	p.setUp(kmsg.OffsetCommit, p.committing("offsets", t))
	return []string{p.name("classic"), p.name("consumer"), p.name("offsets")}
}

// askAsStrangers suits the APIs that name a member and its generation.
func (p *probe) askAsStrangers(good ...with) {
	for label, fields := range inOrder(map[string]with{
		"unknown group":       {"Group": p.name("missing")},
		"an empty group name": {"Group": ""},
		"unknown member":      {"MemberID": "nobody"},
		"no member":           {"MemberID": ""},
		"another generation":  {"Generation": 9},
		"an unknown instance": {"InstanceID": "other"},
		"a fenced instance":   {"InstanceID": "instance", "MemberID": "nobody"},
	}) {
		p.ask(label, append(good[:len(good):len(good)], fields)...)
	}
}

func findCoordinator(p *probe) {
	key := func(name string) with { return with{"CoordinatorKey": name, "CoordinatorKeys": []string{name}} }
	p.ask("good", key(p.name("g")))
	p.ask("an empty name", key(""))
	p.ask("for a transaction", key(p.name("x")), with{"CoordinatorType": 1})
	p.ask("an unknown type", key(p.name("g")), with{"CoordinatorType": 9})
	p.ask("no keys")
	p.ask("several keys", with{"CoordinatorKeys": []string{"a", "b", "a"}})
}

func joinGroup(p *probe) {
	good := p.joining("g")
	for label, fields := range inOrder(map[string]with{
		"an empty group name": {"Group": ""},
		"a short session":     {"SessionTimeoutMillis": 1},
		"a long session":      {"SessionTimeoutMillis": 1 << 30},
		"unknown group":       {"Group": p.name("missing"), "MemberID": "nobody"},
		"no protocols":        {"Protocols": nil},
		"no protocol type":    {"ProtocolType": ""},
	}) {
		p.ask(label, good, fields)
	}
	member := with{"MemberID": p.ask("first", good).(*kmsg.JoinGroupResponse).MemberID}
	p.ask("with its id", good, member)
	p.ask("unknown member", good, with{"MemberID": "nobody"})
	p.ask("another protocol type", good, with{"ProtocolType": "connect"})
	p.ask("another protocol", good, with{"Protocols.Name": "sticky"})
	p.ask("with new metadata", good, member, with{"Protocols.Metadata": "new"})
	if p.version >= 5 {
		static := with{"InstanceID": "instance"}
		replaced := p.stableMember("static")
		p.ask("a static member's return", p.joining("static"), static)
		p.ask("a fenced instance", p.joining("static"), static, with{"MemberID": replaced["MemberID"]})
	}
}

func syncGroup(p *probe) {
	member := p.joinedMember("g")
	named := with{"ProtocolType": "consumer", "Protocol": "range"}
	p.askAsStrangers(member, named)
	p.ask("good", member, named, with{"GroupAssignment.MemberID": member["MemberID"], "GroupAssignment.MemberAssignment": "all"})
	p.ask("again", member, named)
	p.ask("another protocol", member, named, with{"Protocol": "sticky"})
	p.ask("no protocol", member)
	p.ask("no assignment", p.joinedMember("other"), named)
}

func heartbeat(p *probe) {
	member := p.stableMember("g")
	p.ask("good", member)
	p.askAsStrangers(member)
	p.ask("before the sync", p.joinedMember("other"))
}

func leaveGroup(p *probe) {
	id := p.stableMember("g")["MemberID"]
	good := with{"Group": p.name("g"), "MemberID": id, "Members.MemberID": id}
	p.ask("unknown group", good, with{"Group": p.name("missing")})
	p.ask("an empty group name", good, with{"Group": ""})
	p.ask("unknown member", good, with{"MemberID": "nobody", "Members.MemberID": "nobody"})
	p.ask("a fenced instance", good, with{"MemberID": "nobody", "Members.MemberID": "nobody", "Members.InstanceID": "instance"})
	p.ask("no members", with{"Group": p.name("g")})
	p.ask("good", good)
	p.ask("again", good)
	p.observe("the group", kmsg.DescribeGroups, with{"Groups": []string{p.name("g")}})
	p.stableMember("static")
	p.ask("by instance", with{"Group": p.name("static"), "Members.InstanceID": "instance"})
}

func describeGroups(p *probe) {
	groups := p.everyKindOfGroup()
	p.ask("every kind", with{"Groups": groups})
	p.ask("with operations", with{"Groups": groups, "IncludeAuthorizedOperations": true})
	p.ask("unknown group", with{"Groups": []string{p.name("missing")}, "IncludeAuthorizedOperations": true})
	p.ask("an empty group name", with{"Groups": []string{""}})
	p.ask("twice", with{"Groups": []string{groups[0], groups[0]}})
	p.ask("no groups")
}

func listGroups(p *probe) {
	p.everyKindOfGroup()
	p.ask("all")
	p.ask("by state", with{"StatesFilter": []string{"stable"}})
	p.ask("by an unknown state", with{"StatesFilter": []string{"asleep"}})
	p.ask("by type", with{"TypesFilter": []string{"Consumer"}})
	p.ask("by an unknown type", with{"TypesFilter": []string{"other"}})
}

func deleteGroups(p *probe) {
	groups := p.everyKindOfGroup()
	p.ask("every kind", with{"Groups": groups})
	p.observe("what is left", kmsg.ListGroups)
	p.ask("unknown group", with{"Groups": []string{p.name("missing")}})
	p.ask("an empty group name", with{"Groups": []string{""}})
	p.ask("twice", with{"Groups": []string{groups[0], groups[0]}})
	p.ask("no groups")
}

func consumerGroupHeartbeat(p *probe) {
	t := p.subscribedTopic(2)
	join := p.heartbeating("g", t)
	for label, fields := range inOrder(map[string]with{
		"an empty group name":      {"Group": ""},
		"no rebalance timeout":     {"RebalanceTimeoutMillis": -1},
		"no subscription":          {"SubscribedTopicNames": nil},
		"null for what it owns":    {"Topics": nil},
		"an unknown assignor":      {"ServerAssignor": "magic"},
		"an empty instance id":     {"InstanceID": ""},
		"an empty rack":            {"RackID": ""},
		"an impossible epoch":      {"MemberEpoch": -3},
		"a pause with no instance": {"MemberEpoch": -2},
		"unknown group":            {"MemberEpoch": 1},
	}) {
		p.ask(label, join, fields)
	}
	if p.version >= 1 {
		p.ask("no member id", join, with{"MemberID": ""})
		p.ask("a broken pattern", join, with{"SubscribedTopicRegex": "("})
	}
	epoch := p.ask("join", join).(*kmsg.ConsumerGroupHeartbeatResponse).MemberEpoch
	member := with{"Group": p.name("g"), "MemberID": "member", "MemberEpoch": epoch}
	p.ask("acknowledge", member, with{"Topics.TopicID": t.id, "Topics.Partitions": []int32{0, 1}})
	p.ask("nothing new", member)
	p.ask("unknown member", member, with{"MemberID": "nobody"})
	p.ask("a future epoch", member, with{"MemberEpoch": 99})
	p.ask("a second member", join, with{"MemberID": "second", "InstanceID": "instance", "SubscribedTopicNames": []string{p.name("missing")}})
	p.ask("its instance id again", join, with{"MemberID": "third", "InstanceID": "instance"})
	p.ask("leave", member, with{"MemberEpoch": -1})
	p.stableMember("classic")
	p.ask("joining a classic group", p.heartbeating("classic", t))
}
