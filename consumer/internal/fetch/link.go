package fetch

// No record of a reply can be read until all of it has arrived, so a fetch asks
// for no more than the link to its node carries in about a second. A broker sends
// one whole batch regardless.

import (
	"errors"
	"time"

	"github.com/ottla/ottla/internal/conn"
)

const (
	transferTime = time.Second
	// fastestGrowth limits what is inferred from one reply, which may have come out of a buffer.
	fastestGrowth = 16
	smallestFetch = 16 << 10
)

// transfer is the size of one reply, and the time from its first byte to its last.
// That leaves out the round trip and the broker's waiting, which a smaller fetch would not shorten.
type transfer struct {
	bytes int
	took  time.Duration
}

func (t *transfer) note(bytes int, took time.Duration) { t.bytes, t.took = bytes, took }

// capacity is how many bytes a link carries in transferTime. It is zero until a reply has told.
type capacity int

func (c *capacity) bytes() int {
	if *c == 0 {
		return usualBatch
	}
	return int(*c)
}

func (c *capacity) learn(t transfer) {
	carried := int64(t.bytes) * int64(transferTime) / int64(max(t.took, transferTime/fastestGrowth))
	if t.took <= transferTime {
		carried = max(carried, int64(c.bytes())) // A small, quick reply is no reason to ask for less.
	}
	*c = capacity(min(max(carried, smallestFetch), largestFetch))
}

// backdate counts the time for which a connection was silent as part of the trouble.
func (r *retryState) backdate(cause error) {
	if silent, ok := errors.AsType[*conn.SilenceError](cause); ok && silent.Since.Before(r.since) {
		r.since = silent.Since
	}
}
