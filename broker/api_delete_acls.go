package broker

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
)

// maxACLFilters bounds a DeleteAcls request, each filter of which is held against every ACL.
const maxACLFilters = 10_000

func (n *node) deleteACLs(ctx context.Context, from *caller, req *kmsg.DeleteACLsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteACLsResponse)
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
	var valid []acl.Filter
	var results []*kmsg.DeleteACLsResponseResult // of valid
	for i, f := range req.Filters {
		filter := acl.Filter{
			Kind: f.ResourceType, Name: f.ResourceName, Pattern: f.ResourcePatternType,
			Principal: f.Principal, Host: f.Host, Operation: f.Operation, Permission: f.PermissionType,
		}
		invalid := filter.Check()
		if len(req.Filters) > maxACLFilters {
			invalid = fmt.Errorf("a request has at most %d filters", maxACLFilters)
		}
		if err := n.checkACLRequest(invalid); err != nil {
			resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = errorCode(err), errorMessage(err)
			continue
		}
		valid, results = append(valid, filter), append(results, &resp.Results[i])
	}
	if valid == nil {
		return resp
	}
	deleted, err := n.editor().DeleteACLs(ctx, valid)
	err = n.decided(err)
	for i, result := range results {
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
		if err != nil || deleted[i] == nil {
			continue
		}
		n.logger.Info("ACLs deleted", "count", len(deleted[i]), "by", from.Principal)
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
