package api

import (
	"cmp"
	"context"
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
		h := &createACLsHandler{member: s.Member, access: &s.Settings.Static.Access, logger: s.Logger}
		return serves(1, 3, needsOnCluster(opAlter, refuseCreateACLs), h.handle)
	})
}

type createACLsHandler struct {
	member cluster.Membership
	access *config.Access
	logger *slog.Logger
}

func (h *createACLsHandler) handle(ctx context.Context, from *server.Client, req *kmsg.CreateACLsRequest) kmsg.Response {
	var valid []acl.Binding
	refusals := make([]error, len(req.Creations))
	for i, c := range req.Creations {
		b := acl.Binding{
			Kind: c.ResourceType, Name: c.ResourceName, Pattern: c.ResourcePatternType,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}
		refusals[i] = checkACLRequest(h.access, b.Check())
		if refusals[i] == nil {
			valid = append(valid, b)
		}
	}
	var failure error
	if valid != nil {
		failure = h.member.Applied(h.member.Editor().CreateACLs(ctx, valid))
		if failure == nil {
			h.logger.Info("ACLs created", "count", len(valid), "by", from.Principal)
		}
	}
	resp := req.ResponseKind().(*kmsg.CreateACLsResponse)
	for _, refusal := range refusals {
		err := cmp.Or(refusal, failure)
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}

func refuseCreateACLs(req *kmsg.CreateACLsRequest, why *string) kmsg.Response {
	return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: why}}, len(req.Creations))}
}
