package controller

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
