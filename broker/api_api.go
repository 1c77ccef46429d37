package broker

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/shape"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// api is one kind of request, at the versions whose behaviour the broker implements.
type api struct {
	key            kmsg.Key
	oldest, newest int16
	// serve may block until its context ends with the connection. A nil response closes the connection.
	serve func(context.Context, *caller, kmsg.Request) kmsg.Response
}

func serves[R kmsg.Request](oldest, newest int16, handle func(context.Context, *caller, R) kmsg.Response) api {
	var none R // Key does not read its receiver
	return api{kmsg.Key(none.Key()), oldest, newest, func(ctx context.Context, from *caller, req kmsg.Request) kmsg.Response {
		return handle(ctx, from, req.(R))
	}}
}

func (n *node) apiTable() map[kmsg.Key]api {
	table := map[kmsg.Key]api{}
	validName := regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)
	for _, row := range append(append(n.groupAPIs(), n.transactionAPIs()...),
		serves(0, 4, func(_ context.Context, _ *caller, req *kmsg.ApiVersionsRequest) kmsg.Response {
			return n.apiVersions(req, table, validName)
		}),
		serves(3, 13, n.produce),
		serves(4, 17, n.fetch),
		serves(1, 7, n.listOffsets),
		serves(2, 4, n.offsetForLeaderEpoch),
		serves(0, 2, n.deleteRecords),
		serves(0, 5, n.initProducerID),
		serves(0, 13, n.metadata),
		serves(0, 2, n.describeCluster),
		serves(1, 3, n.describeLogDirs),
		serves(2, 7, n.createTopics),
		serves(1, 6, n.deleteTopics),
		serves(0, 3, n.createPartitions),
		serves(0, 2, n.electLeaders),
		serves(0, 1, n.alterReassignments),
		serves(0, 0, n.listReassignments),
		serves(1, 4, n.describeConfigs),
		serves(0, 1, n.incrementalAlterConfigs),
		serves(0, 2, n.alterConfigs),
		serves(0, 1, describeClientQuotas),
	) {
		table[row.key] = row
	}
	for _, row := range n.securityAPIs() {
		table[row.key] = row
	}
	n.guardAPIs(table)
	return table
}

// amplification is how many times its size a frame of tiny entries takes once kmsg has decoded it.
const amplification = 32

// sizeLimit applies within socket.request.max.bytes.
func (a api) sizeLimit() int {
	switch a.key {
	case kmsg.Produce:
		return math.MaxInt32 // shape.CheckProduce bounds its entries
	case kmsg.ApiVersions, kmsg.InitProducerID, kmsg.DescribeCluster, kmsg.Heartbeat, kmsg.ListGroups:
		return 256 << 10
	}
	return 8 << 20
}

func (a api) memoryCost(size int) int64 {
	switch a.key {
	case kmsg.Produce:
		return int64(size)
	case kmsg.SASLHandshake, kmsg.SASLAuthenticate:
		return 0 // small, and a stranger must not hold memory that clients wait for
	}
	return int64(size) * amplification
}

func (a api) decode(frame []byte) (wire.RequestHeader, kmsg.Request, error) {
	header, req, body, err := wire.ParseRequestHeader(frame)
	if req != nil && (header.Version < a.oldest || header.Version > a.newest) {
		return header, nil, fmt.Errorf("%w: this broker serves %s v%d to v%d, not v%d; use a newer client: %w",
			errRefused, a.key.Name(), a.oldest, a.newest, header.Version, protocol.ErrUnsupportedVersion)
	}
	if err != nil {
		return header, nil, err
	}
	if a.key == kmsg.Produce {
		err = shape.CheckProduce(body, header.Version)
	}
	if err == nil {
		err = req.ReadFrom(body)
	}
	if err != nil {
		return header, nil, fmt.Errorf("%w: %s v%d: %w", protocol.ErrMalformed, a.key.Name(), header.Version, err)
	}
	return header, req, nil
}

func recordGuards() guards {
	g := guards{}
	addGuard(g, guardProduce)
	addGuard(g, guardFetch)
	addGuard(g, guardListOffsets)
	addGuard(g, guardOffsetForLeaderEpoch)
	addGuard(g, guardDeleteRecords)
	addGuard(g, guardDescribeProducers)
	return g
}

func groupGuards() guards {
	g := guards{}
	addGuard(g, func(c call, req *kmsg.JoinGroupRequest) kmsg.Response {
		return c.asMember(req.Group, req, &kmsg.JoinGroupResponse{ErrorCode: groupDenied, Generation: -1})
	})
	addGuard(g, func(c call, req *kmsg.SyncGroupRequest) kmsg.Response {
		return c.asMember(req.Group, req, &kmsg.SyncGroupResponse{ErrorCode: groupDenied})
	})
	addGuard(g, func(c call, req *kmsg.HeartbeatRequest) kmsg.Response {
		return c.asMember(req.Group, req, &kmsg.HeartbeatResponse{ErrorCode: groupDenied})
	})
	addGuard(g, func(c call, req *kmsg.LeaveGroupRequest) kmsg.Response {
		return c.asMember(req.Group, req, &kmsg.LeaveGroupResponse{ErrorCode: groupDenied})
	})
	addGuard(g, guardFindCoordinator)
	addGuard(g, guardConsumerGroupHeartbeat)
	addGuard(g, guardOffsetCommit)
	addGuard(g, guardOffsetFetch)
	addGuard(g, guardOffsetDelete)
	addGuard(g, guardDescribeGroups)
	addGuard(g, guardConsumerGroupDescribe)
	addGuard(g, guardListGroups)
	addGuard(g, guardDeleteGroups)
	return g
}

func transactionGuards() guards {
	g := guards{}
	addGuard(g, guardInitProducerID)
	addGuard(g, guardAddPartitionsToTxn)
	addGuard(g, func(c call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
		code := c.transactionAndGroupCode(req.TransactionalID, req.Group)
		return c.serveIf(code == 0, req, &kmsg.AddOffsetsToTxnResponse{ErrorCode: code})
	})
	addGuard(g, func(c call, req *kmsg.EndTxnRequest) kmsg.Response {
		return c.serveIf(c.transaction(opWrite, req.TransactionalID), req, &kmsg.EndTxnResponse{ErrorCode: transactionDenied, ProducerID: -1, ProducerEpoch: -1})
	})
	addGuard(g, guardWriteTxnMarkers)
	addGuard(g, guardTxnOffsetCommit)
	addGuard(g, guardDescribeTransactions)
	addGuard(g, func(c call, req *kmsg.ListTransactionsRequest) kmsg.Response {
		return amend(c, req, func(resp *kmsg.ListTransactionsResponse) {
			resp.TransactionStates = keep(resp.TransactionStates, func(t *kmsg.ListTransactionsResponseTransactionState) bool {
				return c.quietly().transaction(opDescribe, t.TransactionalID)
			})
		})
	})
	return g
}

func topicGuards() guards {
	g := guards{}
	addGuard(g, guardMetadata)
	addGuard(g, guardCreateTopics)
	addGuard(g, guardDeleteTopics)
	addGuard(g, guardCreatePartitions)
	return g
}

func clusterGuards() guards {
	g := guards{}
	addGuard(g, func(c call, req *kmsg.DescribeClusterRequest) kmsg.Response {
		return amend(c, req, func(resp *kmsg.DescribeClusterResponse) { c.narrowCluster(&resp.ClusterAuthorizedOperations) })
	})
	addGuard(g, guardDescribeConfigs)
	addGuard(g, guardAlterConfigs)
	addGuard(g, guardIncrementalAlterConfigs)
	addClusterGuard(g, opDescribe, func(*kmsg.DescribeLogDirsRequest, *string) kmsg.Response {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: clusterDenied}
	})
	addClusterGuard(g, opAlter, refuseElections)
	addClusterGuard(g, opAlter, refuseReassignments)
	addClusterGuard(g, opDescribe, func(_ *kmsg.ListPartitionReassignmentsRequest, why *string) kmsg.Response {
		return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
	})
	addClusterGuard(g, opDescribeConfigs, func(_ *kmsg.DescribeClientQuotasRequest, why *string) kmsg.Response {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: clusterDenied, ErrorMessage: why}
	})
	addSecurityGuards(g)
	return g
}

func addSecurityGuards(g guards) {
	addClusterGuard(g, opDescribe, func(_ *kmsg.DescribeACLsRequest, why *string) kmsg.Response {
		return &kmsg.DescribeACLsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
	})
	addClusterGuard(g, opAlter, func(req *kmsg.CreateACLsRequest, why *string) kmsg.Response {
		return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: why}}, len(req.Creations))}
	})
	addClusterGuard(g, opAlter, func(req *kmsg.DeleteACLsRequest, why *string) kmsg.Response {
		return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: why}}, len(req.Filters))}
	})
	addClusterGuard(g, opDescribe, func(req *kmsg.DescribeUserSCRAMCredentialsRequest, why *string) kmsg.Response {
		resp := &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
		for _, user := range req.Users {
			resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: clusterDenied})
		}
		return resp
	})
	addClusterGuard(g, opAlter, func(req *kmsg.AlterUserSCRAMCredentialsRequest, why *string) kmsg.Response {
		names := append(each(req.Deletions, func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) string { return d.Name }),
			each(req.Upsertions, func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) string { return u.Name })...)
		slices.Sort(names)
		return &kmsg.AlterUserSCRAMCredentialsResponse{Results: each(slices.Compact(names), func(name string) kmsg.AlterUserSCRAMCredentialsResponseResult {
			return kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: clusterDenied, ErrorMessage: why}
		})}
	})
}

func (n *node) groupAPIs() []api {
	serve := func(ctx context.Context, from *caller, req kmsg.Request) kmsg.Response {
		if key := kmsg.Key(req.Key()); key == kmsg.JoinGroup || key == kmsg.SyncGroup {
			from.parking()
		}
		return n.groups.coordinator.Serve(ctx, coordinator.Client{ID: from.clientID, Host: "/" + from.host, MayDescribe: n.visibleTopics(from)}, req)
	}
	return []api{
		serves(0, 6, n.findCoordinator),
		{kmsg.JoinGroup, 0, 9, serve},
		{kmsg.SyncGroup, 0, 5, serve},
		{kmsg.Heartbeat, 0, 4, serve},
		{kmsg.LeaveGroup, 0, 5, serve},
		{kmsg.ConsumerGroupHeartbeat, 0, 1, serve},
		{kmsg.OffsetCommit, 2, 9, serve},
		{kmsg.OffsetFetch, 1, 9, serve},
		{kmsg.OffsetDelete, 0, 0, serve},
		{kmsg.DescribeGroups, 0, 6, serve},
		{kmsg.ConsumerGroupDescribe, 0, 1, serve},
		{kmsg.ListGroups, 0, 5, serve},
		{kmsg.DeleteGroups, 0, 2, serve},
	}
}

func (n *node) transactionAPIs() []api {
	newest := int16(4)
	if n.settings.transactions.Version >= bumpingTransactions {
		newest = 5
	}
	c := n.transactions.coordinator
	return []api{
		serves(0, 5, anyCaller(c.AddPartitions)),
		serves(0, 4, anyCaller(n.addOffsetsToTxn)),
		serves(0, newest, anyCaller(c.EndTxn)),
		serves(0, newest, anyCaller(n.txnOffsetCommit)),
		serves(1, 2, anyCaller(n.writeTxnMarkers)),
		serves(0, 0, anyCaller(n.describeProducers)),
		serves(0, 0, anyCaller(c.DescribeTransactions)),
		serves(0, 2, anyCaller(c.ListTransactions)),
	}
}

func anyCaller[R kmsg.Request](handle func(context.Context, R) kmsg.Response) func(context.Context, *caller, R) kmsg.Response {
	return func(ctx context.Context, _ *caller, req R) kmsg.Response { return handle(ctx, req) }
}

func (n *node) securityAPIs() []api {
	return []api{
		serves(0, 1, n.saslHandshake),
		serves(0, 2, n.saslAuthenticate),
		serves(1, 3, n.describeACLs),
		serves(1, 3, n.createACLs),
		serves(1, 3, n.deleteACLs),
		serves(0, 0, n.describeUsers),
		serves(0, 0, n.alterUsers),
	}
}

// readdress gives a client the addresses of the listener that it came by.
// Handlers know only those by which nodes reach each other.
func (c *connection) readdress(resp kmsg.Response) {
	switch resp := resp.(type) {
	case *kmsg.MetadataResponse:
		c.readdressMetadata(resp)
	case *kmsg.DescribeClusterResponse:
		resp.Brokers = keep(resp.Brokers, func(b *kmsg.DescribeClusterResponseBroker) bool { return c.locate(b.NodeID, &b.Host, &b.Port) })
	case *kmsg.ProduceResponse:
		resp.Brokers = keep(resp.Brokers, func(b *kmsg.ProduceResponseBroker) bool { return c.locate(b.NodeID, &b.Host, &b.Port) })
	case *fetchReply:
		c.readdress(resp.FetchResponse)
	case *kmsg.FetchResponse:
		resp.Brokers = keep(resp.Brokers, func(b *kmsg.FetchResponseBroker) bool { return c.locate(b.NodeID, &b.Host, &b.Port) })
	case *kmsg.FindCoordinatorResponse:
		const unavailable = int16(protocol.ErrCoordinatorNotAvailable)
		if resp.Version < firstBatchedFindCoordinator && resp.ErrorCode == 0 && !c.locate(resp.NodeID, &resp.Host, &resp.Port) {
			resp.NodeID, resp.ErrorCode = controller.NoNode, unavailable
		}
		for i := range resp.Coordinators {
			if found := &resp.Coordinators[i]; found.ErrorCode == 0 && !c.locate(found.NodeID, &found.Host, &found.Port) {
				found.NodeID, found.ErrorCode = controller.NoNode, unavailable
			}
		}
	}
}

// locate reports whether a live node has the connection's listener.
func (c *connection) locate(node int32, host *string, port *int32) bool {
	b, _ := c.node.view.Broker(node)
	at, ok := b.Listeners[c.from.listener.name]
	*host, *port = at.Host, at.Port
	if !ok {
		*port = -1
	}
	return ok
}
