// Package offsets finds places in partitions as people name them, and plans
// the reset of a group to one. The command line and the web page share it.
package offsets

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
)

// Position is a place in each partition, as a flag gives it. The zero value is the start.
type Position struct {
	Text   string // It is what was typed.
	Kind   Kind
	Offset int64
	Time   time.Time
	// MayBeOffset marks a time that was written as a bare number. Resolve refuses it where offsets are that high.
	MayBeOffset bool
}

// Kind says which of a Position's fields count.
type Kind int

// With BeforeEnd, Offset counts back from the end.
const (
	AtStart Kind = iota
	BeforeEnd
	AtOffset
	AtTime
)

// Every time in milliseconds from 2001 to 2286 has 13 digits, and in seconds 10.
const (
	millisecondDigits = 13
	secondDigits      = 10
	// doubtfulEnd is the end offset from which a number of 13 digits may have been meant as an offset.
	doubtfulEnd = 1e11
)

func (p *Position) String() string { return p.Text }

// Type makes a Position a flag's value.
func (p *Position) Type() string { return "position" }

// Set parses text as of now.
func (p *Position) Set(text string) (err error) {
	*p, err = Parse(text, time.Now())
	return err
}

// Parse reads a position. An age counts back from now.
func Parse(text string, now time.Time) (Position, error) {
	p := Position{Text: text}
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case "start", "earliest", "beginning":
		return p, nil
	case "end", "latest":
		p.Kind = BeforeEnd
		return p, nil
	}
	if t, ok := parseEpoch(text); ok {
		p.Kind, p.Time = AtTime, t
		p.MayBeOffset = len(text) == millisecondDigits
		return p, nil
	}
	digits, back := strings.CutPrefix(text, "-")
	if n, err := strconv.ParseUint(digits, 10, 63); err == nil {
		p.Kind, p.Offset = AtOffset, int64(n)
		if back {
			p.Kind = BeforeEnd
		}
		return p, nil
	}
	p.Kind = AtTime
	if days, err := strconv.ParseUint(strings.TrimSuffix(digits, "d"), 10, 16); err == nil {
		p.Time = now.Add(-time.Duration(days) * 24 * time.Hour)
		return p, nil
	}
	if age, err := time.ParseDuration(digits); err == nil && !strings.ContainsAny(digits, "+-") {
		p.Time = now.Add(-age)
		return p, nil
	}
	var ok bool
	p.Time, _, ok = format.ParseTime(text)
	if !ok {
		return p, errors.New(`give "start", "end", an offset, -COUNT, a time such as 2026-03-01T09:30:00Z or @1772357400000, or an age such as 15m`)
	}
	return p, nil
}

// parseEpoch reads milliseconds since 1970, bare or with @ before or ms after them, and seconds with @ before them.
func parseEpoch(text string) (time.Time, bool) {
	digits, marked := strings.CutPrefix(text, "@")
	n, err := strconv.ParseUint(strings.TrimSuffix(digits, "ms"), 10, 63)
	switch {
	case err != nil || digits[0] == '0':
	case len(strings.TrimSuffix(digits, "ms")) == millisecondDigits:
		return time.UnixMilli(int64(n)), true
	case marked && len(digits) == secondDigits && !strings.HasSuffix(digits, "ms"):
		return time.Unix(int64(n), 0), true
	}
	return time.Time{}, false
}

// ForConsumer is for any position but a count back from the end, which differs between partitions.
func (p Position) ForConsumer() consumer.Position {
	switch p.Kind {
	case BeforeEnd:
		return consumer.Latest()
	case AtOffset:
		return consumer.AtOffset(p.Offset)
	case AtTime:
		return consumer.AtTime(p.Time)
	default:
		return consumer.Earliest()
	}
}

// IsAfter compares two offsets or two times. Positions of different kinds have no order without a partition.
func (p Position) IsAfter(other Position) bool {
	return p.Kind == other.Kind && (p.Kind == AtOffset && p.Offset > other.Offset || p.Time.After(other.Time))
}

// Resolve returns the position's offset in each partition, and what each holds.
// An offset that retention has passed becomes the start. One past the end is an error.
func (p Position) Resolve(ctx context.Context, a *admin.Admin, partitions []metadata.TopicPartition) (map[metadata.TopicPartition]int64, map[metadata.TopicPartition]admin.Range, error) {
	ranges, err := a.Offsets(ctx, partitions...)
	if err != nil {
		return nil, nil, err
	}
	for tp, held := range ranges {
		if p.MayBeOffset && held.End >= doubtfulEnd {
			return nil, nil, fmt.Errorf("%s could be a time or an offset in %s; write @%[1]s for the time, or 0%[1]s for the offset", strings.TrimSpace(p.Text), tp)
		}
	}
	if p.Kind == AtTime {
		offsets, err := a.OffsetsAt(ctx, p.Time, partitions...)
		return offsets, ranges, err
	}
	offsets := map[metadata.TopicPartition]int64{}
	for _, tp := range partitions {
		held, offset := ranges[tp], p.Offset
		if p.Kind == BeforeEnd {
			offset = held.End - p.Offset
		} else if offset > held.End {
			return nil, nil, beyondEndError(tp, offset, ranges)
		}
		offsets[tp] = max(offset, held.Start)
	}
	return offsets, ranges, nil
}

// beyondEndError advises --partition only if some partition of the topic would do.
func beyondEndError(short metadata.TopicPartition, offset int64, ranges map[metadata.TopicPartition]admin.Range) error {
	advice := `give a lower offset, or "end"`
	for tp, held := range ranges {
		if tp.Topic == short.Topic && held.End >= offset {
			advice = "name the partitions that reach it with --partition"
		}
	}
	return fmt.Errorf("%s ends at offset %d, before %d; %s", short, ranges[short].End, offset, advice)
}
