package transcript

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Script turns the commands of a transcript into requests.
type Script struct {
	t       *testing.T
	stage   Stage
	clients map[string]*client
	sizes   map[string]int32
	ids     map[string][16]byte // These are the topics' ids.
	aliases map[string]string   // It has the short name of each member id and topic id.
}

// client remembers what a member would.
type client struct {
	name       string
	id         string
	instance   *string
	generation int32 // Under KIP-848 it is the member epoch.
	ids        int   // It counts those that the client has been given.
	parked     func() kmsg.Response
}

// fields are the key=value words of a command.
type fields map[string]string

// NewScript returns a script that knows no clients or topics yet.
func NewScript(t *testing.T, on Stage) *Script {
	return &Script{
		t: t, stage: on, clients: map[string]*client{},
		sizes: map[string]int32{}, ids: map[string][16]byte{}, aliases: map[string]string{},
	}
}

// Run returns the answer to one command.
func (s *Script) Run(command string) string {
	words := strings.Fields(command)
	if memory, ok := s.stage.(Controlled); ok {
		if answer, ok := memory.Control(words); ok {
			return answer
		}
	}
	if words[0] == "topic" {
		name, size := words[1], s.number(words[2])
		if id := s.stage.Resize(s.stage.Prefix()+name, s.sizes[name], size); size > 0 {
			s.ids[name], s.aliases[string(id[:])] = id, name
		}
		s.sizes[name] = size
		return ""
	}

	c := s.clients[words[0]]
	if c == nil {
		c = &client{name: words[0], generation: -1}
		s.clients[c.name] = c
	}
	f := fields{}
	for _, word := range words[2:] {
		key, value, _ := strings.Cut(word, "=")
		f[key] = value
	}
	receive := c.parked
	if words[1] != "await" {
		receive = s.stage.Send(c.name, s.request(c, words[1], f))
	}
	if f.has("&") {
		c.parked = receive
		return ""
	}
	resp := receive()
	if resp == nil {
		c.parked = receive
		return "(parked)"
	}
	s.learn(c, resp)
	return s.format(resp)
}

func (s *Script) learn(c *client, response kmsg.Response) {
	adopt := func(id string) {
		if _, known := s.aliases[id]; !known && id != "" && id != c.name && id != "nobody" {
			c.id, c.ids = id, c.ids+1
			s.aliases[id] = c.name + strings.Repeat("'", c.ids-1)
		}
	}
	switch resp := response.(type) {
	case *kmsg.JoinGroupResponse:
		adopt(resp.MemberID)
		if resp.ErrorCode == 0 {
			c.generation = resp.Generation
		}
	case *kmsg.ConsumerGroupHeartbeatResponse:
		if resp.ErrorCode == 0 {
			c.generation = resp.MemberEpoch
			if resp.Version == 0 {
				adopt(*resp.MemberID)
			}
		}
	case *kmsg.ListGroupsResponse:
		resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool {
			return !strings.HasPrefix(g.Group, s.stage.Prefix())
		})
	}
}

func (f fields) has(key string) bool {
	_, ok := f[key]
	return ok
}

func (f fields) get(key, usual string) string {
	if value, ok := f[key]; ok {
		return value
	}
	return usual
}

func (f fields) nullable(key string) *string {
	if value, ok := f[key]; ok {
		return &value
	}
	return nil
}

// list never returns nil.
func list(text, separator string) []string {
	if text == "" {
		return []string{}
	}
	return strings.Split(text, separator)
}

func (s *Script) number(text string) int32 {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		s.t.Fatal(err)
	}
	return int32(n)
}

func (s *Script) millis(text string) int32 {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return int32(d.Milliseconds())
}

// names returns the real names of a list of groups or topics.
func (s *Script) names(text string) []string {
	names := list(text, ",")
	for i := range names {
		names[i] = s.stage.Prefix() + names[i]
	}
	return names
}

// memberID returns the id that has an alias, or else the text itself.
func (s *Script) memberID(alias string) string {
	for id, known := range s.aliases {
		if known == alias {
			return id
		}
	}
	return alias
}

// partitions reads "orders:0,1+returns:2".
func (s *Script) partitions(text string, each func(topic string, indexes []int32)) {
	for _, part := range list(text, "+") {
		topic, numbers, _ := strings.Cut(part, ":")
		var indexes []int32
		for _, n := range list(numbers, ",") {
			indexes = append(indexes, s.number(n))
		}
		each(topic, indexes)
	}
}

// identity is who a request claims to come from: the client as it knows itself, unless the fields say otherwise.
type identity struct {
	group, id  string
	instance   *string
	generation int32
}

func (s *Script) identity(c *client, verb string, f fields) identity {
	if verb == "enter" && f.get("v", "1") == "1" {
		c.id = c.name
	}
	if (verb == "join" || verb == "enter") && f.has("instance") {
		c.instance = f.nullable("instance")
	}
	who := identity{strings.Join(s.names(f.get("group", "g")), ""), c.id, c.instance, c.generation}
	if f.has("id") {
		who.id = s.memberID(f["id"])
	}
	if f.has("instance") {
		who.instance = f.nullable("instance")
	}
	if f.has("gen") {
		who.generation = s.number(f["gen"])
	}
	return who
}

func (s *Script) request(c *client, verb string, f fields) kmsg.Request {
	who, groups := s.identity(c, verb, f), s.names(f.get("groups", "g"))
	var req kmsg.Request
	switch verb {
	case "join":
		req = s.join(who, f)
	case "sync":
		req = s.sync(who, f)
	case "heartbeat":
		req = &kmsg.HeartbeatRequest{Version: 4, Group: who.group, Generation: who.generation, MemberID: who.id, InstanceID: who.instance}
	case "leave":
		leavers := []kmsg.LeaveGroupRequestMember{{MemberID: who.id, InstanceID: who.instance}}
		req = &kmsg.LeaveGroupRequest{Version: 5, Group: who.group, MemberID: who.id, Members: leavers}
	case "enter", "beat":
		req = s.beat(who, verb == "enter", f)
	case "commit":
		req = s.commit(who, f)
	case "fetch":
		req = s.fetch(who, f)
	case "delete-offsets":
		req = s.deleteOffsets(who, f)
	case "describe":
		req = &kmsg.DescribeGroupsRequest{Version: 6, Groups: groups, IncludeAuthorizedOperations: f.has("operations")}
	case "describe-consumers":
		req = &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: groups, IncludeAuthorizedOperations: f.has("operations")}
	case "list":
		req = &kmsg.ListGroupsRequest{Version: 5, StatesFilter: list(f["states"], ","), TypesFilter: list(f["types"], ",")}
	case "delete":
		req = &kmsg.DeleteGroupsRequest{Version: 2, Groups: groups}
	default:
		s.t.Fatalf("there is no request %q", verb)
	}
	if f.has("v") {
		req.SetVersion(int16(s.number(f["v"])))
	}
	return req
}

func (s *Script) join(who identity, f fields) kmsg.Request {
	req := &kmsg.JoinGroupRequest{
		Version: 9, Group: who.group, MemberID: who.id, InstanceID: who.instance, ProtocolType: f.get("type", "consumer"),
		SessionTimeoutMillis: s.millis(f.get("session", "5m")), RebalanceTimeoutMillis: s.millis(f.get("rebalance", "10m")),
	}
	subscription := kmsg.ConsumerMemberMetadata{Topics: s.names(f.get("topics", "orders"))}
	for _, name := range list(f.get("protocols", "range"), ",") {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

// sync reads assign=a:text,b:text.
func (s *Script) sync(who identity, f fields) kmsg.Request {
	req := &kmsg.SyncGroupRequest{
		Version: 5, Group: who.group, Generation: who.generation, MemberID: who.id, InstanceID: who.instance,
		ProtocolType: new(f.get("type", "consumer")), Protocol: new(f.get("protocol", "range")),
	}
	for _, entry := range list(f["assign"], ",") {
		alias, share, _ := strings.Cut(entry, ":")
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: s.memberID(alias), MemberAssignment: []byte(share)})
	}
	return req
}

// beat is a KIP-848 heartbeat. The one that enters has what a join needs, less the fields named by omit=.
func (s *Script) beat(who identity, enter bool, f fields) kmsg.Request {
	if enter {
		who.generation = 0
		for key, usual := range map[string]string{"topics": "orders", "owned": "", "rebalance": "10m", "assignor": "range"} {
			f[key] = f.get(key, usual)
			if slices.Contains(list(f["omit"], ","), key) {
				delete(f, key)
			}
		}
	}
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: who.group, MemberID: who.id, MemberEpoch: who.generation, InstanceID: who.instance,
		RackID: f.nullable("rack"), ServerAssignor: f.nullable("assignor"), RebalanceTimeoutMillis: s.millis(f.get("rebalance", "-1ms")),
		SubscribedTopicRegex: f.nullable("pattern"),
	}
	if f["pattern"] != "" {
		req.SubscribedTopicRegex = new(s.stage.Prefix() + f["pattern"])
	}
	if f.has("topics") {
		req.SubscribedTopicNames = s.names(f["topics"])
	}
	if f.has("owned") {
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
	s.partitions(f["owned"], func(topic string, indexes []int32) {
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: s.ids[topic], Partitions: indexes})
	})
	return req
}

func (s *Script) commit(who identity, f fields) kmsg.Request {
	req := &kmsg.OffsetCommitRequest{
		Version: 9, Group: who.group, Generation: who.generation, MemberID: who.id, InstanceID: who.instance,
		RetentionTimeMillis: int64(s.millis(f.get("retention", "-1ms"))),
	}
	metadata := f.nullable("metadata")
	if f.has("metadata-length") {
		metadata = new(strings.Repeat(f.get("letter", "x"), int(s.number(f["metadata-length"]))))
	}
	s.partitions(f.get("at", "orders:0"), func(topic string, indexes []int32) {
		t := kmsg.OffsetCommitRequestTopic{Topic: s.stage.Prefix() + topic}
		for _, index := range indexes {
			t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: index, Offset: int64(s.number(f.get("offset", "1"))), LeaderEpoch: s.number(f.get("leader-epoch", "-1")), Metadata: metadata,
			})
		}
		req.Topics = append(req.Topics, t)
	})
	return req
}

// fetch asks for everything unless it has at=, and as an outsider unless it has the word "member".
func (s *Script) fetch(who identity, f fields) kmsg.Request {
	req := &kmsg.OffsetFetchRequest{Version: 9, Group: who.group}
	asked := kmsg.NewOffsetFetchRequestGroup()
	if f.has("member") {
		asked.MemberID, asked.MemberEpoch = &who.id, who.generation
	}
	if f.has("at") {
		req.Topics, asked.Topics = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}
	}
	s.partitions(f["at"], func(topic string, indexes []int32) {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: s.stage.Prefix() + topic, Partitions: indexes})
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: s.stage.Prefix() + topic, Partitions: indexes})
	})
	for _, asked.Group = range s.names(f.get("groups", f.get("group", "g"))) {
		req.Groups = append(req.Groups, asked)
	}
	return req
}

func (s *Script) deleteOffsets(who identity, f fields) kmsg.Request {
	req := &kmsg.OffsetDeleteRequest{Group: who.group}
	s.partitions(f.get("at", "orders:0"), func(topic string, indexes []int32) {
		t := kmsg.OffsetDeleteRequestTopic{Topic: s.stage.Prefix() + topic}
		for _, index := range indexes {
			t.Partitions = append(t.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: index})
		}
		req.Topics = append(req.Topics, t)
	})
	return req
}
