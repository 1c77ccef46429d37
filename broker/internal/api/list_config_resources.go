package api

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &listConfigResourcesHandler{view: s.View}
		return serves(0, 1, needsOnCluster(opDescribeConfigs, refuseListConfigResources), h.handle).with(server.Traits{MaxBytes: smallRequestBytes})
	})
}

type listConfigResourcesHandler struct {
	view *controller.View
}

func (h *listConfigResourcesHandler) handle(_ context.Context, _ *server.Client, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListConfigResourcesResponse)
	if req.Version == 0 {
		return resp // That version lists only subscriptions to client metrics, and there are none.
	}
	kinds := []kmsg.ConfigResourceType{
		kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
		kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig,
	}
	for _, asked := range req.ResourceTypes {
		if !slices.Contains(kinds, kmsg.ConfigResourceType(asked)) {
			resp.ErrorCode = int16(protocol.ErrUnsupportedVersion)
			return resp
		}
	}
	for _, kind := range kinds {
		if len(req.ResourceTypes) > 0 && !slices.Contains(req.ResourceTypes, int8(kind)) {
			continue
		}
		for _, name := range h.names(kind) {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
	return resp
}

// names lists no loggers, since they have no settings here that a tool could go on to describe.
func (h *listConfigResourcesHandler) names(kind kmsg.ConfigResourceType) []string {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return each(h.view.Topics(), func(t *controller.Topic) string { return t.Name })
	case kmsg.ConfigResourceTypeBroker:
		return each(h.view.Brokers(), func(b controller.Broker) string { return strconv.Itoa(int(b.ID)) })
	case kmsg.ConfigResourceTypeGroupConfig:
		return slices.Sorted(slices.Values(h.view.GroupsWithSettings()))
	}
	return nil
}

func refuseListConfigResources(*kmsg.ListConfigResourcesRequest, *string) kmsg.Response {
	return &kmsg.ListConfigResourcesResponse{ErrorCode: clusterDenied}
}
