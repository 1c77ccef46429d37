package broker

import (
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func (n *node) apiVersions(req *kmsg.ApiVersionsRequest, table map[kmsg.Key]api, validName *regexp.Regexp) *kmsg.ApiVersionsResponse {
	resp := req.ResponseKind().(*kmsg.ApiVersionsResponse)
	if req.Version >= 3 && (!validName.MatchString(req.ClientSoftwareName) || !validName.MatchString(req.ClientSoftwareVersion)) {
		resp.ErrorCode = int16(protocol.ErrInvalidRequest)
		return resp
	}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		resp.ApiKeys = append(resp.ApiKeys, table[key].advertised())
	}
	announceFeature(resp, "group.version", 1)
	announceFeature(resp, "transaction.version", n.settings.transactions.Version)
	return resp
}

func (a api) advertised() kmsg.ApiVersionsResponseApiKey {
	entry := kmsg.ApiVersionsResponseApiKey{ApiKey: int16(a.key), MinVersion: a.oldest, MaxVersion: a.newest}
	if a.key == kmsg.Produce {
		entry.MinVersion = 0 // or librdkafka before 2.11.1 quietly turns compression off
	}
	return entry
}

// refuseVersion answers an ApiVersions request that is too new, in the one version that every client reads.
func (a api) refuseVersion() kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode, resp.ApiKeys = int16(protocol.ErrUnsupportedVersion), []kmsg.ApiVersionsResponseApiKey{a.advertised()}
	return resp
}

// announceFeature tells clients that the cluster has a feature at a level, in the way that Kafka does.
func announceFeature(resp *kmsg.ApiVersionsResponse, feature string, level int16) {
	resp.FinalizedFeaturesEpoch = 0
	resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: feature, MinVersion: 1, MaxVersion: level})
	resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: feature, MinVersionLevel: level, MaxVersionLevel: level})
}
