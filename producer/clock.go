package producer

import (
	"context"
	"math"
	"time"

	"github.com/ottla/ottla/internal/core"
)

const (
	never = time.Duration(math.MaxInt64)
	// wallCheck is how soon a step of the wall clock shows in records' times.
	wallCheck = 10 * time.Millisecond
	// The two clocks are compared only from readings that are this close together.
	wallPrecision = 20 * time.Microsecond
)

// clock counts from the producer's start. Reading it costs half of time.Now,
// which reads two clocks, and that matters once a record.
type clock struct {
	start     time.Time
	wallStart int64 // This is the start in Unix nanoseconds, by the last reading of the wall clock.
	nextCheck time.Duration
}

// now needs no lock.
func (c *clock) now() time.Duration { return time.Since(c.start) }

// unixMilli returns the wall clock's time at a reading that has just been taken.
func (c *clock) unixMilli(now time.Duration) int64 {
	if now >= c.nextCheck {
		c.readWallClock(now)
	}
	return (c.wallStart + int64(now)) / int64(time.Millisecond)
}

// readWallClock reads it after now was read, so that no record is dated early. If
// this goroutine was held up in between, the result serves for this record alone.
func (c *clock) readWallClock(now time.Duration) {
	wall := time.Now()
	c.wallStart = wall.UnixNano() - int64(now)
	if wall.Sub(c.start)-now < wallPrecision {
		c.nextCheck = now + wallCheck
	}
}

// alarm lets a goroutine sleep until a time that others can bring forward.
type alarm struct {
	rung  chan struct{}
	timer *time.Timer
	at    time.Duration // The sleeper wakes then anyway. The producer's lock guards this.
}

func newAlarm() alarm { return alarm{rung: make(chan struct{}, 1)} }

// ringBy wakes the sleeper, unless it will wake by then.
func (a *alarm) ringBy(at time.Duration) {
	if at < a.at {
		a.at = at
		core.Signal(a.rung)
	}
}

// await waits for a ring, without the cost of a timer.
func (a *alarm) await(ctx context.Context) {
	select {
	case <-a.rung:
	case <-ctx.Done():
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
