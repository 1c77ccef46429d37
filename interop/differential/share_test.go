package differential_test

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func shareCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){
		kmsg.ShareGroupHeartbeat: shareGroupHeartbeat, kmsg.ShareGroupDescribe: shareGroupDescribe,
		kmsg.ShareFetch: shareFetch, kmsg.ShareAcknowledge: shareAcknowledge,
		kmsg.DescribeShareGroupOffsets: describeShareGroupOffsets, kmsg.AlterShareGroupOffsets: alterShareGroupOffsets,
		kmsg.DeleteShareGroupOffsets: deleteShareGroupOffsets,
	}
}

// sharer is a member of a share group that reads a topic of one partition from its beginning.
type sharer struct {
	*probe
	topic         topic
	group, member string
	memberEpoch   int32
	sessionEpoch  int32
}

// queue returns the first member of a share group whose topic has three batches.
func (p *probe) queue() *sharer {
	t := p.subscribedTopic(1)
	for range 3 {
		p.setUp(kmsg.Produce, writing(t, p.batch()))
	}
	group := groupResource(p.name("share"))
	p.setUp(kmsg.IncrementalAlterConfigs, group, setting("share.auto.offset.reset", "earliest"))
	p.observeSetting("the group", group, "share.auto.offset.reset", "earliest")
	return (&sharer{probe: p, topic: t, group: p.name("share")}).another("member")
}

// another joins, and heartbeats until it has the partition. Kafka first prepares the partition's state.
func (s *sharer) another(member string) *sharer {
	joined := &sharer{probe: s.probe, topic: s.topic, group: s.group, member: member}
	req := build(kmsg.ShareGroupHeartbeat, 1, []with{joined.heartbeating()}).(*kmsg.ShareGroupHeartbeatRequest)
	s.settled(req, func(resp kmsg.Response) bool {
		answer := resp.(*kmsg.ShareGroupHeartbeatResponse)
		req.MemberEpoch = answer.MemberEpoch
		return answer.Assignment == nil || len(answer.Assignment.TopicPartitions) == 0
	})
	joined.memberEpoch = req.MemberEpoch
	return joined
}

func (s *sharer) heartbeating() with {
	return with{"GroupID": s.group, "MemberID": s.member, "MemberEpoch": s.memberEpoch, "SubscribedTopicNames": []string{s.topic.name}}
}

// inSession returns the fields of the share session's next request.
func (s *sharer) inSession() with {
	s.sessionEpoch++
	return with{"GroupID": s.group, "MemberID": s.member, "ShareSessionEpoch": s.sessionEpoch - 1, "Topics.TopicID": s.topic.id, "Topics.Partitions.Partition": 0}
}

func (s *sharer) fetching(records int) with {
	fields := with{"MaxRecords": records, "BatchSize": 1000, "MinBytes": 1, "MaxBytes": 1 << 20, "MaxWaitMillis": patience.Milliseconds() / 2}
	maps.Copy(fields, s.inSession())
	return fields
}

// briefly is for a fetch that may find nothing.
var briefly = with{"MaxWaitMillis": 50}

const gap, accept, release, reject, renew = 0, 1, 2, 3, 4

func acknowledging(first, last int, kinds ...int8) with {
	const batch = "Topics.Partitions.AcknowledgementBatches."
	return with{batch + "FirstOffset": first, batch + "LastOffset": last, batch + "AcknowledgeTypes": kinds, "IsRenewAck": slices.Contains(kinds, renew)}
}

// workAndLeave finishes all of the first two batches but one record, and empties the group.
func (s *sharer) workAndLeave() {
	last := int(s.setUp(kmsg.ShareFetch, s.fetching(4)).(*kmsg.ShareFetchResponse).Topics[0].Partitions[0].AcquiredRecords[0].LastOffset)
	s.setUp(kmsg.ShareAcknowledge, s.inSession(), acknowledging(0, 0, accept))
	s.setUp(kmsg.ShareAcknowledge, s.inSession(), acknowledging(2, last, accept))
	s.setUp(kmsg.ShareAcknowledge, s.inSession(), acknowledging(1, 1, release))
	s.setUp(kmsg.ShareAcknowledge, s.inSession(), with{"ShareSessionEpoch": -1})
	s.setUp(kmsg.ShareGroupHeartbeat, s.heartbeating(), with{"MemberEpoch": -1})
}

func shareGroupHeartbeat(p *probe) {
	s := p.queue()
	good := s.heartbeating()
	p.ask("a full heartbeat", good)
	p.ask("nothing new", good, with{"SubscribedTopicNames": nil})
	p.setUp(kmsg.OffsetCommit, p.committing("offsets", s.topic))
	for label, fields := range inOrder(map[string]with{
		"unknown group":           {"GroupID": p.name("missing")},
		"an empty group name":     {"GroupID": ""},
		"a consumer group's name": {"GroupID": p.name("offsets"), "MemberEpoch": 0},
		"unknown member":          {"MemberID": "nobody"},
		"unknown member leaves":   {"MemberID": "nobody", "MemberEpoch": -1},
		"no member":               {"MemberID": ""},
		"a long member id":        {"MemberID": "0123456789012345678901234567890123456"},
		"a later epoch":           {"MemberEpoch": 99},
		"an epoch below -1":       {"MemberEpoch": -2},
		"an empty rack":           {"RackID": ""},
		"joining with no topics":  {"MemberEpoch": 0, "SubscribedTopicNames": empty{}},
	}) {
		p.ask(label, good, fields)
	}
	p.ask("joining for an unknown topic", good, with{"GroupID": p.name("other"), "MemberEpoch": 0, "SubscribedTopicNames": []string{p.name("missing")}})
	p.ask("leaving", good, with{"MemberEpoch": -1})

	p.observe("a classic member", kmsg.JoinGroup, p.joining("share"))
	p.observe("a KIP-848 member", kmsg.ConsumerGroupHeartbeat, p.heartbeating("share", s.topic))
	p.observe("a commit", kmsg.OffsetCommit, p.committing("share", s.topic))
	p.observe("its offsets", kmsg.OffsetFetch, with{"Groups.Group": s.group})
	p.observe("deleting an offset", kmsg.OffsetDelete, with{"Group": s.group, "Topics.Topic": s.topic.name, "Topics.Partitions.Partition": 0})
	p.observe("described as classic", kmsg.DescribeGroups, with{"Groups": []string{s.group}})
	p.observe("described as KIP-848", kmsg.ConsumerGroupDescribe, with{"Groups": []string{s.group}})
}

func shareGroupDescribe(p *probe) {
	s := p.queue()
	good := with{"GroupIDs": []string{s.group}}
	p.setUp(kmsg.OffsetCommit, p.committing("offsets", s.topic))
	p.ask("good", good, with{"IncludeAuthorizedOperations": true})
	p.observe("listed", kmsg.ListGroups, with{"TypesFilter": []string{"share"}})
	p.ask("unknown group", with{"GroupIDs": []string{p.name("missing")}})
	p.ask("a consumer group", with{"GroupIDs": []string{p.name("offsets")}})
	p.ask("an empty group name", with{"GroupIDs": []string{""}})
	p.ask("no groups")
	p.observe("deleting with a member", kmsg.DeleteGroups, with{"Groups": []string{s.group}})
	s.workAndLeave()
	p.ask("empty", good)
	p.observe("deleting", kmsg.DeleteGroups, with{"Groups": []string{s.group}})
	p.ask("deleted", good)
}

// askOutOfSession has the faults that both requests of a share session can have. None of them moves its epoch.
func (s *sharer) askOutOfSession(more ...with) {
	good := s.inSession()
	s.sessionEpoch--
	for label, fields := range inOrder(map[string]with{
		"no group":              {"GroupID": nil},
		"no member":             {"MemberID": nil},
		"an empty member id":    {"MemberID": ""},
		"no session":            {"MemberID": "nobody"},
		"closing no session":    {"MemberID": "nobody", "ShareSessionEpoch": -1},
		"another epoch":         {"ShareSessionEpoch": 99},
		"acknowledging at zero": {"ShareSessionEpoch": 0},
	}) {
		s.ask(label, append(more[:len(more):len(more)], good, fields)...)
	}
}

func shareFetch(p *probe) {
	s := p.queue()
	p.ask("opening", s.fetching(1))
	s.askOutOfSession(acknowledging(0, 0, accept))
	p.ask("accepting, and a batch at a time", s.fetching(100), acknowledging(0, 1, accept), with{"BatchSize": 1})
	p.ask("nothing left", s.fetching(100), briefly)
	p.ask("a record that is finished", s.fetching(100), briefly, acknowledging(0, 0, accept))
	p.ask("releasing, and fetching nothing", s.fetching(0), acknowledging(2, 2, release))
	p.ask("a second delivery", s.fetching(100))
	if p.version >= 2 {
		p.ask("renewing", s.inSession(), acknowledging(2, 2, renew), with{"MaxBytes": 0})
		p.ask("renewing while fetching", s.fetching(1), acknowledging(2, 2, renew))
		s.sessionEpoch--
	}
	p.ask("closing", s.inSession(), with{"ShareSessionEpoch": -1, "Topics": empty{}})
	p.ask("after closing", s.fetching(1))

	other := s.another("other")
	p.ask("what the closed session held", other.fetching(1), with{"ShareAcquireMode": 1})
	forgetting := with{"ForgottenTopicsData.TopicID": s.topic.id, "ForgottenTopicsData.Partitions": []int32{0}}
	p.ask("unknown partition", other.fetching(1), briefly, forgetting, with{"Topics.Partitions.Partition": 7})
	p.ask("unknown topic", other.fetching(1), briefly, with{"Topics.TopicID": p.missingTopic().id})
}

func shareAcknowledge(p *probe) {
	s := p.queue()
	p.setUp(kmsg.ShareFetch, s.fetching(100))
	s.askOutOfSession(acknowledging(0, 0, accept))
	const second = "Topics.Partitions.AcknowledgementBatches[1]."
	for label, fields := range inOrder(map[string][]with{
		"offsets in reverse":     {acknowledging(1, 0, accept)},
		"no types":               {acknowledging(0, 1)},
		"too many types":         {acknowledging(0, 1, accept, accept, accept)},
		"an unknown type":        {acknowledging(0, 0, 9)},
		"batches out of order":   {acknowledging(2, 3, accept), {second + "AcknowledgeTypes": []int8{accept}}},
		"past what was acquired": {acknowledging(0, 99, accept)},
		"renewing unannounced":   {acknowledging(0, 0, renew), {"IsRenewAck": false}},
		"renewing":               {acknowledging(0, 1, renew)},
		"unknown topic":          {acknowledging(0, 0, accept), {"Topics.TopicID": p.missingTopic().id}},
		"unknown partition":      {acknowledging(0, 0, accept), {"Topics.Partitions.Partition": 7}},
		"nothing":                {},
	}) {
		p.ask(label, append([]with{s.inSession()}, fields...)...)
	}
	p.ask("one of each", s.inSession(), acknowledging(1, 4, accept, release, reject, gap))
	p.ask("accepted twice", s.inSession(), acknowledging(1, 1, accept))
	p.ask("released before", s.inSession(), acknowledging(2, 2, accept))
	p.observe("what comes again", kmsg.ShareFetch, s.fetching(100))
	p.ask("closing", s.inSession(), acknowledging(0, 0, accept), with{"ShareSessionEpoch": -1})
	p.ask("after closing", s.inSession(), acknowledging(2, 2, accept))
}

func (s *sharer) describingOffsets() with {
	return with{"Groups.GroupID": s.group, "Groups.Topics.Topic": s.topic.name, "Groups.Topics.Partitions": []int32{0}}
}

// describeShareGroupOffsets leaves out an unknown partition, which Kafka takes half a minute to answer.
func describeShareGroupOffsets(p *probe) {
	s := p.queue()
	good := s.describingOffsets()
	p.ask("before a fetch", good)
	s.workAndLeave()
	p.ask("good", good)
	p.ask("all topics", with{"Groups.GroupID": s.group})
	p.ask("no topics", with{"Groups.GroupID": s.group, "Groups.Topics": empty{}})
	p.ask("unknown topic", good, with{"Groups.Topics.Topic": p.name("missing")})
	p.ask("unknown group", good, with{"Groups.GroupID": p.name("missing")})
	p.ask("all of an unknown group", with{"Groups.GroupID": p.name("missing")})
}

func (p *probe) askOfOtherGroups(t topic, good with) {
	p.setUp(kmsg.OffsetCommit, p.committing("offsets", t))
	p.ask("a consumer group", good, with{"GroupID": p.name("offsets")})
	p.ask("an empty group name", good, with{"GroupID": ""})
	p.ask("unknown group", good, with{"GroupID": p.name("missing")})
	p.ask("unknown topic", good, with{"Topics.Topic": p.name("missing")})
}

func alterShareGroupOffsets(p *probe) {
	s := p.queue()
	good := with{"GroupID": s.group, "Topics.Topic": s.topic.name, "Topics.Partitions.StartOffset": 2}
	p.ask("with a member", good)
	s.workAndLeave()
	p.hangUp() // Kafka keeps the old state until the connection of the last session ends.
	p.askOfOtherGroups(s.topic, good)
	p.ask("unknown partition", good, with{"Topics.Partitions.Partition": 7})
	p.ask("good", good)
	p.observe("after good", kmsg.DescribeShareGroupOffsets, s.describingOffsets())
	p.observe("what comes next", kmsg.ShareFetch, s.another("other").fetching(100))
}

func deleteShareGroupOffsets(p *probe) {
	s := p.queue()
	good := with{"GroupID": s.group, "Topics.Topic": s.topic.name}
	p.ask("with a member", good)
	s.workAndLeave()
	p.askOfOtherGroups(s.topic, good)
	p.ask("good", good)
	p.observe("after good", kmsg.DescribeShareGroupOffsets, with{"Groups.GroupID": s.group})
	p.ask("again", good)
}
