package metrics

import (
	"sync"
	"time"
)

type stats struct{ sum, count, min, max float64 }

func (s *stats) merge(other stats) {
	switch {
	case other.count == 0:
	case s.count == 0:
		*s = other
	default:
		*s = stats{s.sum + other.sum, s.count + other.count, min(s.min, other.min), max(s.max, other.max)}
	}
}

type summary struct {
	recent, lifetime stats
	rate             float64
}

// sample covers the span with this number, counted from the series' birth.
type sample struct {
	number int64
	stats
}

type series struct {
	born time.Time
	span time.Duration

	mu       sync.Mutex
	samples  []sample // It is a ring, indexed by number.
	lifetime stats
	last     time.Time
	expired  bool
}

func newSeries(w Window, now time.Time) *series {
	return &series{born: now, last: now, span: w.Span, samples: make([]sample, w.Samples)}
}

// age is never negative, though the caller may have read the clock before the series was made.
func (s *series) age(now time.Time) time.Duration { return max(0, now.Sub(s.born)) }

// add reports false if the series has expired.
func (s *series) add(now time.Time, value float64) bool {
	number := int64(s.age(now) / s.span)
	one := stats{value, 1, value, value}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expired {
		return false
	}
	current := &s.samples[number%int64(len(s.samples))]
	if current.number < number {
		*current = sample{number: number}
	}
	current.merge(one)
	s.lifetime.merge(one)
	s.last = now
	return true
}

func (s *series) summarise(now time.Time) (got summary, live bool) {
	age := s.age(now)
	oldest := max(0, int64(age/s.span)-int64(len(s.samples))+1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.last) >= idleExpiry {
		s.expired = true
		return got, false
	}
	for _, sample := range s.samples {
		if sample.number >= oldest {
			got.recent.merge(sample.stats)
		}
	}
	// At least one span, so that a young series does not turn one value into a huge rate.
	covered := max(s.span, age-time.Duration(oldest)*s.span)
	got.rate = got.recent.sum / covered.Seconds()
	got.lifetime = s.lifetime
	return got, true
}
