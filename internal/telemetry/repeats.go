package telemetry

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"
)

const (
	// faultOver is the silence after which the same fault counts as a new one. It
	// must exceed the interval at which any caller repeats itself.
	faultOver = 3 * time.Minute
	// remindAfter is when a fault that has not ended is logged again.
	remindAfter = time.Hour
	// maxFaults bounds the faults that are remembered. Further ones count as one for each message.
	maxFaults = 100
)

// Faults logs one line for a fault that repeats.
type Faults struct {
	logger *slog.Logger

	mu   sync.Mutex
	seen map[faultKey]*fault
}

type faultKey struct {
	message string
	Subject
}

type fault struct {
	loggedAt, lastAt time.Time
	repeats          int
}

// NewFaults returns a Faults that writes to logger.
func NewFaults(logger *slog.Logger) *Faults {
	return &Faults{logger: logger, seen: map[faultKey]*fault{}}
}

// Warn logs a warning, unless the same message about the same subject is still current.
func (f *Faults) Warn(message string, of Subject, details ...any) {
	repeats, due := f.note(faultKey{message, of}, time.Now())
	if !due {
		return
	}
	var about []any
	if of.Group != "" {
		about = append(about, "group", of.Group)
	}
	if of.Topic != "" {
		about = append(about, "topic", of.Topic)
	}
	about = append(about, details...)
	if repeats > 0 {
		about = append(about, "repeats", repeats)
	}
	f.logger.Log(context.Background(), slog.LevelWarn, message, about...)
}

// note returns whether a line is due, and how many were left out before it.
func (f *Faults) note(key faultKey, now time.Time) (repeats int, due bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	known := f.seen[key]
	if known == nil || now.Sub(known.lastAt) >= faultOver {
		maps.DeleteFunc(f.seen, func(_ faultKey, old *fault) bool { return now.Sub(old.lastAt) >= faultOver })
		if len(f.seen) >= maxFaults {
			key.Subject = Subject{}
		}
		known = f.seen[key]
		if known == nil {
			f.seen[key] = &fault{loggedAt: now, lastAt: now}
			return 0, true
		}
	}
	known.lastAt = now
	if now.Sub(known.loggedAt) < remindAfter {
		known.repeats++
		return 0, false
	}
	repeats = known.repeats
	known.repeats = 0
	known.loggedAt = now
	return repeats, true
}
