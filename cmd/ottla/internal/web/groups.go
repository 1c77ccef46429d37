package web

import (
	"context"

	"github.com/ottla/ottla/cmd/ottla/internal/overview"
)

type groupsReply struct {
	Groups  []overview.Group `json:"groups"`
	Warning string           `json:"warning"`
}

// listGroups returns what it can get, and puts any failure in the warning.
func listGroups(ctx context.Context, v *userClient) (groupsReply, error) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	listed, listErr := v.admin.ListGroups(ctx)
	var ids []string
	for _, g := range listed {
		ids = append(ids, g.ID)
	}
	groups, err := v.admin.DescribeGroups(ctx, ids...)
	return groupsReply{Groups: overview.Groups(groups), Warning: warning(listErr, err)}, nil
}
