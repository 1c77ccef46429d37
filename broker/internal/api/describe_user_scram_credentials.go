package api

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &describeUsersHandler{view: s.View}
		return serves(0, 0, needsOnCluster(opDescribe, refuseDescribeUsers), h.handle)
	})
}

type describeUsersHandler struct {
	view *controller.View
}

func (h *describeUsersHandler) handle(_ context.Context, _ *server.Client, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeUserSCRAMCredentialsResponse)
	access, asks := h.view.Access(), map[string]int{}
	for _, asked := range req.Users {
		asks[asked.Name]++
	}
	if len(req.Users) == 0 {
		for user := range access.Users() {
			if len(user.Credentials) > 0 {
				asks[user.Name] = 1
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(asks)) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		credentials := access.User(name).Credentials
		var err error
		if asks[name] > 1 {
			credentials, err = nil, errUserRepeated
		} else if len(credentials) == 0 {
			err = fmt.Errorf("there is no SCRAM user %.200q: %w", name, protocol.ErrResourceNotFound)
		}
		for i, mechanism := range auth.SCRAMMechanisms() {
			if credential, ok := credentials[mechanism]; ok {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(i + 1), Iterations: credential.Iterations})
			}
		}
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
		resp.Results = append(resp.Results, result)
	}
	return resp
}

var errUserRepeated = fmt.Errorf("a request can name a user only once: %w", protocol.ErrDuplicateResource)

func refuseDescribeUsers(req *kmsg.DescribeUserSCRAMCredentialsRequest, why *string) kmsg.Response {
	resp := &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
	for _, user := range req.Users {
		resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: clusterDenied})
	}
	return resp
}
