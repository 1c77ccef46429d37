package api

import (
	"fmt"
	"strings"

	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

// errorCode returns 0 for nil.
func errorCode(err error) int16 { return int16(replica.Code(err)) }

// errorMessage is short enough for the wire, however much of the request err quotes.
func errorMessage(err error) *string {
	const limit = 2000
	if err == nil {
		return nil
	}
	message := err.Error()
	message = strings.ToValidUTF8(message[:min(len(message), limit)], "")
	return &message
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

var errRepeated = fmt.Errorf("the request names this more than once: %w", protocol.ErrInvalidRequest)

// errInternal refuses changes that would lose committed offsets, or move groups away from theirs.
func errInternal(topic string) error {
	return fmt.Errorf("only the broker creates, grows or deletes %s: %w", topic, protocol.ErrInvalidRequest)
}

func errNoTopic(name string) error {
	return fmt.Errorf("there is no topic %.300q: %w", name, protocol.ErrUnknownTopicOrPartition)
}

// outcomeAt returns what became of one entry of a request that may have failed as a whole.
func outcomeAt(refusals []error, i int, failure error) error {
	if failure != nil {
		return failure
	}
	return refusals[i]
}
