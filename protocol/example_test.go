package protocol_test

import (
	"errors"
	"fmt"

	"github.com/ottla/ottla/protocol"
)

func ExampleError() {
	err := fmt.Errorf("orders-3: %w", protocol.ErrNotLeaderOrFollower) // as a call might return it

	fmt.Println(errors.Is(err, protocol.ErrMessageTooLarge))
	if code, ok := errors.AsType[protocol.Error](err); ok {
		fmt.Println(code.Name(), code.Retriable())
	}
	// Output:
	// false
	// NOT_LEADER_OR_FOLLOWER true
}
