package broker

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
)

func (n *node) createACLs(ctx context.Context, from *caller, req *kmsg.CreateACLsRequest) kmsg.Response {
	var valid []acl.Binding
	refusals := make([]error, len(req.Creations))
	for i, c := range req.Creations {
		b := acl.Binding{
			Kind: c.ResourceType, Name: c.ResourceName, Pattern: c.ResourcePatternType,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}
		refusals[i] = n.checkACLRequest(b.Check())
		if refusals[i] == nil {
			valid = append(valid, b)
		}
	}
	var failure error
	if valid != nil {
		failure = n.decided(n.editor().CreateACLs(ctx, valid))
		if failure == nil {
			n.logger.Info("ACLs created", "count", len(valid), "by", from.Principal)
		}
	}
	resp := req.ResponseKind().(*kmsg.CreateACLsResponse)
	for _, refusal := range refusals {
		err := cmp.Or(refusal, failure)
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}
