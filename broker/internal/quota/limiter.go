package quota

import (
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"time"
)

// Window says over what time rates are measured.
type Window struct {
	Samples       int // Samples is quota.window.num.
	SampleSeconds int // SampleSeconds is quota.window.size.seconds.
}

func (w Window) sample() time.Duration { return time.Duration(w.SampleSeconds) * time.Second }

// shortest is the least time that a rate is measured over, and so allows a burst of that many seconds' worth.
func (w Window) shortest() time.Duration { return time.Duration(w.Samples-1) * w.sample() }

// Limiter enforces the quotas of one key on one node. It is safe for concurrent use.
type Limiter struct {
	key    string
	window Window
	seed   maphash.Seed

	mu      sync.Mutex
	meters  map[uint64]*meter // The key is a hash, as clients choose their ids, which can be long.
	sweepAt int               // Idle meters are dropped when there are this many.
}

// NewLimiter returns a limiter for the quotas with a key, such as ProducerByteRate.
func NewLimiter(key string, window Window) *Limiter {
	return &Limiter{key: key, window: window, seed: maphash.MakeSeed(), meters: map[uint64]*meter{}}
}

// Allowance is the quota that covers one client. The zero value has no limit.
type Allowance struct {
	limiter *Limiter
	rate    float64
	meter   uint64
}

// For returns what quotas allow a user with a client id.
func (l *Limiter) For(quotas Set, user, clientID string) Allowance {
	if len(quotas) == 0 {
		return Allowance{}
	}
	rate, sharedBy, ok := quotas.find(l.key, user, clientID)
	if !ok {
		return Allowance{}
	}
	return Allowance{l, rate, maphash.Comparable(l.seed, sharedBy)}
}

// Limited reports whether any quota covers the client.
func (a Allowance) Limited() bool { return a.limiter != nil }

// Burst returns the most bytes that a client which has been idle can take at once with no wait.
func (a Allowance) Burst() int {
	if !a.Limited() {
		return math.MaxInt32
	}
	return int(min(a.rate*a.limiter.window.shortest().Seconds(), math.MaxInt32))
}

// Charge counts bytes that have been taken, and returns how long the client has to wait to be within its quota again.
func (a Allowance) Charge(bytes int, now time.Time) (wait time.Duration) {
	wait, _ = a.charge(bytes, now, true)
	return wait
}

// TryCharge is Charge for bytes that can be held back. It counts them only if they are
// within the quota, or if the client has taken nothing for a whole window. The exception lets
// through a batch that is larger than the window allows, on which Kafka would stall for ever.
func (a Allowance) TryCharge(bytes int, now time.Time) (wait time.Duration, charged bool) {
	return a.charge(bytes, now, false)
}

func (a Allowance) charge(bytes int, now time.Time, always bool) (wait time.Duration, charged bool) {
	l := a.limiter
	if l == nil {
		return 0, true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	m := l.meterOf(a.meter, now)
	total, elapsed := m.measure(now, l.window)
	millis := 1000*(total+float64(bytes))/a.rate - float64(elapsed.Milliseconds())
	wait = time.Duration(math.Round(min(max(millis, 0), math.MaxInt32))) * time.Millisecond
	charged = always || wait == 0 || total == 0
	if charged && bytes > 0 {
		m.add(float64(bytes), now, l.window)
	}
	return wait, charged
}

func (l *Limiter) meterOf(key uint64, now time.Time) *meter {
	if m := l.meters[key]; m != nil {
		return m
	}
	if len(l.meters) >= l.sweepAt {
		maps.DeleteFunc(l.meters, func(_ uint64, m *meter) bool {
			m.expire(now, l.window)
			return len(m.samples) == 0
		})
		l.sweepAt = 2*len(l.meters) + 64
	}
	m := &meter{}
	l.meters[key] = m
	return m
}

// meter measures a rate as Kafka does. Bytes count in full until their sample expires, and then not at
// all, so a client at its quota moves in bursts.
type meter struct {
	samples []sample // The oldest comes first.
}

type sample struct {
	first, last time.Time
	bytes       float64
}

func (m *meter) expire(now time.Time, w Window) {
	for len(m.samples) > 0 && now.Sub(m.samples[0].last) >= w.shortest()+w.sample() {
		m.samples = m.samples[1:]
	}
}

// measure returns the bytes in the window, and the time that they are spread over.
func (m *meter) measure(now time.Time, w Window) (bytes float64, elapsed time.Duration) {
	m.expire(now, w)
	for _, s := range m.samples {
		bytes += s.bytes
	}
	if len(m.samples) > 0 {
		elapsed = max(now.Sub(m.samples[0].first), 0)
	}
	if elapsed < w.shortest() {
		elapsed = w.shortest() + elapsed%w.sample()
	}
	return bytes, elapsed
}

func (m *meter) add(bytes float64, now time.Time, w Window) {
	if n := len(m.samples); n == 0 || now.Sub(m.samples[n-1].first) >= w.sample() {
		m.samples = append(m.samples, sample{first: now})
	}
	current := &m.samples[len(m.samples)-1]
	current.last = now
	current.bytes += bytes
}
