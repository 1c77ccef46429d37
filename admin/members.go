package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// describeWithoutOffsets is the exchange that finds groups' members alone.
func describeWithoutOffsets(ctx context.Context, x *exchange[string, Group]) error {
	groups, err := describeMembers(ctx, x)
	maps.Copy(x.done, groups)
	return err
}

// removeMembers names each member by its member id too, so that a retry spares a process that has since taken over its instance id.
func removeMembers(ctx context.Context, a *Admin, group string, ids []string) error {
	op := fmt.Sprintf("remove members of group %.300q", group)
	if len(ids) == 0 {
		return nil
	}
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	described, failed := call[string, Group]{route: toCoordinators(core.OfGroup), ask: describeWithoutOffsets}.run(ctx, a, []string{group})
	if err := failed[group]; err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	members := map[string]Member{}
	for _, m := range described[group].Members {
		members[m.ID] = m
		if m.InstanceID != "" {
			members[m.InstanceID] = m
		}
	}
	unknown := func(id string) error {
		if _, ok := members[id]; !ok {
			return messageError{protocol.ErrUnknownMemberID, "no member has this member id or instance id"}
		}
		return nil
	}
	return call[string, none]{
		route: rejecting(unknown, toCoordinatorOf[string](group)),
		ask: func(ctx context.Context, x *exchange[string, none]) error {
			req, keysOfMember := &kmsg.LeaveGroupRequest{Group: group}, map[string][]string{}
			for _, id := range x.keys {
				m := members[id]
				if keysOfMember[m.ID] == nil {
					req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: m.ID, InstanceID: wire.Nullable(m.InstanceID), Reason: new("removed by an administrator")})
				}
				keysOfMember[m.ID] = append(keysOfMember[m.ID], id)
			}
			const firstWithMembers = 3
			if err := x.require(ctx, kmsg.LeaveGroup, firstWithMembers, "removing members needs Kafka 2.4"); err != nil {
				return err
			}
			resp, err := send[*kmsg.LeaveGroupResponse](ctx, x, req)
			if err != nil {
				return err
			}
			for _, m := range resp.Members {
				for _, id := range keysOfMember[m.MemberID] {
					x.setResult(id, none{}, protocol.ErrorFor(m.ErrorCode))
				}
			}
			return protocol.ErrorFor(resp.ErrorCode)
		},
		applied: func(_ string, err error) bool {
			return errors.Is(err, protocol.ErrUnknownMemberID) || errors.Is(err, protocol.ErrFencedInstanceID)
		},
	}.change(ctx, a, op, ids)
}
