package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// Each benchmark checks its own results, so a quick run shows that it works.
func TestEveryBenchmarkRunsAtItsQuickSize(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(benchmarks)) {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			var out strings.Builder
			e := &env{quick: true, out: &out}
			defer e.close()
			if err := benchmarks[name].run(ctx, e); err != nil {
				t.Error(err)
			}
			if out.Len() == 0 {
				t.Error("it printed nothing")
			}
			t.Log("\n" + out.String())
		})
	}
}
