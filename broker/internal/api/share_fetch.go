package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/metrics"
	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/broker/internal/share"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &shareFetchHandler{
			shares: s.Coordinators.Shares, partitions: s.Partitions, metrics: s.Metrics,
			maxBytes: s.Settings.Static.MaxFetchBytes, quota: newByteQuota(s, quota.ConsumerByteRate),
		}
		// Version 2 adds the record limit (KIP-1206) and the renewal of locks (KIP-1222).
		return serves(1, 2, guardShareFetch, h.handle).with(server.Traits{Parking: server.LongPolls, Readdress: readdress(s.View, readdressShareFetch)})
	})
}

type shareFetchHandler struct {
	shares     *share.Manager
	partitions *cluster.Partitions
	metrics    *metrics.Node
	maxBytes   int
	quota      byteQuota
}

func (h *shareFetchHandler) handle(ctx context.Context, from *server.Client, req *kmsg.ShareFetchRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ShareFetchResponse)
	allowance := h.quota.of(from)
	answer, err := h.fetch(ctx, from, req, min(h.maxBytes, allowance.Burst()))
	if errors.Is(err, protocol.ErrShareSessionLimitReached) { // Clients try again at once, so Kafka too has them wait.
		from.Mute(min(time.Duration(req.MaxWaitMillis)*time.Millisecond, time.Second))
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
		return resp
	}
	resp.AcquisitionLockTimeoutMillis = int32(answer.LockDuration.Milliseconds())
	hints, size := leaderHints{partitions: h.partitions}, 0
	for _, results := range byTopic(answer.Results) {
		topic := h.partitions.Resolve(cluster.TopicRef{ID: results[0].Topic, ByID: true}).Name
		partitions := each(results, func(r *share.Result) kmsg.ShareFetchResponseTopicPartition {
			size += len(r.Records)
			if len(r.Records) > 0 && topic != "" {
				h.metrics.BytesOut.Record(topic, float64(len(r.Records)))
			}
			h.partitions.LogStorageError(topic, r.Partition, r.Err)
			return shareFetchResult(r, &hints)
		})
		resp.Topics = append(resp.Topics, kmsg.ShareFetchResponseTopic{TopicID: results[0].Topic, Partitions: partitions})
	}
	for _, node := range hints.nodes {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareFetchResponseNodeEndpoint{NodeID: node.ID, Host: node.Host, Port: node.Port, Rack: nullIfEmpty(node.Rack)})
	}
	if allowance.Limited() { // The records are sent even so, since holding them back would use up a delivery.
		resp.ThrottleMillis = throttle(from, allowance.Charge(size, time.Now()))
	}
	return resp
}

func shareFetchResult(r *share.Result, hints *leaderHints) kmsg.ShareFetchResponseTopicPartition {
	p := kmsg.ShareFetchResponseTopicPartition{
		Partition: r.Partition, ErrorCode: errorCode(r.Err), ErrorMessage: errorMessage(r.Err),
		AcknowledgeErrorCode: errorCode(r.AcknowledgeErr), AcknowledgeErrorMessage: errorMessage(r.AcknowledgeErr),
		Records: r.Records, AcquiredRecords: r.Acquired,
	}
	if p.Records == nil {
		p.Records = []byte{} // Java's client cannot parse a null.
	}
	p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = hints.after(r.Key, cmp.Or(r.Err, r.AcknowledgeErr))
	return p
}

func (h *shareFetchHandler) fetch(ctx context.Context, from *server.Client, req *kmsg.ShareFetchRequest, maxBytes int) (share.Response, error) {
	const batchOptimized, recordLimit = 0, 1
	request, err := newShareRequest(from, req.GroupID, req.MemberID, req.ShareSessionEpoch, req.IsRenewAck)
	switch {
	case err != nil:
		return share.Response{}, err
	case req.IsRenewAck && req.MaxBytes|req.MinBytes|req.MaxRecords|req.MaxWaitMillis != 0:
		return share.Response{}, fmt.Errorf("a fetch that renews locks must have 0 for its bytes, records and wait: %w", protocol.ErrInvalidRequest)
	case req.ShareAcquireMode != batchOptimized && req.ShareAcquireMode != recordLimit:
		return share.Response{}, fmt.Errorf("the acquire mode %d is unknown: %w", req.ShareAcquireMode, protocol.ErrInvalidRequest)
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			acks := each(p.AcknowledgementBatches, func(b kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch) share.Acknowledgement {
				return share.Acknowledgement(b)
			})
			request.Partitions = append(request.Partitions, share.Listed{Key: share.Key{Topic: t.TopicID, Partition: p.Partition}, Acknowledgements: acks})
		}
	}
	for _, t := range req.ForgottenTopicsData {
		for _, index := range t.Partitions {
			request.Forgotten = append(request.Forgotten, share.Key{Topic: t.TopicID, Partition: index})
		}
	}
	limits := share.Limits{
		MaxRecords: int(req.MaxRecords), MaxBytes: min(int(req.MaxBytes), maxBytes),
		BatchSize: int(req.BatchSize), RecordLimit: req.ShareAcquireMode == recordLimit,
	}
	if req.MinBytes > 0 {
		limits.MaxWait = time.Duration(req.MaxWaitMillis) * time.Millisecond
	}
	return h.shares.Fetch(ctx, request, limits)
}

func guardShareFetch(c call, req *kmsg.ShareFetchRequest) kmsg.Response {
	return c.asShareMember(req.GroupID, req, &kmsg.ShareFetchResponse{ErrorCode: groupDenied})
}

func readdressShareFetch(resp *kmsg.ShareFetchResponse, to addresses) {
	resp.NodeEndpoints = keep(resp.NodeEndpoints, func(n *kmsg.ShareFetchResponseNodeEndpoint) bool { return to.locate(n.NodeID, &n.Host, &n.Port) })
}
