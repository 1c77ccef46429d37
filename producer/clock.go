package producer

import (
	"context"
	"math"
	"time"
)

const (
	never = time.Duration(math.MaxInt64)
	// wallCheck is how soon a step of the wall clock shows in records' times.
	wallCheck = 10 * time.Millisecond
)

// clock counts from the producer's start. Reading it costs half of time.Now,
// which reads two clocks, and that matters once a record.
type clock struct {
	start     time.Time
	wallStart int64 // Unix nanoseconds, as the wall clock last saw it
	checked   time.Duration
}

func newClock() clock {
	start := time.Now()
	return clock{start: start, wallStart: start.UnixNano()}
}

// now needs no lock.
func (c *clock) now() time.Duration { return time.Since(c.start) }

func (c *clock) unixMilli(now time.Duration) int64 {
	if now-c.checked >= wallCheck {
		wall := time.Now()
		c.wallStart, c.checked = wall.UnixNano()-int64(wall.Sub(c.start)), now
	}
	return (c.wallStart + int64(now)) / int64(time.Millisecond)
}

// alarm lets a goroutine sleep until a time that others can bring forward.
type alarm struct {
	rung  chan struct{}
	timer *time.Timer
	at    time.Duration // when the sleeper wakes anyway; under the producer's lock
}

func newAlarm() alarm { return alarm{rung: make(chan struct{}, 1)} }

// ringBy wakes the sleeper, unless it will wake by then.
func (a *alarm) ringBy(at time.Duration) {
	if at < a.at {
		a.at = at
		select {
		case a.rung <- struct{}{}:
		default:
		}
	}
}

// sleep waits for d, a ring, or either channel.
func (a *alarm) sleep(ctx context.Context, d time.Duration, also <-chan struct{}) {
	if a.timer == nil {
		a.timer = time.NewTimer(d)
	} else {
		a.timer.Reset(d)
	}
	defer a.timer.Stop()
	select {
	case <-a.timer.C:
	case <-a.rung:
	case <-also:
	case <-ctx.Done():
	}
}
