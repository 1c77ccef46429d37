package controller

import (
	"context"
	"fmt"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/protocol"
)

const (
	groupsDir = "groups"
	// maxGroupsWithSettings bounds what every node keeps in memory.
	maxGroupsWithSettings = 100_000
)

// groupRecord is the settings of one group. They exist apart from the group, which the coordinator keeps.
type groupRecord struct {
	Name     string            `json:"name"`
	Settings map[string]string `json:"settings"`
}

func groupKey(name string) string { return digestKey(groupsDir, []byte(name)) }

// GroupSettings returns nil for a group that has none. The caller must not modify them.
func (v *View) GroupSettings(name string) map[string]string {
	groups := v.nodeState().groups
	if len(groups) == 0 {
		return nil
	}
	return groups[groupKey(name)].value.Settings
}

// GroupsWithSettings returns their names, in no order.
func (v *View) GroupsWithSettings() (names []string) {
	for _, group := range v.nodeState().groups {
		names = append(names, group.value.Name)
	}
	return names
}

// AlterGroupSettings edits the settings of a group, which need not exist.
func (e *Editor) AlterGroupSettings(ctx context.Context, name string, edit Edit, dryRun bool) error {
	return e.decide(ctx, func() ([]store.Op, error) {
		groups, key := e.view.nodeState().groups, groupKey(name)
		old := groups[key]
		settings, err := edit.appliedTo(old.value.Settings)
		switch {
		case err != nil || dryRun || len(settings) == 0 && old.version == store.Absent:
			return nil, err
		case len(settings) == 0:
			return []store.Op{{Key: key, Version: old.version, Delete: true}}, nil
		case old.version == store.Absent && len(groups) >= maxGroupsWithSettings:
			return nil, fmt.Errorf("at most %d groups have settings of their own; delete some: %w", maxGroupsWithSettings, protocol.ErrPolicyViolation)
		}
		return []store.Op{put(key, old.version, groupRecord{name, settings})}, nil
	})
}
