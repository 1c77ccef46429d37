package setting

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/properties"
)

// Func is a setting with a syntax of its own. The error of parse says what the text must be. format may be nil.
func Func(name, byDefault string, kind kmsg.ConfigType, parse func(string) error, format func() string) Setting {
	return Setting{Name: name, Default: byDefault, Type: kind, parse: parse, format: format}
}

// Int is a whole number. It is a LONG to Kafka's clients if most does not fit 32 bits.
func Int[T int | int16 | int32 | int64](name, byDefault string, field *T, least, most int64) Setting {
	return Scaled(name, byDefault, field, least, most, 1)
}

// Scaled is a whole number of units, such as of hours for a field in milliseconds.
func Scaled[T int | int16 | int32 | int64 | time.Duration](name, byDefault string, field *T, least, most int64, unit T) Setting {
	kind := kmsg.ConfigTypeInt
	if most > math.MaxInt32 {
		kind = kmsg.ConfigTypeLong
	}
	ceiling := int64(math.MaxInt64)
	if _, isDuration := any(unit).(time.Duration); isDuration {
		ceiling = int64(century / time.Duration(unit))
	}
	return Func(name, byDefault, kind, func(text string) error {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least || n > most {
			return fmt.Errorf("it must be a whole number from %d to %d", least, most)
		}
		if n < 0 {
			*field = T(n) // A negative number stands for "no limit" in every unit.
		} else {
			*field = T(min(n, ceiling)) * unit
		}
		return nil
	}, func() string {
		if *field < 0 {
			return strconv.FormatInt(int64(*field), 10)
		}
		return strconv.FormatInt(int64(*field/unit), 10)
	})
}

// century stands in for longer times, which would overflow a time.Duration.
const century = 100 * 365 * 24 * time.Hour

// Millis is a time in milliseconds.
func Millis(name, byDefault string, field *time.Duration, least, most int64) Setting {
	return Scaled(name, byDefault, field, least, most, time.Millisecond)
}

// Float is a number that may have a fraction.
func Float(name, byDefault string, field *float64, least, most float64) Setting {
	return Func(name, byDefault, kmsg.ConfigTypeDouble, func(text string) error {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || n < least || n > most {
			return fmt.Errorf("it must be a number from %g to %g", least, most)
		}
		*field = n
		return nil
	}, func() string { return strconv.FormatFloat(*field, 'f', -1, 64) })
}

// Bool is true or false, in any case of letters.
func Bool(name, byDefault string, field *bool) Setting {
	return Func(name, byDefault, kmsg.ConfigTypeBoolean, func(text string) error {
		if !strings.EqualFold(text, "true") && !strings.EqualFold(text, "false") {
			return errors.New("it must be true or false")
		}
		*field = strings.EqualFold(text, "true")
		return nil
	}, func() string { return strconv.FormatBool(*field) })
}

// Either is one of two words, in any case of letters. The field is true for the second.
func Either(name, byDefault string, field *bool, first, second string) Setting {
	return Func(name, byDefault, kmsg.ConfigTypeString, func(text string) error {
		if !strings.EqualFold(text, first) && !strings.EqualFold(text, second) {
			return fmt.Errorf("it must be %s or %s", first, second)
		}
		*field = strings.EqualFold(text, second)
		return nil
	}, func() string {
		if *field {
			return second
		}
		return first
	})
}

// OneOf is one of several words, in any case of letters.
func OneOf(name, byDefault string, field *string, choices ...string) Setting {
	return Func(name, byDefault, kmsg.ConfigTypeString, func(text string) error {
		at := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if at < 0 {
			return errors.New("it must be " + strings.Join(choices, " or "))
		}
		*field = choices[at]
		return nil
	}, func() string { return *field })
}

// String is any text that fits a string of Kafka's protocol.
func String(name, byDefault string, field *string) Setting {
	return Func(name, byDefault, kmsg.ConfigTypeString, func(text string) error {
		if len(text) > math.MaxInt16 {
			return fmt.Errorf("it must be at most %d bytes", math.MaxInt16)
		}
		*field = text
		return nil
	}, func() string { return *field })
}

// List is items with commas between them.
func List(name, byDefault string, field *[]string) Setting {
	return Func(name, byDefault, kmsg.ConfigTypeList, func(text string) error {
		*field = properties.List(text)
		return nil
	}, func() string { return strings.Join(*field, ",") })
}

// Secret is a password or a key. It has no field, as its user reads it from the given text.
func Secret(name string) Setting {
	return Func(name, "", kmsg.ConfigTypePassword, func(string) error { return nil }, nil)
}
