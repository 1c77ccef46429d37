package output

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// ShowProgress keeps one line of a terminal up to date until stop is called. Short work shows nothing.
func ShowProgress(w io.Writer, wanted bool, describe func(elapsed time.Duration) string) (stop func()) {
	if !wanted || !IsTerminal(w) {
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

// Counter counts records for a progress line.
type Counter struct{ Records, Bytes atomic.Int64 }

// Add counts more records, with the size of their keys and values.
func (c *Counter) Add(records, bytes int) {
	c.Records.Add(int64(records))
	c.Bytes.Add(int64(bytes))
}

// Describe returns the line of progress.
func (c *Counter) Describe(elapsed time.Duration) string {
	records := c.Records.Load()
	return fmt.Sprintf("%d records, %v, %.0f records/s", records, ByteCount(c.Bytes.Load()), float64(records)/elapsed.Seconds())
}
