package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		h := &alterConfigsHandler{editor: newConfigEditor(s)}
		return serves(0, 2, guardAlterConfigs, h.handle)
	})
}

type alterConfigsHandler struct {
	editor *configEditor
}

// handle serves the older request, which gives all of a resource's dynamic settings at once.
func (h *alterConfigsHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.AlterConfigsRequest) kmsg.Response {
	var asked []alteration
	for _, r := range req.Resources {
		a := alteration{resource: resource{r.ResourceType, r.ResourceName}, replace: true, dryRun: req.ValidateOnly}
		for _, c := range r.Configs {
			a.changes = append(a.changes, configChange{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value})
		}
		asked = append(asked, a)
	}
	resp := req.ResponseKind().(*kmsg.AlterConfigsResponse)
	for i, err := range h.editor.alterAll(ctx, asked) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: asked[i].kind, ResourceName: asked[i].name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
		})
	}
	return resp
}

func guardAlterConfigs(c call, req *kmsg.AlterConfigsRequest) kmsg.Response {
	allowed, rest := splitRefused(req.Resources, func(r kmsg.AlterConfigsRequestResource) int16 {
		return c.configCode(opAlterConfigs, r.ResourceType, r.ResourceName)
	})
	own := *req
	own.Resources = allowed
	return amend(c, &own, func(resp *kmsg.AlterConfigsResponse) {
		for _, r := range rest {
			resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{ResourceType: r.item.ResourceType, ResourceName: r.item.ResourceName, ErrorCode: r.code})
		}
	})
}
