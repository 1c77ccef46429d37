package checker

import (
	"flag"
	"fmt"
	"runtime/debug"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

var (
	seeds     = flag.Uint64("seeds", 4, "how many schedules to run")
	firstSeed = flag.Uint64("first-seed", 1, "the seed of the first schedule")
	wanted    = flag.String("workload", "", "a workload that every schedule is to have")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // The heap is so small that by default the collector is hardly ever idle.
	goleak.VerifyTestMain(m)
}

func TestSchedules(t *testing.T) {
	var mu sync.Mutex
	total := Tally{}
	t.Cleanup(func() {
		t.Logf("events: %v", total)
		for _, needed := range []kind{struck, acked, committed, handled, stored} {
			if len(total) > 0 && total[string(needed)] == 0 {
				t.Errorf("no event says %q, so there was little to judge", needed)
			}
		}
	})
	for i := range *seeds {
		seed := *firstSeed + i
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			tally := Run(t, seed, *wanted)
			mu.Lock()
			defer mu.Unlock()
			for kind, count := range tally {
				total[kind] += count
			}
		})
	}
}
