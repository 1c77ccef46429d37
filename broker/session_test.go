package broker

import (
	"log/slog"
	"testing"
)

// A coordinator loads as soon as the view names it, which is before the start has stored the
// node's membership. It may then finish a transaction, and so ask whether it is deposed.
func TestANodeThatHasNotJoinedYetCountsAsDeposed(t *testing.T) {
	n := &node{settings: &settings{}, logger: slog.New(slog.DiscardHandler)}
	n.startGroups()
	defer n.groups.coordinator.Close()
	if !n.groups.coordinator.Deposed() {
		t.Error("it would serve its groups")
	}
}
