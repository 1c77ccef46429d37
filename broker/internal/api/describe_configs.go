package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		h := &describeConfigsHandler{describer: newConfigDescriber(s)}
		return serves(1, 4, guardDescribeConfigs, h.handle)
	})
}

type describeConfigsHandler struct {
	describer *configDescriber
}

func (h *describeConfigsHandler) handle(_ context.Context, _ *server.Client, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
	// A repeat costs 6 bytes to ask for and kilobytes to answer, so only the first few are answered.
	const maxRepeats = 16
	asks := map[resource]int{}
	for _, asked := range req.Resources {
		r := resource{asked.ResourceType, asked.ResourceName}
		configs, err := []describedConfig(nil), errRepeated
		asks[r]++
		if asks[r] <= maxRepeats {
			configs, err = h.describer.describe(r)
		}
		if len(asked.ConfigNames) > 0 {
			configs = slices.DeleteFunc(configs, func(c describedConfig) bool { return !slices.Contains(asked.ConfigNames, c.Name) })
		}
		for i := range configs {
			if !req.IncludeSynonyms {
				configs[i].ConfigSynonyms = nil
			}
			if !req.IncludeDocumentation {
				configs[i].Documentation = nil
			}
		}
		resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{
			ResourceType: r.kind, ResourceName: r.name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err), Configs: configs,
		})
	}
	return resp
}

func guardDescribeConfigs(c call, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	allowed, rest := splitRefused(req.Resources, func(r kmsg.DescribeConfigsRequestResource) int16 {
		return c.configCode(opDescribeConfigs, r.ResourceType, r.ResourceName)
	})
	own := *req
	own.Resources = allowed
	return amend(c, &own, func(resp *kmsg.DescribeConfigsResponse) {
		for _, r := range rest {
			resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{ResourceType: r.item.ResourceType, ResourceName: r.item.ResourceName, ErrorCode: r.code})
		}
	})
}
