package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &describeClusterHandler{view: s.View, clusterID: s.ClusterID}
		return serves(0, 2, guardDescribeCluster, h.handle).with(server.Traits{
			MaxBytes: smallRequestBytes, Readdress: readdress(s.View, readdressDescribeCluster),
		})
	})
}

type describeClusterHandler struct {
	view      *controller.View
	clusterID string
}

func (h *describeClusterHandler) handle(_ context.Context, _ *server.Client, req *kmsg.DescribeClusterRequest) kmsg.Response {
	const brokerEndpoints, controllerEndpoints = 1, 2
	resp := req.ResponseKind().(*kmsg.DescribeClusterResponse)
	switch req.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		resp.ErrorCode = int16(protocol.ErrMismatchedEndpointType)
		return resp
	default:
		resp.ErrorCode = int16(protocol.ErrUnsupportedEndpointType)
		return resp
	}
	resp.ClusterID, resp.ControllerID = h.clusterID, h.view.Controller()
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
	for _, b := range h.view.Brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: nullIfEmpty(b.Rack)})
	}
	return resp
}

func guardDescribeCluster(c call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	return amend(c, req, func(resp *kmsg.DescribeClusterResponse) { c.narrowCluster(&resp.ClusterAuthorizedOperations) })
}

func readdressDescribeCluster(resp *kmsg.DescribeClusterResponse, to addresses) {
	resp.Brokers = keep(resp.Brokers, func(b *kmsg.DescribeClusterResponseBroker) bool { return to.locate(b.NodeID, &b.Host, &b.Port) })
}
