package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/protocol"
)

// ReadShareGroupState and WriteShareGroupState go from a partition's leader to a share group's coordinator.

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 0, needsOnCluster(opClusterAction, refuseShareState[*kmsg.ReadShareGroupStateRequest])).betweenNodes()
	})
	register(func(s *Services) row {
		return servesGroups(s, 0, 0, needsOnCluster(opClusterAction, refuseShareState[*kmsg.WriteShareGroupStateRequest])).betweenNodes()
	})
}

func refuseShareState[R kmsg.Request](req R, _ *string) kmsg.Response {
	return coordinator.Refuse(req, protocol.ErrClusterAuthorizationFailed)
}
