package api

import (
	"context"
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

// softwareName is what Kafka allows as a client's software name and version.
var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func init() {
	register(func(s *Services) row {
		h := &apiVersionsHandler{rows: &s.rows, clusterID: s.ClusterID, nodeID: s.NodeID, transactionVersion: s.Settings.Static.Transactions.Version}
		return serves(0, 5, allowAnyone, h.handle).with(server.Traits{
			MaxBytes: smallRequestBytes, Login: server.BeforeLogin, UnsupportedVersion: h.refuseVersion,
		})
	})
}

type apiVersionsHandler struct {
	rows               *[]row
	clusterID          string
	nodeID             int32
	transactionVersion int16
}

func (h *apiVersionsHandler) handle(_ context.Context, _ *server.Client, req *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ApiVersionsResponse)
	resp.ErrorCode = int16(h.check(req))
	if resp.ErrorCode != 0 {
		return resp
	}
	for _, r := range *h.rows {
		if !r.unadvertised {
			resp.ApiKeys = append(resp.ApiKeys, advertise(r))
		}
	}
	announceFeature(resp, "group.version", 1)
	announceFeature(resp, "share.version", 1)
	announceFeature(resp, "transaction.version", h.transactionVersion)
	return resp
}

func (h *apiVersionsHandler) check(req *kmsg.ApiVersionsRequest) protocol.Error {
	const firstWithSoftware, firstWithIDs = 3, 5
	switch {
	case req.Version >= firstWithSoftware && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)):
		return protocol.ErrInvalidRequest
	case req.Version < firstWithIDs:
	case (req.ClusterID == nil) != (req.NodeID == controller.NoNode):
		return protocol.ErrInvalidRequest
	case req.ClusterID != nil && (*req.ClusterID != h.clusterID || req.NodeID != h.nodeID):
		return protocol.ErrRebootstrapRequired // The client meant to reach another node (KIP-1242).
	}
	return 0
}

func advertise(r row) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: int16(r.Key), MinVersion: r.advertisedOldest, MaxVersion: r.Newest}
}

// refuseVersion answers a request that is too new, in the one version that every client reads.
func (h *apiVersionsHandler) refuseVersion() kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = int16(protocol.ErrUnsupportedVersion)
	resp.ApiKeys = keep(each(*h.rows, advertise), func(entry *kmsg.ApiVersionsResponseApiKey) bool { return entry.ApiKey == resp.Key() })
	return resp
}

// announceFeature tells clients that the cluster has a feature at a level, in the way that Kafka does.
func announceFeature(resp *kmsg.ApiVersionsResponse, feature string, level int16) {
	resp.FinalizedFeaturesEpoch = 0
	resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: feature, MinVersion: 1, MaxVersion: level})
	resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: feature, MinVersionLevel: level, MaxVersionLevel: level})
}
