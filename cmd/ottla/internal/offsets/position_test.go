package offsets

import (
	"testing"
	"time"
)

func TestPositionsAreReadAsPeopleWriteThem(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)
	at := func(t time.Time) Position { return Position{Kind: AtTime, Time: t} }
	for text, want := range map[string]Position{
		"Start": {}, "latest": {Kind: BeforeEnd}, "-10": {Kind: BeforeEnd, Offset: 10}, " 42 ": {Kind: AtOffset, Offset: 42},
		"90m": at(now.Add(-90 * time.Minute)), "-2h": at(now.Add(-2 * time.Hour)), "7d": at(now.AddDate(0, 0, -7)),
		"1773144000000": at(now), "@1773144000000": at(now), "1773144000000ms": at(now), "@1773144000": at(now),
		"1773144000": {Kind: AtOffset, Offset: 1773144000}, "01773144000000": {Kind: AtOffset, Offset: 1773144000000},
		"2026-03-10T13:00:00.000+01:00": at(now), "2026-03-10 12:00z": at(now),
		"2026-03-10 12:00": at(time.Date(2026, 3, 10, 12, 0, 0, 0, time.Local)), "2026-03-10": at(time.Date(2026, 3, 10, 0, 0, 0, 0, time.Local)),
	} {
		if got, err := Parse(text, now); err != nil || got.Kind != want.Kind || got.Offset != want.Offset || !got.Time.Equal(want.Time) {
			t.Errorf("%q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-", "@", "@5", "@1773144000000000", "d", "+5", "+1h", "--1h", "--0", "1,000", "1.5", "01/02/2026", "12:00", "9223372036854775808"} {
		if got, err := Parse(text, now); err == nil {
			t.Errorf("%q is read as %+v", text, got)
		}
	}
}

func FuzzPosition(f *testing.F) {
	for _, seed := range []string{"end", "-3", "65535d", "1h30m", "2026-03-10 12:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := Parse(text, time.Now()); err == nil && p.Offset < 0 {
			t.Errorf("%q gives offset %d", text, p.Offset)
		}
	})
}
