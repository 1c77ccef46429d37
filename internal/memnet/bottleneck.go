package memnet

import (
	"net"
	"slices"
	"sync"
	"time"
)

// stepsPerSecond is how finely a rate is cut, and so how long one connection can make another wait.
const stepsPerSecond = 50

// Bottleneck holds up the bytes that pass through it, which wait in the writer's
// buffer as they do in a system's. The connections that share one share its rate.
type Bottleneck struct {
	// Rate is in bytes a second. At 0 nothing passes, not even the news of a Close.
	Rate int
	// OnWrite, unless nil, is called for each write that meets it. It must not block.
	OnWrite func()

	mu        sync.Mutex
	busyUntil time.Time
}

// reserve takes the next turn for up to size bytes, and says how many will have passed by when.
func (b *Bottleneck) reserve(size int) (int, time.Time) {
	size = min(size, max(b.Rate/stepsPerSecond, 1))
	b.mu.Lock()
	defer b.mu.Unlock()
	if now := time.Now(); b.busyUntil.Before(now) {
		b.busyUntil = now
	}
	b.busyUntil = b.busyUntil.Add(time.Duration(size) * time.Second / time.Duration(b.Rate))
	return size, b.busyUntil
}

// Obstruct puts what a connection of a Network reads, and what it writes, through
// bottlenecks until remove is called. Either may be nil.
func Obstruct(socket net.Conn, reads, writes *Bottleneck) (remove func()) {
	c := socket.(*conn)
	c.in.add(reads)
	c.out.add(writes)
	return func() {
		c.in.remove(reads)
		c.out.remove(writes)
	}
}

func (s *stream) add(b *Bottleneck) {
	if b == nil {
		return
	}
	s.update(func() {
		s.bottlenecks = append(s.bottlenecks, b)
		slices.SortFunc(s.bottlenecks, func(a, b *Bottleneck) int { return a.Rate - b.Rate })
	})
}

func (s *stream) remove(b *Bottleneck) {
	s.update(func() {
		s.bottlenecks = slices.DeleteFunc(s.bottlenecks, func(other *Bottleneck) bool { return other == b })
		s.reserved = 0
	})
}

func (s *stream) isSilent() bool { return len(s.bottlenecks) > 0 && s.bottlenecks[0].Rate == 0 }

// readable returns how many bytes have reached the reader. If none has, it may know when some will.
func (s *stream) readable() (size int, at time.Time) {
	switch {
	case len(s.bottlenecks) == 0:
		return s.data.Len(), time.Time{}
	case s.isSilent(), s.data.Len() == 0:
		return 0, time.Time{}
	case s.reserved == 0:
		s.reserved, s.reservedAt = s.bottlenecks[0].reserve(s.data.Len())
	}
	if passed(s.reservedAt) {
		return s.reserved, time.Time{}
	}
	return 0, s.reservedAt
}
