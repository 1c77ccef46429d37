package broker

import (
	"context"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/shape"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// api is one kind of request, at the versions whose behaviour the broker implements.
type api struct {
	key            kmsg.Key
	oldest, newest int16
	// serve may block until its context ends with the connection. A nil response closes the connection.
	serve func(context.Context, *caller, kmsg.Request) kmsg.Response
}

func serves[R kmsg.Request](oldest, newest int16, handle func(context.Context, *caller, R) kmsg.Response) api {
	var none R // Key does not read its receiver
	return api{kmsg.Key(none.Key()), oldest, newest, func(ctx context.Context, from *caller, req kmsg.Request) kmsg.Response {
		return handle(ctx, from, req.(R))
	}}
}

func (n *node) apiTable() map[kmsg.Key]api {
	table := map[kmsg.Key]api{}
	validName := regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)
	for _, row := range append(append(n.groupAPIs(), n.transactionAPIs()...),
		serves(0, 4, func(_ context.Context, _ *caller, req *kmsg.ApiVersionsRequest) kmsg.Response {
			return n.apiVersions(req, table, validName)
		}),
		serves(3, 13, n.produce),
		serves(4, 17, n.fetch),
		serves(1, 7, n.listOffsets),
		serves(2, 4, n.offsetForLeaderEpoch),
		serves(0, 2, n.deleteRecords),
		serves(0, 5, n.initProducerID),
		serves(0, 13, n.metadata),
		serves(0, 2, n.describeCluster),
		serves(1, 3, n.describeLogDirs),
		serves(2, 7, n.createTopics),
		serves(1, 6, n.deleteTopics),
		serves(0, 3, n.createPartitions),
		serves(0, 2, n.electLeaders),
		serves(0, 1, n.alterReassignments),
		serves(0, 0, n.listReassignments),
		serves(1, 4, n.describeConfigs),
		serves(0, 1, n.incrementalAlterConfigs),
		serves(0, 2, n.alterConfigs),
		serves(0, 1, describeClientQuotas),
	) {
		table[row.key] = row
	}
	for _, row := range n.securityAPIs() {
		table[row.key] = row
	}
	n.guardAPIs(table)
	return table
}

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

// amplification is how many times its size a frame of tiny entries takes once kmsg has decoded it.
const amplification = 32

// sizeLimit applies within socket.request.max.bytes.
func (a api) sizeLimit() int {
	switch a.key {
	case kmsg.Produce:
		return math.MaxInt32 // shape.CheckProduce bounds its entries
	case kmsg.ApiVersions, kmsg.InitProducerID, kmsg.DescribeCluster, kmsg.Heartbeat, kmsg.ListGroups:
		return 256 << 10
	}
	return 8 << 20
}

func (a api) memoryCost(size int) int64 {
	switch a.key {
	case kmsg.Produce:
		return int64(size)
	case kmsg.SASLHandshake, kmsg.SASLAuthenticate:
		return 0 // small, and a stranger must not hold memory that clients wait for
	}
	return int64(size) * amplification
}

func (a api) decode(frame []byte) (wire.RequestHeader, kmsg.Request, error) {
	header, req, body, err := wire.ParseRequestHeader(frame)
	if req != nil && (header.Version < a.oldest || header.Version > a.newest) {
		return header, nil, fmt.Errorf("%w: this broker serves %s v%d to v%d, not v%d; use a newer client: %w",
			errRefused, a.key.Name(), a.oldest, a.newest, header.Version, protocol.ErrUnsupportedVersion)
	}
	if err != nil {
		return header, nil, err
	}
	if a.key == kmsg.Produce {
		err = shape.CheckProduce(body, header.Version)
	}
	if err == nil {
		err = req.ReadFrom(body)
	}
	if err != nil {
		return header, nil, fmt.Errorf("%w: %s v%d: %w", protocol.ErrMalformed, a.key.Name(), header.Version, err)
	}
	return header, req, nil
}

// errorCode returns 0 for nil.
func errorCode(err error) int16 { return int16(replica.Code(err)) }

// errorMessage is short enough for the wire, however much of the request err quotes.
func errorMessage(err error) *string {
	const limit = 2000
	if err == nil {
		return nil
	}
	message := err.Error()
	message = strings.ToValidUTF8(message[:min(len(message), limit)], "")
	return &message
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

var errRepeated = fmt.Errorf("the request names this more than once: %w", protocol.ErrInvalidRequest)
