package api

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(*Services) row {
		return serves(0, 1, needsOnCluster(opDescribeConfigs, refuseDescribeClientQuotas), handleDescribeClientQuotas)
	})
}

// handleDescribeClientQuotas tells kafka-configs, which asks whenever it describes a user, that there are none.
func handleDescribeClientQuotas(_ context.Context, _ *server.Client, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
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
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // Null would stand for an error.
	return resp
}

func refuseDescribeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, why *string) kmsg.Response {
	return &kmsg.DescribeClientQuotasResponse{ErrorCode: clusterDenied, ErrorMessage: why}
}
