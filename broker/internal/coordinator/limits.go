package coordinator

import (
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// exceedsMaxGroups reports whether a request would make a group that max.groups.per.partition has no room for.
func (m *machine) exceedsMaxGroups(request kmsg.Request) bool {
	if len(m.groups) < m.settings.maxGroups {
		return false
	}
	var id string
	switch req := request.(type) {
	case *kmsg.JoinGroupRequest:
		id = req.Group
	case *kmsg.ConsumerGroupHeartbeatRequest:
		id = req.Group
	case *kmsg.OffsetCommitRequest:
		id = req.Group
	case *kmsg.TxnOffsetCommitRequest:
		id = req.Group
	case *kmsg.ShareGroupHeartbeatRequest:
		id = req.GroupID
	case *kmsg.AlterShareGroupOffsetsRequest:
		id = req.GroupID
	default:
		return false
	}
	if m.groups[id] != nil {
		return false
	}
	if m.now.Sub(m.warnedFull) >= time.Minute {
		m.warnedFull = m.now
		m.note(slog.LevelWarn, "refusing new groups, as max.groups.per.partition is reached; delete unused groups or raise it", id)
	}
	return true
}
