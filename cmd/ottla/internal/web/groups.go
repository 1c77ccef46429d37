package web

import (
	"cmp"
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
	trouble := cmp.Or(warning(listErr, "the groups of %s are missing"), warning(err, "the lag of group %s is not fully known"))
	return groupsReply{Groups: overview.Groups(groups), Warning: trouble}, nil
}
