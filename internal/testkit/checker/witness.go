package checker

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// witness is the test as the cluster sees it. It puts the cluster's complaints in the history.
type witness struct {
	testing.TB
	history *history
	failed  atomic.Bool

	// Owned by the run's own goroutine.
	logged   strings.Builder
	cleanups []func()
}

func (w *witness) Helper()                         {}
func (w *witness) Failed() bool                    { return w.failed.Load() }
func (w *witness) Logf(format string, args ...any) { fmt.Fprintf(&w.logged, format, args...) }
func (w *witness) Cleanup(f func())                { w.cleanups = append(w.cleanups, f) }

func (w *witness) Errorf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if strings.Contains(text, "there is no such member") { // it left between the look and the blow
		w.history.say("cluster", noted, "%s", text)
		return
	}
	w.failed.Store(true)
	w.history.say("cluster", stalled, "%s", text)
}

func (w *witness) Fatalf(format string, args ...any) {
	w.Errorf(format, args...)
	runtime.Goexit()
}

// attempt runs f where Fatalf can end it, and reports whether it got to its end.
func (w *witness) attempt(f func()) (finished bool) {
	var running sync.WaitGroup
	running.Go(func() {
		f()
		finished = true
	})
	running.Wait()
	return finished
}

func (w *witness) cleanUp() {
	for _, cleanup := range slices.Backward(w.cleanups) {
		cleanup()
	}
}
