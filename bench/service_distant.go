package main

import (
	"context"
	"time"

	"github.com/ottla/ottla/internal/testkit/distant"
)

const distantRoundTrip = 20 * time.Millisecond

// raceDistant writes and reads records of 1 KiB across a round trip. The times
// include connecting, and joining a group.
func raceDistant(partitions int) func(context.Context, *env, *heat) error {
	return func(ctx context.Context, e *env, h *heat) error {
		h.partitions, h.count = partitions, e.size(150_000, 500)
		h.values = [][]byte{letters(1 << 10)}
		h.dial = distant.Dial(nil, distantRoundTrip)
		h.byRate = true
		// Run commits on a timer, as franz-go does here. The loop with Poll waits for a commit after each batch.
		if name := ottlaName + ", Run"; e.wantsClient(name) {
			h.field = append(h.field, contender{name: name, consume: runWithOttla})
		}
		return h.repeat(ctx, e, (*heat).stream)
	}
}
