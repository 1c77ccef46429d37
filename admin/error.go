package admin

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Error reports the parts of a call that failed. The others succeeded.
//
// errors.Is matches it only if every part matches, so that a program which
// forgives one cause, such as protocol.ErrTopicAlreadyExists, overlooks no other.
type Error struct {
	// Op says what the call was to do, such as "create topics".
	Op string
	// Failed has the cause for each thing, under its name or what its String
	// method returns: a topic, a group, "orders-3", "node 2".
	Failed map[string]error
}

// Error names the first few failures.
func (e *Error) Error() string {
	const shown = 5
	names := e.names()
	parts := make([]string, 0, shown+1)
	for _, name := range names[:min(len(names), shown)] {
		parts = append(parts, fmt.Sprintf("%.300q: %v", name, e.Failed[name]))
	}
	if len(names) > shown {
		parts = append(parts, fmt.Sprintf("and %d more", len(names)-shown))
	}
	return e.Op + ": " + strings.Join(parts, "; ")
}

func (e *Error) names() []string { return slices.Sorted(maps.Keys(e.Failed)) }

// Is reports whether every failure matches target.
func (e *Error) Is(target error) bool {
	for _, err := range e.Failed {
		if !errors.Is(err, target) {
			return false
		}
	}
	return len(e.Failed) > 0
}

// As finds the first failure, by name, that matches target.
func (e *Error) As(target any) bool {
	return slices.ContainsFunc(e.names(), func(name string) bool { return errors.As(e.Failed[name], target) })
}

// errorOf returns nil if nothing failed.
func errorOf[K comparable](op string, failed map[K]error) error {
	if len(failed) == 0 {
		return nil
	}
	e := &Error{Op: op, Failed: make(map[string]error, len(failed))}
	for key, err := range failed {
		e.Failed[fmt.Sprint(key)] = err
	}
	return e
}

// brokerError returns the error for a code and the broker's own words, or nil for 0.
func brokerError(code int16, message *string) error {
	if code == 0 || wire.Text(message) == "" {
		return protocol.ErrorFor(code)
	}
	return messageError{protocol.Error(code), *message}
}

// messageError is a code with a message, which says more than the code's general advice.
type messageError struct {
	code    protocol.Error
	message string
}

func (e messageError) Error() string {
	name, _, _ := strings.Cut(e.code.Error(), " (")
	if strings.Contains(e.message, name) {
		return e.message
	}
	return name + ": " + e.message
}

func (e messageError) Unwrap() error { return e.code }
