package main

import (
	"runtime"
	"slices"
	"time"
)

// cost is what this whole process spent on something, its collector included.
type cost struct {
	wall, cpu   time.Duration
	allocations uint64
}

// measure runs work on a freshly collected heap.
func measure(work func() error) (cost, error) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	cpu, start := processCPU(), time.Now()
	err := work()
	spent := cost{wall: time.Since(start), cpu: processCPU() - cpu}
	runtime.ReadMemStats(&after)
	spent.allocations = after.Mallocs - before.Mallocs
	return spent, err
}

// median returns the middle value, or the upper of the middle two.
func median[T ~int | ~int64 | ~float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
