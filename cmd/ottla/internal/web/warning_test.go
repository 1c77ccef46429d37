package web

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/protocol"
)

func TestTheBannerGetsTheCauseWithoutTheCallsAroundIt(t *testing.T) {
	t.Parallel()
	retried := func(cause error) error {
		return fmt.Errorf("list offsets: %w", core.WithCause(context.DeadlineExceeded, cause))
	}
	refused := fmt.Errorf("connect to kafka:9092: %w", os.NewSyscallError("connect", errors.New("connection refused")))
	hidden := protocol.ErrTopicAuthorizationFailed
	for want, err := range map[string]error{
		"the cluster cannot be read: connection refused":          retried(refused),
		"the cluster cannot be read: no answer came in time":      retried(nil),
		"the cluster cannot be read: the certificate has expired": retried(errors.New("the certificate has expired")),
		"": &admin.Error{Failed: map[string]error{"secret-0": hidden}},
		"t-1 and 1 more: the partition has no leader at present": &admin.Error{Failed: map[string]error{
			"secret-0": hidden, "t-1": retried(protocol.ErrLeaderNotAvailable), "t-2": retried(refused),
		}},
	} {
		if got := warning(err, "%s"); got != want {
			t.Errorf("%v: got %q, want %q", err, got, want)
		}
	}
}
