package source

import (
	"errors"
	"fmt"
)

// The limits on what a record may decode to.
const (
	// MaxValues counts fields, items and entries at every level.
	MaxValues = 1 << 21
	// MaxText is for the record with its fields' names, which is about its length as JSON.
	MaxText = 64 << 20
)

// The errors for a record that is over a limit. MaxDepth holds for records too.
var (
	ErrTooManyValues = fmt.Errorf("the record has more than the limit of %d values", MaxValues)
	ErrTooMuchText   = fmt.Errorf("with its fields' names, the record has more than the limit of %d bytes", MaxText)
	ErrTooDeep       = fmt.Errorf("the record nests deeper than the limit of %d levels", MaxDepth)
)

// Budget counts what a record decodes to. Its zero value has counted nothing.
type Budget struct{ values, text int }

// Spend counts one value, which is at some depth and takes some bytes of text.
func (b *Budget) Spend(depth, text int) error {
	b.values++
	switch {
	case depth > MaxDepth:
		return ErrTooDeep
	case b.values > MaxValues:
		return ErrTooManyValues
	}
	return b.Text(text)
}

// Text counts further bytes of text.
func (b *Budget) Text(n int) error {
	b.text += min(n, MaxText+1)
	if b.text > MaxText {
		return ErrTooMuchText
	}
	return nil
}

type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return "field " + e.path + ": " + e.err.Error() }
func (e *fieldError) Unwrap() error { return e.err }

// InField says that an error is in a field. Calls from the inside out build
// the field's path, of which the start is kept if it is long. It returns nil for nil.
func InField(name string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fieldError](err); ok {
		name, err = name+"."+inner.path, inner.err
	}
	return &fieldError{fmt.Sprintf("%.200s", name), err}
}
