package group

import (
	"fmt"
	"time"
)

// State is where a member stands with its group.
type State int

const (
	// Idle is a member that subscribes to nothing, and so is not in the group.
	Idle State = iota
	// Joining is a member that has yet to get an assignment: at the start, or
	// after it has lost its partitions.
	Joining
	// Stable is a member that has its assignment, which may be empty.
	Stable
	// Rebalancing is a member that is giving up partitions or waiting for a new
	// assignment.
	Rebalancing
	// Stopped is a member that is closed or has failed for good.
	Stopped
)

func (s State) String() string {
	names := [...]string{"idle", "joining", "stable", "rebalancing", "stopped"}
	if s < 0 || int(s) >= len(names) {
		return fmt.Sprintf("State(%d)", int(s))
	}
	return names[s]
}

// Status describes a member at one moment.
type Status struct {
	State State
	Since time.Time // when it entered State

	MemberID   string // empty while outside the group
	Generation int32  // the member epoch under the Consumer protocol; -1 while outside the group
	Leader     bool   // whether it runs the assignor; Classic only
	Assignor   string // the one that the group chose; Classic only
	Partitions int    // how many the group has assigned to it, whether taken yet or not

	// Unreadable counts the other members that this one, as the leader, has left
	// idle because their subscriptions are malformed. Its log names them.
	Unreadable int

	// LastErr is the trouble that the member is trying to get past, or what
	// stopped it. It is nil once the coordinator answers well again.
	LastErr error
}
