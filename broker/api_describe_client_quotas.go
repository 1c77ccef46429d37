package broker

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// describeClientQuotas tells kafka-configs, which asks whenever it describes a user, that there are none.
func describeClientQuotas(_ context.Context, _ *caller, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeClientQuotasResponse)
	for _, c := range req.Components {
		var err error
		if !slices.Contains([]string{"user", "client-id", "ip"}, c.EntityType) {
			err = fmt.Errorf("quotas are for a user, a client-id or an ip, not %.40q: %w", c.EntityType, protocol.ErrUnsupportedVersion)
		} else if (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil) {
			err = fmt.Errorf("an exact match takes a name, and no other does: %w", protocol.ErrInvalidRequest)
		}
		if err != nil {
			resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
			return resp
		}
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // null stands for an error
	return resp
}
