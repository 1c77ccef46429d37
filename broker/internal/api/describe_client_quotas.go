package api

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &describeQuotasHandler{view: s.View}
		return serves(0, 1, needsOnCluster(opDescribeConfigs, refuseDescribeClientQuotas), h.handle)
	})
}

type describeQuotasHandler struct{ view *controller.View }

func (h *describeQuotasHandler) handle(_ context.Context, _ *server.Client, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeClientQuotasResponse)
	if err := checkQuotaFilter(req.Components); err != nil {
		resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
		return resp
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // Null would stand for an error.
	quotas := h.view.Access().Quotas
	for _, entity := range slices.SortedFunc(maps.Keys(quotas), quota.Entity.Compare) {
		entry := describeQuotas(entity, quotas[entity])
		if matchesQuotaFilter(entity, req.Components) && (!req.Strict || len(entry.Entity) == len(req.Components)) {
			resp.Entries = append(resp.Entries, entry)
		}
	}
	return resp
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	var named quota.Entity
	for _, c := range components {
		part := named.Part(c.EntityType)
		switch {
		case c.EntityType == "" || part != nil && part.Set:
			return fmt.Errorf("the filter has the type %q, which is empty or repeated: %w", c.EntityType, protocol.ErrInvalidRequest)
		case part == nil:
			return fmt.Errorf("quotas are for a user, a client-id or an ip, not %.40q: %w", c.EntityType, protocol.ErrUnsupportedVersion)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return fmt.Errorf("there is no match type %d: %w", c.MatchType, protocol.ErrInvalidRequest)
		case (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return fmt.Errorf("an exact match takes a name, and no other does: %w", protocol.ErrInvalidRequest)
		}
		part.Set = true
	}
	if len(components) == 0 {
		return nil
	}
	return named.Check()
}

func matchesQuotaFilter(entity quota.Entity, components []kmsg.DescribeClientQuotasRequestComponent) bool {
	return !slices.ContainsFunc(components, func(c kmsg.DescribeClientQuotasRequestComponent) bool {
		name := entity.Part(c.EntityType)
		switch c.MatchType {
		case kmsg.QuotasMatchTypeExact:
			return name.Text == "" || name.Text != *c.Match
		case kmsg.QuotasMatchTypeDefault:
			return *name != quota.Name{Set: true}
		default:
			return !name.Set
		}
	})
}

func describeQuotas(entity quota.Entity, values map[string]float64) (entry kmsg.DescribeClientQuotasResponseEntry) {
	for _, entityType := range []string{quota.User, quota.ClientID, quota.IP} {
		if name := entity.Part(entityType); name.Set {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: nullIfEmpty(name.Text)})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: values[key]})
	}
	return entry
}

func refuseDescribeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, why *string) kmsg.Response {
	return &kmsg.DescribeClientQuotasResponse{ErrorCode: clusterDenied, ErrorMessage: why}
}
