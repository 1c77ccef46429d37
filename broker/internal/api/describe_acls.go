package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &describeACLsHandler{view: s.View, access: &s.Settings.Static.Access}
		return serves(1, 3, needsOnCluster(opDescribe, refuseDescribeACLs), h.handle)
	})
}

type describeACLsHandler struct {
	view   *controller.View
	access *config.Access
}

func (h *describeACLsHandler) handle(_ context.Context, _ *server.Client, req *kmsg.DescribeACLsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeACLsResponse)
	filter := acl.Filter{
		Kind: req.ResourceType, Name: req.ResourceName, Pattern: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, Permission: req.PermissionType,
	}
	if err := checkACLRequest(h.access, filter.Check()); err != nil {
		resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
		return resp
	}
	found := slices.DeleteFunc(slices.Collect(h.view.Access().ACLs()), func(b acl.Binding) bool { return !filter.Matches(b) })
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

// checkACLRequest takes the result of checking a binding or a filter.
func checkACLRequest(access *config.Access, invalid error) error {
	switch {
	case !access.HasAuthorizer():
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

func refuseDescribeACLs(_ *kmsg.DescribeACLsRequest, why *string) kmsg.Response {
	return &kmsg.DescribeACLsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
}
