package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		h := &createPartitionsHandler{member: s.Member}
		return serves(0, 3, guardCreatePartitions, h.handle)
	})
}

type createPartitionsHandler struct {
	member cluster.Membership
}

func (h *createPartitionsHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreatePartitionsResponse)
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	again := repeated(req.Topics, name)
	for _, asked := range distinct(req.Topics, name) {
		var assignment [][]int32
		for _, a := range asked.Assignment {
			assignment = append(assignment, a.Replicas)
		}
		var err error
		switch {
		case again[asked.Topic]:
			err = errRepeated
		case cluster.IsInternal(asked.Topic):
			err = errInternal(asked.Topic)
		default:
			err = h.member.Applied(h.member.Editor().GrowTopic(ctx, asked.Topic, asked.Count, assignment, req.ValidateOnly))
		}
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}

func guardCreatePartitions(c call, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	allowed, rest := splitRefused(req.Topics, named(c, opAlter, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.CreatePartitionsResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: r.item.Topic, ErrorCode: r.code, ErrorMessage: c.lacking(opAlter, "this topic")})
		}
	})
}
