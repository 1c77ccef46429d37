package web

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/cmd/ottla/internal/overview"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	unknown = -1 // It stands for an offset or a lag that could not be had.
	// leaderTimeout is how long a reply waits for a leader or a coordinator that is away, before it goes without their part.
	leaderTimeout = 5 * time.Second
)

type clusterReply struct {
	ID          string      `json:"id"`
	Name        string      `json:"name"`  // It is that of a named cluster, or "".
	Addrs       []string    `json:"addrs"` // People know the cluster by these.
	ReadOnly    bool        `json:"readOnly"`
	HasRegistry bool        `json:"hasRegistry"`
	User        string      `json:"user"`
	MayControl  bool        `json:"mayControl"`
	Nodes       []nodeInfo  `json:"nodes"`
	Topics      []topicInfo `json:"topics"`
	Warning     string      `json:"warning"`
}

type nodeInfo struct {
	ID         int32  `json:"id"`
	Addr       string `json:"addr"`
	Running    bool   `json:"running"`
	Local      bool   `json:"local"` // A local node runs in this process.
	Controller bool   `json:"controller"`
}

type topicInfo struct {
	Name       string          `json:"name"`
	ID         string          `json:"id"`
	Internal   bool            `json:"internal"`
	Partitions []partitionInfo `json:"partitions"`
}

type partitionInfo struct {
	ID       int32   `json:"id"`
	Leader   int32   `json:"leader"`
	Replicas []int32 `json:"replicas"`
	InSync   []int32 `json:"inSync"`
	Start    int64   `json:"start"`
	End      int64   `json:"end"`
}

func (s *Server) cluster(ctx context.Context, v *userClient) (clusterReply, error) {
	reply := clusterReply{Name: s.cfg.Name, Addrs: s.clientPool.Load().addrs, ReadOnly: s.cfg.ReadOnly, User: v.user, Topics: []topicInfo{}}
	reply.HasRegistry = v.schemas != nil
	if err := s.describeNodes(ctx, v, &reply); err != nil {
		return clusterReply{}, unreadable(err)
	}
	topics, err := v.admin.ListTopics(ctx)
	if err != nil && len(topics) == 0 {
		return clusterReply{}, unreadable(err)
	}
	ranges, rangesErr := v.ranges(ctx, topics...)
	reply.Warning = cmp.Or(warning(err, "topic %s cannot be shown"), warning(rangesErr, "the offsets of %s are missing"))
	for _, topic := range topics {
		info := topicInfo{Name: topic.Name, ID: topic.ID.String(), Internal: topic.Internal, Partitions: []partitionInfo{}}
		for _, p := range topic.Partitions {
			held, ok := ranges[p.TopicPartition]
			if !ok {
				held = admin.Range{Start: unknown, End: unknown}
			}
			info.Partitions = append(info.Partitions, partitionInfo{
				ID: p.Partition, Leader: p.Leader, Start: held.Start, End: held.End,
				Replicas: append([]int32{}, p.Replicas...), InSync: append([]int32{}, p.InSync...),
			})
		}
		reply.Topics = append(reply.Topics, info)
	}
	return reply, nil
}

// describeNodes fills in the cluster's id and nodes, and what the user may do to them.
func (s *Server) describeNodes(ctx context.Context, v *userClient, reply *clusterReply) error {
	if s.cfg.Broker != nil {
		described, err := v.describeCluster(ctx)
		if err != nil {
			return err
		}
		reply.ID = described.ClusterID
		reply.Nodes = s.nodes(described)
		reply.MayControl = permits(described, kmsg.ACLOperationAlter)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	// This asks for Metadata, since brokers before 2.8 lack DescribeCluster.
	described, err := v.admin.DescribeCluster(ctx)
	if err != nil {
		return httpError{http.StatusBadGateway, err}
	}
	reply.ID = described.ID
	for _, n := range described.Nodes { // None is marked as the controller, since Kafka names one at random.
		reply.Nodes = append(reply.Nodes, nodeInfo{ID: n.ID, Addr: n.Addr(), Running: true})
	}
	return nil
}

// nodes returns the cluster's live nodes, and those of this process whatever their state.
func (s *Server) nodes(described *kmsg.DescribeClusterResponse) []nodeInfo {
	nodes := map[int32]nodeInfo{}
	for _, b := range described.Brokers {
		addr := metadata.Node{Host: b.Host, Port: b.Port}.Addr()
		nodes[b.NodeID] = nodeInfo{ID: b.NodeID, Addr: addr, Running: true, Controller: b.NodeID == described.ControllerID}
	}
	for _, n := range s.cfg.Broker.Nodes() {
		seen := nodes[n.ID]
		nodes[n.ID] = nodeInfo{ID: n.ID, Addr: cmp.Or(seen.Addr, n.Addr), Running: n.Running, Local: true, Controller: seen.Controller && n.Running}
	}
	return slices.SortedFunc(maps.Values(nodes), func(a, b nodeInfo) int { return cmp.Compare(a.ID, b.ID) })
}

// ranges returns the offsets of those partitions whose leader answers.
func (v *userClient) ranges(ctx context.Context, topics ...admin.Topic) (map[metadata.TopicPartition]admin.Range, error) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	return v.admin.Offsets(ctx, overview.Led(topics)...)
}

// describeCluster also asks what the user may do to the cluster, which package admin does not tell.
func (v *userClient) describeCluster(ctx context.Context) (*kmsg.DescribeClusterResponse, error) {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeClusterAuthorizedOperations = true
	ask := func() (kmsg.Response, error) { return (*core.Client)(v.client).DoAny(ctx, req) }
	resp, err := ask()
	if err != nil { // The node that it last used may have been stopped.
		resp, err = ask()
	}
	if err != nil {
		return nil, httpError{http.StatusBadGateway, err}
	}
	described := resp.(*kmsg.DescribeClusterResponse)
	return described, protocol.ErrorFor(described.ErrorCode)
}

func permits(described *kmsg.DescribeClusterResponse, operation kmsg.ACLOperation) bool {
	return described.ClusterAuthorizedOperations&(1<<operation) != 0
}

func (v *userClient) require(ctx context.Context, operation kmsg.ACLOperation, action string) error {
	described, err := v.describeCluster(ctx)
	if err == nil && !permits(described, operation) {
		return fmt.Errorf("%s needs %v on the cluster: %w", action, operation, protocol.ErrClusterAuthorizationFailed)
	}
	return err
}

type nodeRequest struct {
	ID *int32 `json:"id"`
}

func (s *Server) controlNode(verb string, change func(*broker.Broker, context.Context, int32) error) func(context.Context, *userClient, nodeRequest) (struct{}, error) {
	return func(ctx context.Context, v *userClient, req nodeRequest) (none struct{}, err error) {
		if s.cfg.Broker == nil {
			return none, httpErrorf(http.StatusNotFound, "only a broker's own page can %s its nodes", verb)
		}
		if req.ID == nil {
			return none, httpErrorf(http.StatusBadRequest, "the request names no node; give its id")
		}
		if err := v.require(ctx, kmsg.ACLOperationAlter, "stopping or starting a node"); err != nil {
			return none, err
		}
		s.cfg.Logger.Info("the web page was asked to "+verb+" a node", "node", *req.ID, "user", v.user)
		return none, change(s.cfg.Broker, ctx, *req.ID)
	}
}

type topicRequest struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
}

func createTopic(ctx context.Context, v *userClient, req topicRequest) (struct{}, error) {
	err := v.admin.CreateTopics(ctx, admin.NewTopic{Name: req.Name, Partitions: req.Partitions})
	return struct{}{}, explained(req.Name, err)
}
