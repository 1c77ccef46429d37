package api

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		h := &deleteACLsHandler{member: s.Member, access: &s.Settings.Static.Access, logger: s.Logger}
		return serves(1, 3, needsOnCluster(opAlter, refuseDeleteACLs), h.handle)
	})
}

type deleteACLsHandler struct {
	member cluster.Membership
	access *config.Access
	logger *slog.Logger
}

// maxACLFilters bounds a DeleteAcls request, each filter of which is held against every ACL.
const maxACLFilters = 10_000

func (h *deleteACLsHandler) handle(ctx context.Context, from *server.Client, req *kmsg.DeleteACLsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteACLsResponse)
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
	var valid []acl.Filter
	var results []*kmsg.DeleteACLsResponseResult // There is one for each of valid.
	for i, f := range req.Filters {
		filter := acl.Filter{
			Kind: f.ResourceType, Name: f.ResourceName, Pattern: f.ResourcePatternType,
			Principal: f.Principal, Host: f.Host, Operation: f.Operation, Permission: f.PermissionType,
		}
		invalid := filter.Check()
		if len(req.Filters) > maxACLFilters {
			invalid = fmt.Errorf("a request has at most %d filters", maxACLFilters)
		}
		if err := checkACLRequest(h.access, invalid); err != nil {
			resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = errorCode(err), errorMessage(err)
			continue
		}
		valid, results = append(valid, filter), append(results, &resp.Results[i])
	}
	if valid == nil {
		return resp
	}
	deleted, err := h.member.Editor().DeleteACLs(ctx, valid)
	err = h.member.Applied(err)
	for i, result := range results {
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
		if err != nil || deleted[i] == nil {
			continue
		}
		h.logger.Info("ACLs deleted", "count", len(deleted[i]), "by", from.Principal)
		slices.SortFunc(deleted[i], compareACLs)
		for _, b := range deleted[i] {
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: b.Kind, ResourceName: b.Name, ResourcePatternType: b.Pattern,
				Principal: b.Principal, Host: b.Host, Operation: b.Operation, PermissionType: b.Permission,
			})
		}
	}
	return resp
}

func refuseDeleteACLs(req *kmsg.DeleteACLsRequest, why *string) kmsg.Response {
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: why}}, len(req.Filters))}
}
