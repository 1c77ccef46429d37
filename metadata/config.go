package metadata

import (
	"cmp"
	"fmt"
	"time"
)

// Config says how often metadata is refreshed. The zero value suits most clusters.
type Config struct {
	// RefreshBackoff is the least time between refreshes that errors ask for.
	// It grows up to tenfold while they fail, and fivefold while they bring no
	// news. Zero means 100 ms.
	RefreshBackoff time.Duration
	// Expiry is the age at which metadata is refreshed although nothing has
	// failed, which is how new partitions are found. Zero means 5 minutes.
	Expiry time.Duration
}

// topicIdleTime is how long a topic stays in the snapshot after its last user lets go.
const topicIdleTime = 5 * time.Minute

// longestBackoff keeps the growth of a backoff that means "never" from overflowing.
const longestBackoff = 365 * 24 * time.Hour

func (c Config) withDefaults() (Config, error) {
	if c.RefreshBackoff < 0 || c.Expiry < 0 {
		return c, fmt.Errorf("metadata: RefreshBackoff (%v) and Expiry (%v) cannot be negative; zero means the default", c.RefreshBackoff, c.Expiry)
	}
	c.RefreshBackoff = min(cmp.Or(c.RefreshBackoff, 100*time.Millisecond), longestBackoff)
	c.Expiry = cmp.Or(c.Expiry, 5*time.Minute)
	return c, nil
}
