package api

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &alterQuotasHandler{member: s.Member, logger: s.Logger}
		return serves(0, 1, needsOnCluster(opAlterConfigs, refuseAlterClientQuotas), h.handle)
	})
}

type alterQuotasHandler struct {
	member cluster.Membership
	logger *slog.Logger
}

func (h *alterQuotasHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterClientQuotasResponse)
	changes := map[quota.Entity]controller.QuotaChange{}
	answerOf := map[quota.Entity]int{}
	for _, asked := range req.Entries {
		entity, err := quotaEntityOf(asked)
		if err != nil {
			resp.Entries = append(resp.Entries, quotaAnswer(asked, errorCode(err), errorMessage(err)))
			continue
		}
		// An entity has one answer, so one that is named twice changes nothing.
		if first, repeated := answerOf[entity]; repeated {
			err := fmt.Errorf("the request names this entity more than once: %w", protocol.ErrInvalidRequest)
			resp.Entries[first] = quotaAnswer(asked, errorCode(err), errorMessage(err))
			delete(changes, entity)
			continue
		}
		change, err := quotaChangeOf(entity, asked.Ops)
		if err == nil {
			changes[entity] = change
		}
		answerOf[entity] = len(resp.Entries)
		resp.Entries = append(resp.Entries, quotaAnswer(asked, errorCode(err), errorMessage(err)))
	}
	if req.ValidateOnly || len(changes) == 0 {
		return resp
	}
	err := h.member.Applied(h.member.Editor().AlterQuotas(ctx, changes))
	if err == nil {
		h.logger.Info("client quotas changed", "entities", len(changes))
	}
	for entity := range changes {
		answer := &resp.Entries[answerOf[entity]]
		answer.ErrorCode, answer.ErrorMessage = errorCode(err), errorMessage(err)
	}
	return resp
}

func quotaEntityOf(asked kmsg.AlterClientQuotasRequestEntry) (entity quota.Entity, _ error) {
	for _, part := range asked.Entity {
		if err := entity.Add(part.Type, part.Name); err != nil {
			return entity, err
		}
	}
	return entity, entity.Check()
}

func quotaChangeOf(entity quota.Entity, ops []kmsg.AlterClientQuotasRequestEntryOp) (controller.QuotaChange, error) {
	change, seen := controller.QuotaChange{Set: map[string]float64{}}, map[string]bool{}
	for _, op := range ops {
		if seen[op.Key] {
			return change, fmt.Errorf("the request changes %.100q more than once: %w", op.Key, protocol.ErrInvalidRequest)
		}
		seen[op.Key] = true
		if op.Remove {
			change.Remove = append(change.Remove, op.Key)
			continue
		}
		if err := entity.CheckValue(op.Key, op.Value); err != nil {
			return change, err
		}
		change.Set[op.Key] = op.Value
	}
	return change, nil
}

func quotaAnswer(asked kmsg.AlterClientQuotasRequestEntry, code int16, why *string) kmsg.AlterClientQuotasResponseEntry {
	entity := each(asked.Entity, func(part kmsg.AlterClientQuotasRequestEntryEntity) kmsg.AlterClientQuotasResponseEntryEntity {
		return kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name}
	})
	return kmsg.AlterClientQuotasResponseEntry{Entity: entity, ErrorCode: code, ErrorMessage: why}
}

func refuseAlterClientQuotas(req *kmsg.AlterClientQuotasRequest, why *string) kmsg.Response {
	return &kmsg.AlterClientQuotasResponse{Entries: each(req.Entries, func(asked kmsg.AlterClientQuotasRequestEntry) kmsg.AlterClientQuotasResponseEntry {
		return quotaAnswer(asked, clusterDenied, why)
	})}
}
