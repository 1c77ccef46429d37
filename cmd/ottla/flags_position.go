package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
)

const positionHelp = `A position is "start", "end", an offset such as 42, a count back from the end
such as -10, a time such as 2026-03-01T09:30:00Z (local if it has no zone), or
an age such as 15m or 7d.`

// position is a place in each partition, as a flag gives it. The zero value is the start.
type position struct {
	text   string
	kind   positionKind
	offset int64
	time   time.Time
}

type positionKind int

const (
	atStart positionKind = iota
	beforeEnd
	atOffset
	atTime
)

func (p *position) String() string { return p.text }
func (p *position) Type() string   { return "position" }

func (p *position) Set(text string) (err error) {
	*p, err = parsePosition(text, time.Now())
	return err
}

func parsePosition(text string, now time.Time) (position, error) {
	p := position{text: text}
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case "start", "earliest", "beginning":
		return p, nil
	case "end", "latest":
		p.kind = beforeEnd
		return p, nil
	}
	digits, back := strings.CutPrefix(text, "-")
	if n, err := strconv.ParseUint(digits, 10, 63); err == nil {
		p.kind, p.offset = atOffset, int64(n)
		if back {
			p.kind = beforeEnd
		}
		return p, nil
	}
	p.kind = atTime
	if days, err := strconv.ParseUint(strings.TrimSuffix(digits, "d"), 10, 16); err == nil {
		p.time = now.Add(-time.Duration(days) * 24 * time.Hour)
		return p, nil
	}
	if age, err := time.ParseDuration(digits); err == nil && !strings.ContainsAny(digits, "+-") {
		p.time = now.Add(-age)
		return p, nil
	}
	var ok bool
	p.time, _, ok = format.ParseTime(text)
	if !ok {
		return p, errors.New(`give "start", "end", an offset, -COUNT, a time such as 2026-03-01T09:30:00Z, or an age such as 15m`)
	}
	return p, nil
}

// forConsumer is for any position but a count back from the end, which differs between partitions.
func (p position) forConsumer() consumer.Position {
	switch p.kind {
	case beforeEnd:
		return consumer.Latest()
	case atOffset:
		return consumer.AtOffset(p.offset)
	case atTime:
		return consumer.AtTime(p.time)
	default:
		return consumer.Earliest()
	}
}

// isAfter compares two offsets or two times. Positions of different kinds have no order without a partition.
func (p position) isAfter(other position) bool {
	return p.kind == other.kind && (p.kind == atOffset && p.offset > other.offset || p.time.After(other.time))
}

func errFromAfterTo(from, to position) error {
	return fmt.Errorf("--from %s is after --to %s; swap them", from.text, to.text)
}

// resolve returns the position's offset in each partition, and what each holds.
// An offset that retention has passed becomes the start. One past the end is an error.
func (p position) resolve(ctx context.Context, a *admin.Admin, partitions []metadata.TopicPartition) (map[metadata.TopicPartition]int64, map[metadata.TopicPartition]admin.Range, error) {
	ranges, err := a.Offsets(ctx, partitions...)
	if err != nil {
		return nil, nil, err
	}
	if p.kind == atTime {
		offsets, err := a.OffsetsAt(ctx, p.time, partitions...)
		return offsets, ranges, err
	}
	offsets := map[metadata.TopicPartition]int64{}
	for _, tp := range partitions {
		held, offset := ranges[tp], p.offset
		if p.kind == beforeEnd {
			offset = held.End - p.offset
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

func positionFlag(cmd *cobra.Command, p *position, name, usage string) {
	cmd.Flags().Var(p, name, usage)
	completeWith(cmd, name, "start", "end")
}
