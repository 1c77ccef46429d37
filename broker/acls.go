package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
	"github.com/ottla/ottla/protocol"
)

// maxACLFilters bounds a DeleteAcls request, each filter of which is held against every ACL.
const maxACLFilters = 10_000

func (n *node) securityAPIs() []api {
	return []api{
		serves(0, 1, n.saslHandshake),
		serves(0, 2, n.saslAuthenticate),
		serves(1, 3, n.describeACLs),
		serves(1, 3, n.createACLs),
		serves(1, 3, n.deleteACLs),
		serves(0, 0, n.describeUsers),
		serves(0, 0, n.alterUsers),
	}
}

// checkACLRequest takes the result of checking a binding or a filter.
func (n *node) checkACLRequest(invalid error) error {
	switch {
	case n.settings.access.authorizer == "":
		return fmt.Errorf("this broker enforces no ACLs; set authorizer.class.name to org.apache.kafka.metadata.authorizer.StandardAuthorizer: %w", protocol.ErrSecurityDisabled)
	case invalid != nil:
		return fmt.Errorf("%w: %w", invalid, protocol.ErrInvalidRequest)
	}
	return nil
}

func compareACLs(a, b acl.Binding) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern),
		cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

func (n *node) describeACLs(_ context.Context, _ *caller, req *kmsg.DescribeACLsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeACLsResponse)
	filter := acl.Filter{
		Kind: req.ResourceType, Name: req.ResourceName, Pattern: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, Permission: req.PermissionType,
	}
	if err := n.checkACLRequest(filter.Check()); err != nil {
		resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
		return resp
	}
	found := slices.DeleteFunc(slices.Collect(n.view.Access().ACLs()), func(b acl.Binding) bool { return !filter.Matches(b) })
	slices.SortFunc(found, compareACLs)
	for i, b := range found {
		if i == 0 || b.Kind != found[i-1].Kind || b.Name != found[i-1].Name || b.Pattern != found[i-1].Pattern {
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{ResourceType: b.Kind, ResourceName: b.Name, ResourcePatternType: b.Pattern})
		}
		last := &resp.Resources[len(resp.Resources)-1]
		last.ACLs = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{Principal: b.Principal, Host: b.Host, Operation: b.Operation, PermissionType: b.Permission})
	}
	return resp
}

func (n *node) createACLs(ctx context.Context, from *caller, req *kmsg.CreateACLsRequest) kmsg.Response {
	var valid []acl.Binding
	refusals := make([]error, len(req.Creations))
	for i, c := range req.Creations {
		b := acl.Binding{
			Kind: c.ResourceType, Name: c.ResourceName, Pattern: c.ResourcePatternType,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}
		if refusals[i] = n.checkACLRequest(b.Check()); refusals[i] == nil {
			valid = append(valid, b)
		}
	}
	var failure error
	if valid != nil {
		if failure = n.decided(n.editor().CreateACLs(ctx, valid)); failure == nil {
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
		if result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err); err != nil || deleted[i] == nil {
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
