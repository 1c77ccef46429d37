package jsonschemas

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/ottla/ottla/schema/internal/source"
)

// CheckLimits holds JSON to the limits on what a record may decode to.
func CheckLimits(text []byte) error {
	switch {
	case len(text) > source.MaxText:
		return source.ErrTooMuchText
	case source.Depth(text, false) > source.MaxDepth:
		return source.ErrTooDeep
	}
	values := 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == ',' || c == '[' || c == '{':
			values++
		case c == '"':
			i++
			for ; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '0' <= c && c <= '9':
			length, err := checkNumber(text[i:])
			if err != nil {
				return err
			}
			i += length - 1
		}
	}
	if values > source.MaxValues {
		return source.ErrTooManyValues
	}
	return nil
}

// The validator works out every digit of a number, which for 1e999999 takes long.
const (
	maxDigits         = 1000
	maxExponentDigits = 3
)

// checkNumber returns the length of the number that text starts with.
func checkNumber(text []byte) (int, error) {
	var length, exponentDigits int
	inExponent := false
	for ; length < len(text) && strings.IndexByte("0123456789.eE+-", text[length]) >= 0; length++ {
		switch c := text[length]; {
		case c == 'e' || c == 'E':
			inExponent = true
		case inExponent && c >= '0' && (c != '0' || exponentDigits > 0):
			exponentDigits++
		}
	}
	if length > maxDigits || exponentDigits > maxExponentDigits {
		return 0, fmt.Errorf("a number is over the limit of %d digits, or of %d in its exponent", maxDigits, maxExponentDigits)
	}
	return length, nil
}

// Validate checks JSON against the limits and a schema. Its error names the fields.
func Validate(s *jsonschema.Schema, text []byte) error {
	if err := CheckLimits(text); err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return fmt.Errorf("it is not JSON: %w", err)
	}
	steps := effort(min(baseSteps+stepsPerByte*int64(len(text)), maxSteps))
	if !steps.spend(s, value, 0) {
		return errors.New("to check it against the schema would take more than the limit of steps")
	}
	err = s.Validate(value)
	if failure, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return errors.New(strings.Join(reasons(nil, failure), "; "))
	}
	return err
}

func reasons(list []string, failure *jsonschema.ValidationError) []string {
	const most = 3
	if len(failure.Causes) == 0 {
		leaf := jsonschema.ValidationError{ErrorKind: failure.ErrorKind}
		reason := fmt.Errorf("%.300s", strings.TrimPrefix(leaf.Error(), "at '': "))
		if len(failure.InstanceLocation) > 0 {
			reason = source.InField(strings.Join(failure.InstanceLocation, "."), reason)
		}
		return append(list, reason.Error())
	}
	for _, cause := range failure.Causes {
		if len(list) < most {
			list = reasons(list, cause)
		}
	}
	return list
}
