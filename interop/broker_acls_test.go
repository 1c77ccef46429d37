package interop_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/acltest"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/interop/kafkatest"
)

const standardAuthorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"

// plainLogins sends requests as they are, on a connection for each user. A user's password is its name.
type plainLogins struct {
	t     *testing.T
	addr  string
	conns map[string]net.Conn
}

func (p plainLogins) do(user string, req kmsg.Request) kmsg.Response {
	must := func(err error) {
		if err != nil {
			p.t.Fatalf("%s v%d as %s: %v", kmsg.NameForKey(req.Key()), req.GetVersion(), user, err)
		}
	}
	if p.conns[user] == nil {
		socket, err := net.Dial("tcp", p.addr)
		must(err)
		p.t.Cleanup(func() { socket.Close() })
		p.conns[user] = socket
		must(socket.SetDeadline(time.Now().Add(patience)))
		p.do(user, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		p.do(user, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + user + "\x00" + user)})
	}
	frame, err := wire.AppendRequest(nil, req, 1, "acls")
	must(err)
	_, err = p.conns[user].Write(frame)
	must(err)
	frame, err = wire.ReadFrame(p.conns[user], nil, 1<<24)
	must(err)
	resp := req.ResponseKind()
	must(wire.ParseResponse(frame, resp, 1))
	return resp
}

// prepare returns the topic's id once it, all the ACLs and the group's coordinator are ready.
func (p plainLogins) prepare() (topicID [16]byte) {
	p.do("root", &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: acltest.Topic, NumPartitions: 1, ReplicationFactor: 1}}})
	p.do("root", acltest.ACLs())
	eventually(p.t, func(context.Context) error {
		all, count := &kmsg.DescribeACLsRequest{Version: 3, ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}, 0
		for _, resource := range p.do("root", all).(*kmsg.DescribeACLsResponse).Resources {
			count += len(resource.ACLs)
		}
		topic := p.describe("root").Topics[0]
		if topicID = topic.TopicID; count != len(acltest.ACLs().Creations) || topic.ErrorCode != 0 {
			return fmt.Errorf("%d ACLs, and the topic has the code %d", count, topic.ErrorCode)
		}
		// A JoinGroup that comes while the coordinator loads makes no group, and later refusals depend on there being one.
		p.do("root", &kmsg.FindCoordinatorRequest{CoordinatorKey: acltest.Group})
		if code := p.do("root", &kmsg.OffsetFetchRequest{Version: 2, Group: acltest.Group}).(*kmsg.OffsetFetchResponse).ErrorCode; code != 0 {
			return fmt.Errorf("the group's coordinator answers %d", code)
		}
		return nil
	})
	return topicID
}

func (p plainLogins) describe(user string) *kmsg.MetadataResponse {
	return p.do(user, &kmsg.MetadataRequest{
		Version: 10, Topics: []kmsg.MetadataRequestTopic{{Topic: new(acltest.Topic)}}, IncludeClusterAuthorizedOperations: true, IncludeTopicAuthorizedOperations: true,
	}).(*kmsg.MetadataResponse)
}

// The broker's own tests hold it to the table in package acltest. This one shows that the table is Kafka's.
func TestKafkaAsksForTheSamePermissionsAsOurBroker(t *testing.T) {
	users := map[string]string{}
	var jaas strings.Builder
	for _, user := range append(acltest.Users(), "root") {
		users[user] = user
		fmt.Fprintf(&jaas, ` user_%s="%[1]s"`, user)
	}
	listener := &kafkatest.Listener{Protocol: "SASL_PLAINTEXT"}
	privateKafka(t, kafkatest.Config{Listeners: map[string]*kafkatest.Listener{"SASL": listener}, Settings: map[string]string{
		"authorizer.class.name": standardAuthorizer, "super.users": "User:root;User:ANONYMOUS",
		"listener.name.sasl.sasl.enabled.mechanisms": "PLAIN",
		"listener.name.sasl.plain.sasl.jaas.config":  securityPrefix + "plain.PlainLoginModule required" + jaas.String() + ";",
	}})
	cluster := brokertest.Start(t, brokertest.Config{SASL: "PLAIN", ACLs: true, Users: users, Settings: map[string]string{"super.users": "User:root"}})
	kafka, ours := plainLogins{t, listener.Addr, map[string]net.Conn{}}, plainLogins{t, cluster.Addrs()[0], map[string]net.Conn{}}
	topicID := kafka.prepare()
	ours.prepare()

	for _, user := range acltest.Users() {
		operations := func(p plainLogins) string {
			resp := p.describe(user)
			return fmt.Sprintf("cluster %b, topic %b", resp.AuthorizedOperations, resp.Topics[0].AuthorizedOperations)
		}
		if got, want := operations(ours), operations(kafka); got != want {
			t.Errorf("the authorized operations of %s are %s, and on Kafka %s", user, got, want)
		}
	}
	apisOf := func(p plainLogins) []kmsg.ApiVersionsResponseApiKey {
		return p.do("root", &kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys
	}
	shared, theirs := apisOf(ours), apisOf(kafka)
	for i, api := range shared {
		their := theirs[slices.IndexFunc(theirs, func(other kmsg.ApiVersionsResponseApiKey) bool { return other.ApiKey == api.ApiKey })]
		shared[i].MinVersion, shared[i].MaxVersion = max(api.MinVersion, their.MinVersion), min(api.MaxVersion, their.MaxVersion)
	}
	acltest.Check(t, shared, topicID, kafka.do)
}
