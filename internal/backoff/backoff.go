// Package backoff spaces out retries, and the warnings about them.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Backoff is a delay that doubles from Min to Max.
type Backoff struct{ Min, Max time.Duration }

// Delay returns the wait before a retry; the first is attempt 0. Up to a fifth
// is added at random, so that clients that failed together do not return together.
func (b Backoff) Delay(attempt int) time.Duration {
	delay := b.Min
	for ; attempt > 0 && delay > 0 && delay < b.Max; attempt-- {
		delay = min(2*delay, b.Max)
	}
	return delay + rand.N(max(delay/5, 1))
}
