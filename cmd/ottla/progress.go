package main

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// showProgress keeps one line of a terminal up to date until stop is called. Short work shows nothing.
func showProgress(w io.Writer, wanted bool, describe func(elapsed time.Duration) string) (stop func()) {
	if !wanted || !isTerminal(w) {
		return func() {}
	}
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() { drawProgress(w, done, describe) })
	return func() { close(done); drawing.Wait() }
}

// drawProgress overwrites with spaces, which every terminal understands.
func drawProgress(w io.Writer, done <-chan struct{}, describe func(time.Duration) string) {
	const interval = 500 * time.Millisecond
	ticker := time.NewTicker(interval)
	began := time.Now()
	width := 0
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			line := describe(time.Since(began))
			width = max(width, len(line))
			fmt.Fprintf(w, "%-*s\r", width, line)
		case <-done:
			if width > 0 {
				fmt.Fprintf(w, "%*s\r", width, "")
			}
			return
		}
	}
}

// tally counts records for a progress line.
type tally struct{ records, bytes atomic.Int64 }

func (t *tally) add(records, bytes int) {
	t.records.Add(int64(records))
	t.bytes.Add(int64(bytes))
}

func (t *tally) describe(elapsed time.Duration) string {
	records := t.records.Load()
	return fmt.Sprintf("%d records, %v, %.0f records/s", records, byteCount(t.bytes.Load()), float64(records)/elapsed.Seconds())
}
