package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		h := &incrementalAlterConfigsHandler{editor: newConfigEditor(s)}
		return serves(0, 1, guardIncrementalAlterConfigs, h.handle)
	})
}

type incrementalAlterConfigsHandler struct {
	editor *configEditor
}

func (h *incrementalAlterConfigsHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	var asked []alteration
	for _, r := range req.Resources {
		asked = append(asked, alteration{resource: resource{r.ResourceType, r.ResourceName}, changes: r.Configs, dryRun: req.ValidateOnly})
	}
	resp := req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	for i, err := range h.editor.alterAll(ctx, asked) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: asked[i].kind, ResourceName: asked[i].name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
		})
	}
	return resp
}

func guardIncrementalAlterConfigs(c call, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	allowed, rest := splitRefused(req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) int16 {
		return c.configCode(opAlterConfigs, r.ResourceType, r.ResourceName)
	})
	own := *req
	own.Resources = allowed
	return amend(c, &own, func(resp *kmsg.IncrementalAlterConfigsResponse) {
		for _, r := range rest {
			resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.item.ResourceType, ResourceName: r.item.ResourceName, ErrorCode: r.code})
		}
	})
}
