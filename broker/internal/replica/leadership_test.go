package replica

import (
	"slices"
	"testing"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
)

// script is node 0 leading nodes 1 and 2, with a clock.
type script struct {
	leadership
	t   *testing.T
	now time.Time
}

func newScript(t *testing.T, end int64, isr ...int32) *script {
	s := &script{t: t, now: time.Unix(1e9, 0)}
	s.leadership = leadership{epochStart: end, end: end, maxLag: simulatedLag, eligible: func(int32, int64) bool { return true }}
	s.storeISR(isr...)
	return s
}

func (s *script) storeISR(isr ...int32) {
	s.store(controller.Partition{Replicas: []int32{0, 1, 2}, ISR: isr, Version: s.stored.Version + 1}, 1, s.now)
}

func (s *script) fetch(node int32, offset int64) { s.fetched(s.follower(node), 1, 0, offset, s.now) }

func (s *script) expect(highWatermark int64, proposed ...int32) {
	s.t.Helper()
	var isr []int32
	if next, _ := s.review(s.now); next != nil {
		isr = next.isr
	}
	if s.highWatermark != highWatermark || !slices.Equal(isr, proposed) {
		s.t.Fatalf("got the high watermark %d and the proposal %v, want %d and %v", s.highWatermark, isr, highWatermark, proposed)
	}
}

func TestAFollowerThatIsAlwaysOneFetchBehindStaysInSync(t *testing.T) {
	s := newScript(t, 0, 0, 1)
	for end := int64(1); end < 100; end++ {
		s.now = s.now.Add(10 * time.Second)
		s.appended(end, s.now)
		s.fetch(1, end-1)
		s.expect(end - 1)
	}
}

func TestLagCountsFromTheFirstRecordThatAFollowerLacks(t *testing.T) {
	s := newScript(t, 0, 0, 1)
	s.fetch(1, 0)
	s.now = s.now.Add(time.Hour)
	s.expect(0)
	s.appended(1, s.now)
	s.now = s.now.Add(simulatedLag - 1)
	s.fetch(1, 0)
	s.expect(0)
	s.now = s.now.Add(1)
	s.expect(0, 0)
	s.storeISR(0)
	s.expect(1)
}

func TestAFollowerJoinsUnderSteadyWrites(t *testing.T) {
	s := newScript(t, 0, 0)
	s.appended(10, s.now)
	s.fetch(1, 0)
	s.appended(20, s.now)
	s.fetch(1, 10)
	s.appended(30, s.now)
	s.expect(20)
	s.fetch(1, 20)
	s.expect(20, 0, 1)
}

func TestAFollowerJoinsOnlyFromTheStartOfTheEpoch(t *testing.T) {
	s := newScript(t, 10, 0, 1)
	s.fetch(2, 9)
	s.expect(0)
	s.fetch(2, 10)
	s.expect(0, 0, 1, 2)
}

func TestAJoinerCountsUntilItIsCertainlyNotStored(t *testing.T) {
	for _, doubt := range []bool{false, true} {
		s := newScript(t, 0, 0)
		s.fetch(1, 0)
		s.expect(0, 0, 1)
		s.appended(5, s.now)
		if doubt {
			s.lost(s.now)
			s.now = s.now.Add(proposalPause)
			s.expect(0, 0, 1)
		}
		s.eligible = func(int32, int64) bool { return false }
		s.refused(s.now)
		if doubt {
			s.now = s.now.Add(proposalPause)
			s.expect(0, 0)
			s.storeISR(0)
		}
		s.expect(5)
	}
}
