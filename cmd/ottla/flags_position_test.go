package main

import (
	"testing"
	"time"
)

func TestPositionsAreReadAsPeopleWriteThem(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)
	at := func(t time.Time) position { return position{kind: atTime, time: t} }
	for text, want := range map[string]position{
		"Start": {}, "latest": {kind: beforeEnd}, "-10": {kind: beforeEnd, offset: 10}, " 42 ": {kind: atOffset, offset: 42},
		"90m": at(now.Add(-90 * time.Minute)), "-2h": at(now.Add(-2 * time.Hour)), "7d": at(now.AddDate(0, 0, -7)),
		"2026-03-10T13:00:00.000+01:00": at(now), "2026-03-10 12:00z": at(now),
		"2026-03-10 12:00": at(time.Date(2026, 3, 10, 12, 0, 0, 0, time.Local)), "2026-03-10": at(time.Date(2026, 3, 10, 0, 0, 0, 0, time.Local)),
	} {
		if got, err := parsePosition(text, now); err != nil || got.kind != want.kind || got.offset != want.offset || !got.time.Equal(want.time) {
			t.Errorf("%q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-", "d", "+5", "+1h", "--1h", "--0", "1,000", "1.5", "01/02/2026", "12:00", "9223372036854775808"} {
		if got, err := parsePosition(text, now); err == nil {
			t.Errorf("%q is read as %+v", text, got)
		}
	}
}

func FuzzPosition(f *testing.F) {
	for _, seed := range []string{"end", "-3", "65535d", "1h30m", "2026-03-10 12:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := parsePosition(text, time.Now()); err == nil && p.offset < 0 {
			t.Errorf("%q gives offset %d", text, p.offset)
		}
	})
}
