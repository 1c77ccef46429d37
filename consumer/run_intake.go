package consumer

import (
	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/consumer/internal/handlers"
)

// The size of the chunks that the engine takes. One running handler keeps that much
// alive, so chunks are larger only while they are gone within moments.
const (
	leastChunkBytes = 16 << 10
	chunkBytes      = 256 << 10
	largeChunkBytes = 1 << 20
)

// intake gives a chunk to every partition that wants one, as far as the budget allows.
func (r *runner) intake(wants []*handlers.Partition) {
	for _, p := range wants {
		r.fetcher.Want(tenureOf(p).Partition)
	}
	for !r.stopped && r.fetcher.Ready() {
		mode, ok := r.makeRoom()
		if !ok {
			break
		}
		if chunk, ok := r.fetcher.Take(mode); ok {
			r.feed(r.tenures[chunk.Partition], &chunk)
		}
	}
	if len(wants) > 0 {
		r.engine.Do(func(s *handlers.Scheduler) { s.Dry(wants) })
	}
}

// makeRoom evicts stuck partitions if memory is short, and returns how to take the next chunk, if there is room for one.
func (r *runner) makeRoom() (mode fetch.Mode, ok bool) {
	for {
		var stuck *handlers.Partition
		r.engine.Do(func(s *handlers.Scheduler) {
			stuck, ok = s.Evict(), !s.Full()
			share := max(s.Share(), min(leastChunkBytes, r.cfg.Fetch.decodedBytes()/4))
			mode = fetch.Mode{Bytes: min(share, chunkBytes), Hold: true, Detach: true, Idle: r.idle}
			if s.KeepsUp() {
				mode.Bytes, mode.Detach = min(share, largeChunkBytes), false
			}
		})
		if stuck == nil {
			return mode, ok
		}
		r.rewind(tenureOf(stuck))
	}
}

func (r *runner) idle(p *fetch.Partition) (idle bool) {
	r.engine.Do(func(s *handlers.Scheduler) { idle = s.Idle(r.tenures[p].work) })
	return idle
}

func (r *runner) feed(t *tenure, chunk *fetch.Chunk) {
	if err := r.assignment.inspect(r.life, t, chunk); err != nil {
		r.stop(err)
		return
	}
	// A store hears of the starting position before any handler can write a later one to it.
	reserve := chunk.Moved && r.cfg.Offsets != nil && r.commits.needsRenewal(t, false)
	r.engine.Do(func(s *handlers.Scheduler) {
		if reserve {
			s.Reserve(t.work)
		}
		s.Feed(t.work, handlers.Chunk{
			Records: chunk.Records, Finished: chunk.Finished, Topic: chunk.Topic,
			Version: chunk.Version, FetchedAt: chunk.FetchedAt, Moved: chunk.Moved,
		})
	})
	t.Received()
}

// afterDrain moves on a partition whose drain has ended: to its last round, or after a pause or a seek, back to reading.
func (r *runner) afterDrain(t *tenure) {
	if !r.has(t) {
		return
	}
	var ended, last bool
	r.engine.Do(func(*handlers.Scheduler) { ended, last = t.work.Drained() })
	switch {
	case !ended:
	case last:
		r.drained = append(r.drained, t)
	default:
		r.rewind(t)
	}
}

// rewind has the fetcher give again the unfinished records of a partition that the engine has stopped working on.
func (r *runner) rewind(t *tenure) {
	r.fetcher.Hold(t.Partition)
	r.mu.Lock() // so that Status sees the records in one place or the other
	var back handlers.Rewound
	r.engine.Do(func(s *handlers.Scheduler) { back = s.Rewind(t.work) })
	r.unread(t, back)
	r.mu.Unlock()
	if back.Abandoned.To > back.Progress.Offset && t.SoughtSince(back.Version) {
		r.logger().Warn("consumer follows a seek with records unfinished", "topic", t.Topic, "partition", t.TopicPartition.Partition,
			"from", back.Progress.Offset, "through", back.Abandoned.To-1)
	}
}

func (r *runner) unread(t *tenure, back handlers.Rewound) {
	if back.Behind {
		r.fetcher.Unread(t.Partition, back.Version, back.Progress)
	}
}
