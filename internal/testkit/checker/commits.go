package checker

import (
	"context"
	"sync"
	"time"
)

// watchCommits looks at the groups' offsets from time to time, until stop is called.
func (r *run) watchCommits() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		known := map[commit]int64{}
		for sleep(ctx, 700*time.Millisecond) == nil {
			r.noteCommits(known)
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// noteCommits adds an event for each offset that differs from what is known, and updates that.
// It leaves out lossy topics, where it is not known which log an offset belongs to.
func (r *run) noteCommits(known map[commit]int64) {
	for _, d := range r.plan.duties() {
		if d.group == "" || d.promise == insertedOnce || d.promise == queued || d.topics[0].lossy {
			continue
		}
		offsets := r.cluster.Committed(d.group)
		for at, offset := range known {
			if _, still := offsets[at.TopicPartition]; at.group == d.group && !still {
				r.add(event{actor: d.group, kind: expired, group: d.group, place: place{at.TopicPartition, offset}})
				delete(known, at)
			}
		}
		for tp, offset := range offsets {
			at := commit{d.group, tp}
			if before, ok := known[at]; !ok || before != offset {
				r.add(event{actor: d.group, kind: stored, group: d.group, place: place{tp, offset}})
				known[at] = offset
			}
		}
	}
}
