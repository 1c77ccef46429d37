package web

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// explained turns the SDK's error about one topic or group into a sentence for a
// form, without the calls that it passed through. It returns nil for nil.
func explained(name string, err error) error {
	if _, own := errors.AsType[httpError](err); own || err == nil {
		return err
	}
	sentence := explain(name, err)
	if errors.Is(err, producer.ErrMaybeWritten) {
		sentence = "the record may have been stored, so look before you send it again; " + sentence
	}
	return httpError{statusOf(err), explanation{sentence, err}}
}

// explanation says a sentence in place of its cause.
type explanation struct {
	sentence string
	cause    error
}

func (e explanation) Error() string { return e.sentence }

func (e explanation) Unwrap() error { return e.cause }

func explain(name string, err error) string {
	code, hasCode := errors.AsType[protocol.Error](err)
	switch {
	case code == protocol.ErrTopicAlreadyExists:
		return fmt.Sprintf("there is already a topic named %.300q", name)
	case code == protocol.ErrUnknownTopicOrPartition:
		return fmt.Sprintf("there is no topic named %.300q; it may have been deleted", name)
	case code == protocol.ErrTopicAuthorizationFailed, code == protocol.ErrGroupAuthorizationFailed:
		return fmt.Sprintf("you lack the permission for this; an ACL must allow it on %.300q", name)
	case code == protocol.ErrMessageTooLarge:
		return "the record is too large; send less, or raise the topic's max.message.bytes"
	case code == protocol.ErrInvalidRecord:
		return "the topic refused this record; if it is compacted, give the record a key"
	case code == protocol.ErrInvalidTopic && wire.CheckTopicName(name) != nil:
		return fmt.Sprintf("%.300q cannot be a topic's name; use 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'", name)
	case hasCode:
		return explainCode(code, textFrom(code, err), "the cluster refused this: ")
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, producer.ErrDeliveryTimeout):
		return "the cluster did not answer in time"
	}
	return err.Error()
}

// textFrom returns the error's text from the code's name on. That has the broker's own message, if it sent one.
func textFrom(code protocol.Error, err error) string {
	if parts, ok := errors.AsType[*admin.Error](err); ok {
		for _, cause := range parts.Failed {
			if errors.Is(cause, code) {
				err = cause
			}
		}
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if strings.HasPrefix(err.Error(), code.Name()) {
			return err.Error()
		}
	}
	return code.Error()
}

// explainCode takes "NAME: message", "NAME (advice)" or "NAME", and leaves the name only where nothing else is said.
func explainCode(code protocol.Error, text, beforeAdvice string) string {
	rest := strings.TrimPrefix(text, code.Name())
	if message, ok := strings.CutPrefix(rest, ": "); ok {
		return message
	}
	if advice, ok := strings.CutPrefix(rest, " ("); ok {
		return beforeAdvice + strings.TrimSuffix(advice, ")")
	}
	return "the cluster refused this with " + text
}
