package differential_test

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func offsetCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){kmsg.OffsetCommit: offsetCommit, kmsg.OffsetFetch: offsetFetch, kmsg.OffsetDelete: offsetDelete}
}

func (p *probe) committing(group string, t topic) with {
	return with{
		"Group": p.name(group), "Topics.Topic": t,
		"Topics.Partitions.Offset": 5, "Topics.Partitions.LeaderEpoch": 0, "Topics.Partitions.Metadata": "note",
	}
}

func (p *probe) observeOffsets(label, group string) {
	p.observe(label, kmsg.OffsetFetch, with{"Groups.Group": p.name(group)})
}

func offsetCommit(p *probe) {
	t := p.subscribedTopic(2)
	good := p.committing("g", t)
	p.ask("from outside a group", good)
	p.ask("null metadata and a negative offset", good, with{"Topics.Partitions.Partition": 1, "Topics.Partitions.Metadata": nil, "Topics.Partitions.Offset": -7})
	p.ask("long metadata", good, with{"Topics.Partitions.Metadata": strings.Repeat("x", 4097)})
	p.askOfMissingPartitions(good)
	p.observeOffsets("what was committed", "g")

	member := p.stableMember("classic")
	p.ask("as a member", good, member)
	p.ask("from outside a live group", p.committing("classic", t))
	p.askAsStrangers(good, member)
	p.ask("before the sync", good, p.joinedMember("other"))

	epoch := p.setUp(kmsg.ConsumerGroupHeartbeat, p.heartbeating("consumer", t)).(*kmsg.ConsumerGroupHeartbeatResponse).MemberEpoch
	p.ask("as a KIP-848 member", p.committing("consumer", t), with{"MemberID": "member", "Generation": epoch})
	p.ask("with a future member epoch", p.committing("consumer", t), with{"MemberID": "member", "Generation": 99})
}

func offsetFetch(p *probe) {
	t := p.subscribedTopic(2)
	p.setUp(kmsg.OffsetCommit, p.committing("g", t))
	of := func(group string, t topic, partitions ...int32) with {
		return with{
			"Group": group, "Topics.Topic": t, "Topics.Partitions": partitions,
			"Groups.Group": group, "Groups.Topics.Topic": t, "Groups.Topics.Partitions": partitions,
		}
	}
	good := of(p.name("g"), t, 0, 1)
	p.ask("good", good)
	p.ask("stable only", good, with{"RequireStable": true})
	p.ask("null for topics", good, with{"Topics": nil, "Groups.Topics": nil})
	p.ask("no topics", good, with{"Topics": empty{}, "Groups.Topics": empty{}})
	p.ask("unknown group", of(p.name("missing"), t, 0))
	p.ask("an empty group name", of("", t, 0))
	p.ask("unknown topic", of(p.name("g"), p.missingTopic(), 0))
	p.ask("unknown partition", of(p.name("g"), t, 9, -1))
	p.ask("no partitions", of(p.name("g"), t))
	p.ask("twice", of(p.name("g"), t, 0, 0))
	p.ask("two groups", good, with{"Groups[1].Group": p.name("missing")})
	p.setUp(kmsg.ConsumerGroupHeartbeat, p.heartbeating("consumer", t))
	p.ask("unknown member", of(p.name("consumer"), t, 0), with{"Groups.MemberID": "nobody", "Groups.MemberEpoch": 1})
	p.ask("a future member epoch", of(p.name("consumer"), t, 0), with{"Groups.MemberID": "member", "Groups.MemberEpoch": 99})
}

func offsetDelete(p *probe) {
	p.everyKindOfGroup()
	good := with{"Group": p.name("offsets"), "Topics.Topic": p.name("read"), "Topics.Partitions.Partition": 0}
	p.askOfMissingPartitions(good)
	for _, group := range []string{"classic", "consumer", "missing"} {
		p.ask("the group "+group, good, with{"Group": p.name(group)})
	}
	p.ask("an empty group name", good, with{"Group": ""})
	p.ask("good", good)
	p.observeOffsets("what is left", "offsets")
}
