package web

// This file words the banner above every view, which says what the page cannot read of its cluster.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/protocol"
)

// unreadable is the same for every call that fails whole for one cause, so that the banner says it once.
func unreadable(err error) error {
	return httpError{statusOf(err), explanation{"the cluster cannot be read: " + reason(err), err}}
}

// warning tells of failures, other than of things that have just gone or are not for this user to see.
// The format says what is missing, and takes the names of the parts that failed. It returns "" for nil.
func warning(err error, format string) string {
	parts, partial := errors.AsType[*admin.Error](err)
	if err == nil {
		return ""
	} else if !partial {
		return unreadable(err).Error()
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(parts.Failed)), func(name string) bool {
		status := statusOf(parts.Failed[name])
		return status == http.StatusForbidden || status == http.StatusNotFound
	})
	if len(names) == 0 {
		return ""
	}
	failed := fmt.Sprintf("%.300s", names[0])
	if len(names) > 1 {
		failed += fmt.Sprintf(" and %d more", len(names)-1)
	}
	return fmt.Sprintf(format, failed) + ": " + reason(parts.Failed[names[0]])
}

// reason returns the cause of a failure, without the calls and the retries around it.
func reason(err error) string {
	if code, ok := errors.AsType[protocol.Error](err); ok {
		return explainCode(code, textFrom(code, err), "")
	}
	cause := lastCause(err)
	if failure, ok := errors.AsType[*os.SyscallError](cause); ok {
		return failure.Err.Error()
	} else if errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, os.ErrDeadlineExceeded) {
		return "no answer came in time"
	}
	return cause.Error()
}

// lastCause returns the failure that the SDK reports beside the deadline that ended its retries, or else err.
func lastCause(err error) error {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		if pair, ok := inner.(interface{ Unwrap() []error }); ok {
			if both := pair.Unwrap(); len(both) == 2 && errors.Is(both[0], context.DeadlineExceeded) {
				return both[1]
			}
		}
	}
	return err
}
