package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// lettersAtOnce bounds what a replay repeats after a crash.
	lettersAtOnce = 500
	// originalsAtOnce bounds the memory of the large records that are read back.
	originalsAtOnce = 4
)

// letter is a dead letter, with its place in the dead-letter topic.
type letter struct {
	consumer.DeadLetter
	partition metadata.TopicPartition
	offset    int64
}

func (l *letter) failure(err error) error {
	return fmt.Errorf("the letter at offset %d of %v: %w", l.offset, l.partition, err)
}

// UnusableError reports a record that no replay can send.
type UnusableError struct{ error }

// letterFunc takes some letters, and the offset that follows what has been read.
type letterFunc func(ctx context.Context, letters []letter, next int64) error

func (r *Replay) newReader(tp metadata.TopicPartition, from int64, cfg consumer.Config) (*consumer.Consumer, error) {
	cfg.Standalone, cfg.Fetch = true, r.Fetch
	cfg.Partitions = map[metadata.TopicPartition]consumer.Position{tp: consumer.AtOffset(from)}
	return consumer.New(r.Client, cfg)
}

// readLetters calls use with the letters that are to be sent, some at a time.
func (r *Replay) readLetters(ctx context.Context, part offsetRange, use letterFunc) error {
	c, err := r.newReader(part.TopicPartition, part.from, consumer.Config{Stop: consumer.AtOffset(part.to), MaxPollRecords: lettersAtOnce})
	if err != nil {
		return err
	}
	defer func() { _ = r.finish(ctx, c.Close) }() // It has no group to leave.
	for {
		if err := r.readBatch(ctx, c, use); err == io.EOF { // An error that wraps it is a broken connection.
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (r *Replay) readBatch(ctx context.Context, c *consumer.Consumer, use letterFunc) error {
	ctx, cancel := context.WithTimeout(ctx, r.StepTimeout)
	defer cancel()
	batch, err := c.Poll(ctx)
	if err != nil {
		return err
	}
	letters, next, err := r.takeLetters(ctx, batch)
	if err != nil {
		return err
	}
	return use(ctx, letters, next)
}

// takeLetters may leave the rest of a batch for the next Poll.
func (r *Replay) takeLetters(ctx context.Context, batch *consumer.Batch) (letters []letter, next int64, _ error) {
	originals := 0
	for m := range batch.All() {
		next = m.Offset + 1
		parsed, err := consumer.ParseDeadLetter(m)
		if err != nil {
			return nil, 0, UnusableError{err}
		}
		if r.Group != "" && parsed.Group != r.Group {
			continue
		}
		passed, err := r.passed(ctx, parsed.Group, m.TopicPartition())
		if err != nil {
			return nil, 0, err
		} else if m.Offset < passed {
			continue
		}
		l := letter{parsed, m.TopicPartition(), m.Offset}
		if l.Omitted != "" {
			l.Record, err = r.readOriginal(ctx, &parsed)
			originals++
		}
		if err != nil {
			return nil, 0, UnusableError{l.failure(fmt.Errorf("it was too large to keep its value, and its original at offset %d of %v cannot be read: %w",
				parsed.Offset, parsed.TopicPartition(), err))}
		}
		letters = append(letters, l)
		if originals == originalsAtOnce {
			break
		}
	}
	return letters, next, nil
}

var errOriginalGone = errors.New("it is no longer there")

// readOriginal checks the time and key too, since the topic may have been made anew.
func (r *Replay) readOriginal(ctx context.Context, d *consumer.DeadLetter) (ottla.Record, error) {
	if _, err := r.Admin.Offsets(ctx, d.TopicPartition()); err != nil { // A consumer would wait for a missing topic.
		return ottla.Record{}, err
	}
	c, err := r.newReader(d.TopicPartition(), d.Offset, consumer.Config{Stop: consumer.Latest(), OutOfRange: consumer.NoReset, MaxPollRecords: 1})
	if err != nil {
		return ottla.Record{}, err
	}
	defer func() { _ = r.finish(ctx, c.Close) }() // It has no group to leave.
	batch, err := c.Poll(ctx)
	if err == io.EOF || errors.Is(err, protocol.ErrOffsetOutOfRange) { // An error that wraps io.EOF is a broken connection.
		return ottla.Record{}, errOriginalGone
	} else if err != nil {
		return ottla.Record{}, err
	}
	for m := range batch.All() {
		if m.Offset == d.Offset && m.Time.Equal(d.Time) && (strings.Contains(d.Omitted, "key") || bytes.Equal(m.Key, d.Key)) {
			return m.Clone().Record, nil
		}
	}
	return ottla.Record{}, errOriginalGone
}

// firstLine keeps an error, which may hold a stack, to the width of a table.
func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return fmt.Sprintf("%.80s", line)
}
