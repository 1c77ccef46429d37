package handlers

import "time"

const (
	// quickCall is the mean time of a handler, for each record, below which a
	// partition runs one job at a time. Making and ending a task costs a good part of it.
	quickCall = time.Microsecond
	// busyCall takes its place while there are partitions enough to keep every processor
	// busy. A handler that is so quick waits for no I/O, so more jobs at once would gain nothing.
	busyCall = 10 * time.Microsecond
	// paceRecords is how many records that mean is taken over.
	paceRecords = 256
	// stallTime is how long a job that was expected to be quick can hold up the other keys of its partition.
	stallTime = time.Millisecond
	// turnTime is how long one direct job may keep a worker from the other partitions.
	turnTime = 50 * time.Millisecond
)

// pace follows how long handlers take. It begins as not quick.
type pace struct {
	quick   bool
	limit   time.Duration // that made it quick
	records int
	took    time.Duration
}

// add notes how long a job took. The function says whether the partitions alone would keep every processor busy.
func (p *pace) add(records int, took time.Duration, fillsProcessors func() bool) {
	p.records += records
	p.took += took
	if p.records < paceRecords {
		return
	}
	mean, limit := p.took/time.Duration(p.records), quickCall
	if mean >= quickCall && mean < busyCall && fillsProcessors() {
		limit = busyCall
	}
	*p = pace{quick: mean < limit, limit: limit}
}

// Handled is how long handlers took for so many records.
type Handled struct {
	Records int
	Took    time.Duration
}
