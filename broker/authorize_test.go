package broker_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/testkit/acltest"
	"github.com/ottla/ottla/protocol"
)

func (w *rawClient) servedAPIs() []kmsg.ApiVersionsResponseApiKey {
	return do[*kmsg.ApiVersionsResponse](w, &kmsg.ApiVersionsRequest{}).ApiKeys
}

func isLogin(key kmsg.Key) bool { return key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate }

func TestEveryAPIIsRefusedBeforeAuthentication(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, nil, "allow.everyone.if.no.acl.found=true")
		id := root.create(acltest.Topic, 1)
		for _, api := range root.servedAPIs() {
			if key := kmsg.Key(api.ApiKey); key == kmsg.ApiVersions || isLogin(key) {
				continue
			}
			for _, req := range (acltest.Rule{Key: kmsg.Key(api.ApiKey)}).Requests(api, id) {
				fresh, midway := r.connect(), r.connect()
				hasCode(t, "handshake", midway.handshake("PLAIN").ErrorCode, 0)
				for _, w := range []*rawClient{fresh, midway} {
					w.send(req)
					w.expectClosed()
				}
			}
		}
		equal(t, "records", root.values(acltest.Topic), nil)
		mentions(t, r.logged, "before authentication")
	})
}

func TestEveryAPINeedsExactlyItsPermissions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, acltest.Users())
		id := root.create(acltest.Topic, 1)
		root.grant(acltest.ACLs().Creations...)
		apis := root.servedAPIs()
		for _, api := range apis {
			key := kmsg.Key(api.ApiKey)
			if !isLogin(key) && !slices.ContainsFunc(acltest.Rules(), func(rule acltest.Rule) bool { return rule.Key == key }) {
				t.Errorf("%s is served, and needs a guard and a rule in package acltest", key.Name())
			}
		}
		wires := map[string]*rawClient{}
		acltest.Check(t, apis, id, func(user string, req kmsg.Request) kmsg.Response {
			if wires[user] == nil {
				wires[user] = r.as(user)
			}
			return do[kmsg.Response](wires[user], req)
		})
		mentions(t, r.logged, "denied by the ACLs", "principal=User:u", "operation=WRITE")
	})
}

func TestARefusedRequestChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, []string{"eve"})
		id := root.create(acltest.Topic, 1)
		root.produce(acltest.Topic, batchOf("kept"))
		eve := r.as("eve")
		for _, api := range root.servedAPIs() {
			if key := kmsg.Key(api.ApiKey); !isLogin(key) {
				for _, req := range (acltest.Rule{Key: key}).Requests(api, id) {
					do[kmsg.Response](eve, req)
				}
			}
		}
		hasCode(t, "first use", do[*kmsg.MetadataResponse](eve, metadataRequest(1, "new")).Topics[0].ErrorCode, protocol.ErrTopicAuthorizationFailed)
		equal(t, "topics", topicsSeenBy(root, 12), []string{acltest.Topic})
		equal(t, "records", root.values(acltest.Topic), []string{"kept"})
		equal(t, "ACLs", len(root.listACLs(anyACL())), 0)
	})
}

func topicsSeenBy(w *rawClient, version int16) (names []string) {
	for _, topic := range do[*kmsg.MetadataResponse](w, metadataRequest(version)).Topics {
		names = append(names, *topic.Topic)
	}
	return names
}

func TestARequestIsServedAsFarAsItIsAllowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, withSASL, withAuthorizer, "sasl.enabled.mechanisms=PLAIN", "super.users=User:root", plainUsers("root", "ann"))
		r.config.Nodes = 3 // so that the Produce waits for followers
		r.start()
		root, ann := r.as("root"), r.as("ann")
		for _, name := range []string{"hers", "other"} {
			topic := topicRequest(name, -1)
			topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0, 1, 2}}}
			hasCode(t, "create", root.tryCreate(topic).ErrorCode, 0)
		}
		root.produce("other", batchOf("secret"))
		root.grant(acltest.Grant("ann", "topic.all", "hers"))
		const denied = protocol.ErrTopicAuthorizationFailed

		produce := produceRequest("other", 0, batchOf("no"))
		produce.Topics = append(produce.Topics, produceRequest("hers", 0, batchOf("yes")).Topics...)
		equal(t, "Produce", acltest.Codes(do[kmsg.Response](ann, produce)), []protocol.Error{0, denied})
		equal(t, "the other topic", root.values("other"), []string{"secret"})

		fetch := fetchRequest("other", 0)
		fetch.Topics, fetch.MaxWaitMillis, fetch.MinBytes = append(fetch.Topics, fetchRequest("hers", 0).Topics...), 60_000, 1<<20
		began := time.Now()
		fetched := do[*kmsg.FetchResponse](ann, fetch)
		equal(t, "wait", time.Since(began), 0)
		values, _ := decode(t, fetched.Topics[0].Partitions[0].RecordBatches)
		equal(t, "her records", values, []string{"yes"})
		hasCode(t, "Fetch", fetched.Topics[1].Partitions[0].ErrorCode, denied)
		equal(t, "the other records", len(fetched.Topics[1].Partitions[0].RecordBatches), 0)
	})
}

func TestListsLeaveOutWhatMayNotBeDescribed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, []string{"ann"})
		ann := r.as("ann")
		hidden, visible := root.create("orders", 1), root.create("offers", 1)
		for _, group := range []string{"billing", "audit"} {
			hasCode(t, "commit", root.commitOrders(group, root.joinAlone(group), 5), 0)
		}
		root.grant(acltest.Grant("ann", "topic.read", "offers"), acltest.Grant("ann", "group.read", "billing"), acltest.Grant("ann", "group.read", "mine"))

		for _, version := range []int16{0, 12} {
			equal(t, "topics", topicsSeenBy(ann, version), []string{"offers"})
			equal(t, "topics when all are refused", len(do[*kmsg.MetadataResponse](ann, metadataRequest(version, "orders")).Topics), 1)
		}
		equal(t, "a missing topic looks like a hidden one", ann.describe("missing").ErrorCode, ann.describe("orders").ErrorCode)
		byID := do[*kmsg.MetadataResponse](ann, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: hidden}}}).Topics[0]
		hasCode(t, "by id", byID.ErrorCode, protocol.ErrTopicAuthorizationFailed)
		equal(t, "its name", byID.Topic, nil)

		groups := do[*kmsg.ListGroupsResponse](ann, &kmsg.ListGroupsRequest{}).Groups
		equal(t, "groups", []any{len(groups), groups[0].Group}, []any{1, "billing"})
		equal(t, "offsets", len(do[*kmsg.OffsetFetchResponse](ann, &kmsg.OffsetFetchRequest{Version: 7, Group: "billing"}).Topics), 0)
		batched := &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "billing"}}}
		equal(t, "batched offsets", len(do[*kmsg.OffsetFetchResponse](ann, batched).Groups[0].Topics), 0)

		heartbeat := &kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: "mine", MemberID: "m", RebalanceTimeoutMillis: 1000, SubscribedTopicRegex: new("o.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
		joined := do[*kmsg.ConsumerGroupHeartbeatResponse](ann, heartbeat)
		equal(t, "a pattern's topics", []any{len(joined.Assignment.Topics), joined.Assignment.Topics[0].TopicID}, []any{1, visible})
		root.grant(acltest.Grant("ann", "topic.read", "orders"))
		synctest.Wait()
		heartbeat.MemberEpoch = joined.MemberEpoch
		equal(t, "after a grant", len(do[*kmsg.ConsumerGroupHeartbeatResponse](ann, heartbeat).Assignment.Topics), 2)
	})
}

func TestAuthorizedOperationsFollowTheACLs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, []string{"ann"})
		ann := r.as("ann")
		root.create("orders", 1)
		root.joinAlone("billing")
		ofCluster := func() int32 {
			req := &kmsg.DescribeClusterRequest{Version: 1, EndpointType: 1, IncludeClusterAuthorizedOperations: true}
			return do[*kmsg.DescribeClusterResponse](ann, req).ClusterAuthorizedOperations
		}
		root.grant(acltest.Grant("ann", "topic.write", "orders"), acltest.Grant("ann", "group.read", "billing"), acltest.Grant("ann", "cluster.create", ""))
		equal(t, "cluster, without Describe", ofCluster(), 0)
		root.grant(acltest.Grant("ann", "cluster.alter", ""))
		const describe = 1 << kmsg.ACLOperationDescribe
		equal(t, "cluster", ofCluster(), describe|1<<kmsg.ACLOperationAlter|1<<kmsg.ACLOperationCreate)

		req := metadataRequest(12, "orders")
		req.IncludeTopicAuthorizedOperations = true
		equal(t, "topic", do[*kmsg.MetadataResponse](ann, req).Topics[0].AuthorizedOperations, describe|1<<kmsg.ACLOperationWrite)
		groups := &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"billing"}, IncludeAuthorizedOperations: true}
		equal(t, "group", do[*kmsg.DescribeGroupsResponse](ann, groups).Groups[0].AuthorizedOperations, describe|1<<kmsg.ACLOperationRead)

		created := ann.tryCreate(topicRequest("new", 1))
		hasCode(t, "create", created.ErrorCode, 0)
		hasCode(t, "its settings", created.ConfigErrorCode, protocol.ErrTopicAuthorizationFailed)
		equal(t, "settings", len(created.Configs), 0)
	})
}

func anyACL() *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{Version: 3, ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}
}

func (w *rawClient) listACLs(req *kmsg.DescribeACLsRequest) (found []string) {
	w.t.Helper()
	resp := do[*kmsg.DescribeACLsResponse](w, req)
	hasCode(w.t, "DescribeAcls", resp.ErrorCode, 0)
	for _, resource := range resp.Resources {
		for _, acl := range resource.ACLs {
			found = append(found, resource.ResourceName+" "+acl.Principal)
		}
	}
	return found
}

func TestACLsAreMatchedKeptAndDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, []string{"ann"})
		root.create("orders", 1)
		prefixed := acltest.Grant("ann", "topic.write", "ord")
		prefixed.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
		root.grant(prefixed, prefixed, acltest.Grant("bob", "topic.read", "*"), acltest.Grant("bob", "topic.read", "ord"))
		r.kill()
		r.start()
		root, ann := r.as("root"), r.as("ann")
		ann.produce("orders", batchOf("v"))
		equal(t, "all", root.listACLs(anyACL()), []string{"* User:bob", "ord User:bob", "ord User:ann"})
		matching := anyACL()
		matching.ResourceName, matching.ResourcePatternType = new("orders"), kmsg.ACLResourcePatternTypeMatch
		equal(t, "those that apply", root.listACLs(matching), []string{"* User:bob", "ord User:ann"})

		deleted := do[*kmsg.DeleteACLsResponse](root, &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{
			{}, {ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1, Principal: new("User:ann")},
		}})
		equal(t, "codes", acltest.Codes(deleted), []protocol.Error{protocol.ErrInvalidRequest, 0, 0})
		hasCode(t, "on her open connection", ann.tryProduce(produceRequest("orders", 0, batchOf("v"))).ErrorCode, protocol.ErrTopicAuthorizationFailed)

		bad := []kmsg.CreateACLsRequestCreation{prefixed, prefixed, prefixed, acltest.Grant("ann", "cluster.alter", "mine")}
		bad[0].Principal, bad[1].Host, bad[2].Operation = "ann", "example.com", kmsg.ACLOperationAny
		for i, result := range do[*kmsg.CreateACLsResponse](root, &kmsg.CreateACLsRequest{Version: 3, Creations: bad}).Results {
			mentions(t, result.ErrorMessage, []string{"User:NAME", "IP address", "operation", "kafka-cluster"}[i])
		}
	})
}

func TestATopicIsCreatedOnFirstUseOnlyForThoseWhoMayCreateIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, []string{"ann"})
		root.grant(acltest.Grant("ann", "topic.write", "*"), acltest.Grant("ann", "topic.create", "hers"))
		resp := do[*kmsg.MetadataResponse](r.as("ann"), metadataRequest(1, "hers", "other"))
		hasCode(t, "hers", resp.Topics[0].ErrorCode, 0)
		hasCode(t, "the other", resp.Topics[1].ErrorCode, protocol.ErrTopicAuthorizationFailed)
		equal(t, "topics", topicsSeenBy(root, 12), []string{"hers"})
	})
}

func TestAResourceWithoutACLsCanBeOpenToAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, []string{"ann"}, "allow.everyone.if.no.acl.found=true")
		ann := r.as("ann")
		ann.create("orders", 1)
		root.grant(acltest.Grant("bob", "topic.read", "orders"), acltest.Grant("bob", "cluster.alter", ""))
		hasCode(t, "once it has one", ann.describe("orders").ErrorCode, protocol.ErrTopicAuthorizationFailed)
		ann.producerID()
	})
}

func TestWithoutAnAuthorizerNoACLIsAccepted(t *testing.T) {
	_, w := startRig(t)
	result := do[*kmsg.CreateACLsResponse](w, acltest.ACLs()).Results[0]
	hasCode(t, "CreateAcls", result.ErrorCode, protocol.ErrSecurityDisabled)
	mentions(t, result.ErrorMessage, "authorizer.class.name")
}
