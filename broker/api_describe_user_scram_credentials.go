package broker

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func (n *node) describeUsers(_ context.Context, _ *caller, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeUserSCRAMCredentialsResponse)
	access, asks := n.view.Access(), map[string]int{}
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
		for i, mechanism := range scramMechanisms() {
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
