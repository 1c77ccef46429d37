package handlers

// A batch that spans partitions is one call for a job of each. The partitions
// then do not wait to fill by themselves: the line of them waits as a whole.

import "time"

// spanIsDue reports whether the partitions in line should have a call now, and otherwise arranges a look in time.
func (s *Scheduler) spanIsDue() bool {
	var first *Partition
	var oldest time.Time
	records := 0
	for _, p := range s.runnable {
		var since time.Time
		switch {
		case p.state != reading || !s.hasWork(p), len(p.ready) > 0 && p.ready[0].alone:
			return true
		case len(p.ready) > 0:
			since = p.ready[0].since
		default:
			since = p.input[0].since
		}
		records += p.waiting() + p.unread
		if records >= s.cfg.Size {
			return true
		}
		if first == nil || since.Before(oldest) {
			first, oldest = p, since
		}
	}
	// Records that are already fetched always fill it first.
	return s.wanting == 0 && (s.Full() || s.due(first, oldest.Add(s.cfg.Wait)))
}

// extend fills a job's call with jobs of the other partitions in line.
func (s *Scheduler) extend(job *Job) {
	if !s.cfg.Span || len(job.tasks) > 0 && job.tasks[0].alone {
		return
	}
	room := s.cfg.Size - job.Count
	for turns := len(s.runnable); turns > 0 && room > 0; turns-- {
		if other := s.startNext(room); other != nil {
			job.More = append(job.More, other)
			room -= other.Count
		}
	}
}
