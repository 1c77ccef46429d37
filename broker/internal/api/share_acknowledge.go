package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/broker/internal/share"
)

func init() {
	register(func(s *Services) row {
		h := &shareAcknowledgeHandler{shares: s.Coordinators.Shares, partitions: s.Partitions}
		// Version 2 adds the renewal of locks (KIP-1222).
		return serves(1, 2, guardShareAcknowledge, h.handle).with(server.Traits{
			Parking: server.SaysWhenItParks, Readdress: readdress(s.View, readdressShareAcknowledge),
		})
	})
}

type shareAcknowledgeHandler struct {
	shares     *share.Manager
	partitions *cluster.Partitions
}

func (h *shareAcknowledgeHandler) handle(ctx context.Context, from *server.Client, req *kmsg.ShareAcknowledgeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ShareAcknowledgeResponse)
	answer, err := h.acknowledge(ctx, from, req)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
		return resp
	}
	resp.AcquisitionLockTimeoutMillis = int32(answer.LockDuration.Milliseconds())
	hints := leaderHints{partitions: h.partitions}
	for _, results := range byTopic(answer.Results) {
		partitions := each(results, func(r *share.Result) kmsg.ShareAcknowledgeResponseTopicPartition {
			p := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: r.Partition, ErrorCode: errorCode(r.AcknowledgeErr), ErrorMessage: errorMessage(r.AcknowledgeErr)}
			p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = hints.after(r.Key, r.AcknowledgeErr)
			return p
		})
		resp.Topics = append(resp.Topics, kmsg.ShareAcknowledgeResponseTopic{TopicID: results[0].Topic, Partitions: partitions})
	}
	for _, node := range hints.nodes {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareAcknowledgeResponseNodeEndpoint{NodeID: node.ID, Host: node.Host, Port: node.Port, Rack: nullIfEmpty(node.Rack)})
	}
	return resp
}

func (h *shareAcknowledgeHandler) acknowledge(ctx context.Context, from *server.Client, req *kmsg.ShareAcknowledgeRequest) (share.Response, error) {
	request, err := newShareRequest(from, req.GroupID, req.MemberID, req.ShareSessionEpoch, req.IsRenewAck)
	if err != nil {
		return share.Response{}, err
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			acks := each(p.AcknowledgementBatches, func(b kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch) share.Acknowledgement {
				return share.Acknowledgement(b)
			})
			request.Partitions = append(request.Partitions, share.Listed{Key: share.Key{Topic: t.TopicID, Partition: p.Partition}, Acknowledgements: acks})
		}
	}
	return h.shares.Acknowledge(ctx, request)
}

func guardShareAcknowledge(c call, req *kmsg.ShareAcknowledgeRequest) kmsg.Response {
	return c.asShareMember(req.GroupID, req, &kmsg.ShareAcknowledgeResponse{ErrorCode: groupDenied})
}

func readdressShareAcknowledge(resp *kmsg.ShareAcknowledgeResponse, to addresses) {
	resp.NodeEndpoints = keep(resp.NodeEndpoints, func(n *kmsg.ShareAcknowledgeResponseNodeEndpoint) bool { return to.locate(n.NodeID, &n.Host, &n.Port) })
}
