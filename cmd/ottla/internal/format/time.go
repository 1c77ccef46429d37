package format

import (
	"strings"
	"time"
)

// ParseTime takes only the year first: 01/02/2026 has two meanings.
func ParseTime(text string) (t time.Time, zoned, ok bool) {
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, zone := range []string{"Z07:00", "Z0700", "Z07", ""} {
		for _, clock := range []string{"T15:04:05", "T15:04", ""} {
			if t, err := time.ParseInLocation(time.DateOnly+clock+zone, text, time.Local); err == nil && (clock != "" || zone == "") {
				return t, zone != "", true
			}
		}
	}
	return t, false, false
}
