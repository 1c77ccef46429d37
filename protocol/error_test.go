package protocol_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/ottla/ottla/protocol"
)

func TestErrorCodes(t *testing.T) {
	if protocol.ErrorFor(0) != nil || !errors.Is(protocol.ErrorFor(6), protocol.ErrNotLeaderOrFollower) {
		t.Errorf("0 is %v and 6 is %v", protocol.ErrorFor(0), protocol.ErrorFor(6))
	}
	if future := protocol.Error(9999); future.Retriable() || !strings.Contains(future.Error(), "9999") {
		t.Errorf("an unknown code is %q, retriable: %v", future, future.Retriable())
	}
}
