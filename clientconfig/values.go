package clientconfig

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// number returns 0 for a setting that is not there.
func (l *loader) number(name string, least, most int64) (n int, ok bool) {
	s, ok := l.take(name)
	if !ok {
		return 0, false
	}
	parsed, err := strconv.ParseInt(s.value, 10, 64)
	if err != nil || parsed < least || parsed > most {
		l.refuse(s, fmt.Sprintf("it must be a whole number from %d to %d", least, most))
		return 0, false
	}
	return int(min(parsed, math.MaxInt)), true
}

// size reads a number of units as bytes, and returns 0 for a setting that is not
// there. Other clients have wider limits, so a size beyond Ottla's gets the nearest.
func (l *loader) size(name string, unit, least, most int) int {
	written := l.nameOf(name)
	n, ok := l.number(name, 0, math.MaxInt64)
	if !ok {
		return 0
	}
	bytes := min(n, math.MaxInt/unit) * unit
	if bytes > most {
		l.warn(written, "it is above Ottla's limit, so %d bytes is used", most)
	}
	return min(max(bytes, least), most)
}

// shortText is text for a value that requests carry, and so limit.
func (l *loader) shortText(name string, limit int) string {
	s, _ := l.take(name)
	if len(s.value) > limit {
		l.fail(s.name, "it has %d bytes, and the limit is %d", len(s.value), limit)
		return ""
	}
	return s.value
}

// never stands for a time without limit.
const never = 365 * 24 * time.Hour

// millis returns ifZero for a setting of 0, and 0 for one that is not there.
func (l *loader) millis(name string, ifZero time.Duration) time.Duration {
	s, ok := l.take(name)
	if !ok {
		return 0
	}
	ms, err := strconv.ParseFloat(s.value, 64) // librdkafka can linger for a fraction of a millisecond.
	switch {
	case err != nil || ms < 0 || math.IsNaN(ms):
		l.refuse(s, "it must be a number of milliseconds, 0 or more")
		return 0
	case ms == 0:
		return ifZero
	}
	return max(time.Duration(min(ms*float64(time.Millisecond), float64(never))), 1)
}

// protocolMillis is millis for a time that requests carry as 32 bits of whole milliseconds.
func (l *loader) protocolMillis(name string) time.Duration {
	d := l.millis(name, time.Millisecond)
	if d == 0 {
		return 0
	}
	return min(max(d, time.Millisecond), math.MaxInt32*time.Millisecond)
}

// boolean also takes librdkafka's short forms.
func (l *loader) boolean(name string) (value, ok bool) {
	s, ok := l.take(name)
	if !ok {
		return false, false
	}
	value, err := strconv.ParseBool(strings.ToLower(s.value))
	if err != nil {
		l.refuse(s, "use true or false")
	}
	return value, err == nil
}

// choose looks a setting's value up, in any case.
func choose[T any](l *loader, name string, choices map[string]T) (choice T, ok bool) {
	s, ok := l.take(name)
	if !ok {
		return choice, false
	}
	for word, choice := range choices {
		if strings.EqualFold(word, s.value) {
			return choice, true
		}
	}
	l.refuse(s, "use one of "+strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	return choice, false
}

// className drops the package from the name of a Java class.
func className(class string) string { return class[strings.LastIndexByte(class, '.')+1:] }
