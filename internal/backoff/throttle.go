package backoff

import (
	"sync"
	"time"
)

// Throttle keeps a lasting fault from flooding the log. The zero value is ready to use.
type Throttle struct {
	mu   sync.Mutex
	last time.Time
}

// Allow reports true at most once in ten seconds.
func (t *Throttle) Allow() bool {
	const interval = 10 * time.Second
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) < interval {
		return false
	}
	t.last = time.Now()
	return true
}
