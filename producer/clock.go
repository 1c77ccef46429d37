package producer

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

const (
	never = time.Duration(math.MaxInt64)
	// wallCheck is how soon a step of the wall clock shows in records' times.
	wallCheck = 10 * time.Millisecond

	// While records come less than burstGap apart, burstRun of them share a
	// reading of the clock, unless burstLife passes first.
	burstGap  = time.Microsecond
	burstRun  = 16
	burstLife = 500 * time.Microsecond
)

// clock counts from the producer's start. Reading it costs half of time.Now,
// which reads two clocks, and that matters once a record.
type clock struct {
	start     time.Time
	wallStart int64 // Unix nanoseconds, as the wall clock last saw it
	checked   time.Duration

	last     time.Duration // the latest reading for a record
	uses     int           // how many records have had it
	inBurst  bool
	trusted  *atomic.Bool // cleared by distrust, in case the burst has ended
	distrust *time.Timer
}

func newClock() clock {
	start := time.Now()
	return clock{start: start, wallStart: start.UnixNano(), trusted: new(atomic.Bool)}
}

// now needs no lock.
func (c *clock) now() time.Duration { return time.Since(c.start) }

// forRecord is now, but in a burst of a million records a second it may be a few microseconds old: reading the
// clock would take a fifth of each call. The first records after a burst may get a time that is burstLife old.
func (c *clock) forRecord(mayShare bool) time.Duration {
	if mayShare && c.inBurst && c.uses < burstRun && c.trusted.Load() {
		c.uses++
		return c.last
	}
	now := c.now()
	c.inBurst = mayShare && now > c.last && now-c.last < time.Duration(c.uses)*burstGap
	if c.last, c.uses = now, 1; c.inBurst && !c.trusted.Swap(true) {
		if c.distrust == nil {
			c.distrust = time.AfterFunc(burstLife, func() { c.trusted.Store(false) })
		} else {
			c.distrust.Reset(burstLife)
		}
	}
	return now
}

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
