package web

import (
	"context"

	"github.com/ottla/ottla/admin"
)

type groupsReply struct {
	Groups  []groupInfo `json:"groups"`
	Warning string      `json:"warning"`
}

type groupInfo struct {
	Name     string       `json:"name"`
	State    string       `json:"state"`
	Protocol string       `json:"protocol"`
	Lag      int64        `json:"lag"`
	Members  []memberInfo `json:"members"`
	Offsets  []offsetInfo `json:"offsets"`
}

type memberInfo struct {
	ID         string `json:"id"`
	ClientID   string `json:"clientId"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
}

type offsetInfo struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Member    string `json:"member"`
}

// listGroups returns what it can get, and puts any failure in the warning.
func listGroups(ctx context.Context, v *visitor) (groupsReply, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	listed, listErr := v.admin.ListGroups(ctx)
	var ids []string
	for _, g := range listed {
		ids = append(ids, g.ID)
	}
	groups, err := v.admin.DescribeGroups(ctx, ids...)
	reply := groupsReply{Groups: []groupInfo{}, Warning: warning(listErr, err)}
	for _, g := range groups {
		reply.Groups = append(reply.Groups, newGroupInfo(g))
	}
	return reply, nil
}

func newGroupInfo(g admin.Group) groupInfo {
	info := groupInfo{Name: g.ID, State: g.State, Protocol: g.Type, Lag: g.Lag(), Members: []memberInfo{}, Offsets: []offsetInfo{}}
	for _, m := range g.Members {
		info.Members = append(info.Members, memberInfo{ID: m.ID, ClientID: m.ClientID, Host: m.Host, Partitions: len(m.Partitions)})
	}
	for _, o := range g.Offsets {
		info.Offsets = append(info.Offsets, offsetInfo{
			Topic: o.Topic, Partition: o.Partition, Committed: o.Committed, End: o.End, Lag: o.Lag, Member: o.Member,
		})
	}
	return info
}
