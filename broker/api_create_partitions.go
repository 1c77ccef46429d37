package broker

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (n *node) createPartitions(ctx context.Context, _ *caller, req *kmsg.CreatePartitionsRequest) kmsg.Response {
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
		case isInternal(asked.Topic):
			err = errInternal(asked.Topic)
		default:
			err = n.decided(n.editor().GrowTopic(ctx, asked.Topic, asked.Count, assignment, req.ValidateOnly))
		}
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}

func guardCreatePartitions(c call, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	allowed, rest := screen(req.Topics, named(c, opAlter, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.CreatePartitionsResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: r.item.Topic, ErrorCode: r.code, ErrorMessage: c.lacking(opAlter, "this topic")})
		}
	})
}
