// Package acltest says what each API needs of the ACLs, and checks a broker for
// it. The same table judges Ottla's broker and Apache Kafka.
package acltest

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// The resources that the requests name. The topic must exist; Check deletes it.
const (
	Topic       = "guarded"
	Group       = "guarded-group"
	Transaction = "guarded-transaction"
)

// Rule is one way to use an API.
type Rule struct {
	Key kmsg.Key
	// Needs are grants such as "topic.read". Each is necessary, and together they suffice.
	Needs []string
	// From and Below narrow the versions, unless zero.
	From, Below int16
	// Edit adjusts the sample request.
	Edit func(kmsg.Request)
	// Code is the refusal, where that is not the one for the kind of the missing grant.
	Code protocol.Error
}

func rules(needs string, keys ...kmsg.Key) (all []Rule) {
	for _, key := range keys {
		all = append(all, Rule{Key: key, Needs: strings.Fields(needs)})
	}
	return all
}

// Rules covers every API that follows authentication.
func Rules() []Rule {
	return slices.Concat(
		rules("", kmsg.ApiVersions, kmsg.DescribeCluster, kmsg.ListGroups, kmsg.ListTransactions),
		rules("topic.write", kmsg.Produce),
		rules("topic.read", kmsg.Fetch, kmsg.DescribeProducers),
		rules("topic.describe", kmsg.Metadata, kmsg.DescribeTopicPartitions, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch),
		rules("topic.create", kmsg.CreateTopics),
		rules("topic.alter", kmsg.CreatePartitions),
		rules("topic.describeconfigs", kmsg.DescribeConfigs),
		rules("topic.alterconfigs", kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs),
		rules("group.describe", kmsg.FindCoordinator, kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe),
		rules("group.read", kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup),
		rules("group.read topic.describe", kmsg.ConsumerGroupHeartbeat),
		rules("group.read topic.read", kmsg.OffsetCommit),
		rules("group.describe topic.describe", kmsg.OffsetFetch),
		rules("group.delete topic.read", kmsg.OffsetDelete),
		rules("group.delete", kmsg.DeleteGroups),
		rules("group.describe", kmsg.ShareGroupDescribe),
		rules("group.read topic.describe", kmsg.ShareGroupHeartbeat),
		rules("group.read topic.read", kmsg.ShareFetch, kmsg.AlterShareGroupOffsets),
		rules("group.read", kmsg.ShareAcknowledge), // The topic is checked only within a share session.
		rules("group.describe topic.describe", kmsg.DescribeShareGroupOffsets),
		rules("group.delete topic.read", kmsg.DeleteShareGroupOffsets),
		rules("transactionalid.write", kmsg.InitProducerID, kmsg.EndTxn),
		rules("transactionalid.write group.read", kmsg.AddOffsetsToTxn),
		rules("transactionalid.write group.read topic.read", kmsg.TxnOffsetCommit),
		rules("transactionalid.describe", kmsg.DescribeTransactions),
		rules("cluster.clusteraction", kmsg.WriteTxnMarkers),
		rules("cluster.describeconfigs", kmsg.DescribeClientQuotas, kmsg.ListConfigResources),
		rules("cluster.alterconfigs", kmsg.AlterClientQuotas),
		rules("cluster.describe", kmsg.ListPartitionReassignments, kmsg.DescribeACLs, kmsg.DescribeUserSCRAMCredentials),
		rules("cluster.alter", kmsg.AlterReplicaLogDirs, kmsg.ElectLeaders, kmsg.AlterPartitionAssignments, kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterUserSCRAMCredentials),
		variants(),
		rules("topic.delete", kmsg.DeleteRecords, kmsg.DeleteTopics),
	)
}

func variants() []Rule {
	needs := strings.Fields
	idempotent := func(req kmsg.Request) { req.(*kmsg.InitProducerIDRequest).TransactionalID = nil }
	return []Rule{
		{Key: kmsg.DescribeLogDirs, Needs: needs("cluster.describe"), From: 3}, // before, the refusal is an empty list
		{Key: kmsg.AddPartitionsToTxn, Needs: needs("transactionalid.write topic.write"), Below: 4},
		{Key: kmsg.AddPartitionsToTxn, Needs: needs("cluster.clusteraction"), From: 4},
		{Key: kmsg.WriteTxnMarkers, Needs: needs("cluster.alter")},
		{Key: kmsg.CreateTopics, Needs: needs("cluster.create"), Code: protocol.ErrTopicAuthorizationFailed},
		{Key: kmsg.InitProducerID, Needs: needs("cluster.idempotentwrite"), Edit: idempotent},
		{Key: kmsg.InitProducerID, Needs: needs("topic.write"), Edit: idempotent, Code: protocol.ErrClusterAuthorizationFailed},
		{Key: kmsg.Produce, Needs: needs("transactionalid.write topic.write"), Edit: func(req kmsg.Request) {
			produce := req.(*kmsg.ProduceRequest)
			produce.TransactionID, produce.Topics[0].Partitions[0].Records = new(Transaction), batch(wire.Transactional, 1)
		}},
		{Key: kmsg.Fetch, Needs: needs("cluster.clusteraction"), Code: protocol.ErrTopicAuthorizationFailed, Edit: func(req kmsg.Request) {
			if fetch := req.(*kmsg.FetchRequest); fetch.Version < 15 {
				fetch.ReplicaID = 77
			} else {
				fetch.ReplicaState.ID = 77
			}
		}},
		{Key: kmsg.FindCoordinator, Needs: needs("transactionalid.describe"), From: 1, Edit: func(req kmsg.Request) {
			find := req.(*kmsg.FindCoordinatorRequest)
			find.CoordinatorType = 1
			find.CoordinatorKey = Transaction
			find.CoordinatorKeys = []string{Transaction}
		}},
		{Key: kmsg.DescribeConfigs, Needs: needs("cluster.describeconfigs"), Edit: func(req kmsg.Request) {
			req.(*kmsg.DescribeConfigsRequest).Resources[0] = kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker}
		}},
		{Key: kmsg.IncrementalAlterConfigs, Needs: needs("cluster.alterconfigs"), Edit: func(req kmsg.Request) {
			req.(*kmsg.IncrementalAlterConfigsRequest).Resources[0] = kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker}
		}},
	}
}

// userWith names the user who has some grants, but for one.
func userWith(grants []string, but string) string {
	return strings.Join(append([]string{"u"}, slices.DeleteFunc(slices.Clone(grants), func(g string) bool { return g == but })...), "-")
}

// Users returns the names of the users that Check connects as.
func Users() []string {
	users := map[string]bool{}
	for _, rule := range Rules() {
		for _, but := range append([]string{""}, rule.Needs...) {
			users[userWith(rule.Needs, but)] = true
		}
	}
	return slices.Sorted(maps.Keys(users))
}

// Grant returns the ACL that gives a user a grant on a resource, or on this package's for "".
func Grant(user, grant, resource string) kmsg.CreateACLsRequestCreation {
	kind, operation, _ := strings.Cut(grant, ".")
	creation := kmsg.CreateACLsRequestCreation{
		ResourceName: resource, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + user, Host: "*", PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	creation.ResourceType, _ = kmsg.ParseACLResourceType(kind) // a broker refuses the zero value
	creation.Operation, _ = kmsg.ParseACLOperation(operation)
	if resource == "" {
		creation.ResourceName = map[string]string{"topic": Topic, "group": Group, "transactionalid": Transaction, "cluster": "kafka-cluster"}[kind]
	}
	return creation
}

// ACLs returns the request that gives every user its grants.
func ACLs() *kmsg.CreateACLsRequest {
	req := &kmsg.CreateACLsRequest{Version: 3}
	for _, user := range Users() {
		for _, grant := range strings.Split(user, "-")[1:] {
			req.Creations = append(req.Creations, Grant(user, grant, ""))
		}
	}
	return req
}

// Check sends each rule's request at each of its versions among apis: with every
// grant, and with each one missing. do sends a request as it is.
func Check(t *testing.T, apis []kmsg.ApiVersionsResponseApiKey, topicID [16]byte, do func(user string, req kmsg.Request) kmsg.Response) {
	refusals := map[string]protocol.Error{
		"topic": protocol.ErrTopicAuthorizationFailed, "group": protocol.ErrGroupAuthorizationFailed,
		"cluster": protocol.ErrClusterAuthorizationFailed, "transactionalid": protocol.ErrTransactionalIDAuthorizationFailed,
	}
	isRefusal := func(code protocol.Error) bool { return slices.Contains(slices.Collect(maps.Values(refusals)), code) }
	for _, rule := range Rules() {
		at := slices.IndexFunc(apis, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == int16(rule.Key) })
		if at < 0 {
			t.Errorf("%s is not served", rule.Key.Name())
			continue
		}
		for _, missing := range append(slices.Clone(rule.Needs), "") {
			kind, _, _ := strings.Cut(missing, ".")
			want := refusals[kind]
			if missing != "" && rule.Code != 0 {
				want = rule.Code
			}
			for _, req := range rule.Requests(apis[at], topicID) {
				codes := Codes(do(userWith(rule.Needs, missing), req))
				if want == 0 && slices.ContainsFunc(codes, isRefusal) || want != 0 && !slices.Contains(codes, want) {
					t.Errorf("%s v%d with %v but for %q: the codes are %d, and the refusal should be %d",
						rule.Key.Name(), req.GetVersion(), rule.Needs, missing, codes, want)
				}
			}
		}
	}
}
