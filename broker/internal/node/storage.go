package node

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

// progressInterval is how often a long start reports on itself.
const progressInterval = time.Second

// storage is a node's log directories.
type storage struct {
	logs *logdir.Manager
	// events receives each failure of the directories, and each recovery.
	events chan storageEvent
	// suspect says that the logs may have lost their ends, and that the ISRs do not show it yet. The registrar owns it.
	suspect bool
	// filesLeft says that a deletion has failed. The store then lists the topic until the next start, in case its files remain.
	filesLeft atomic.Bool
}

// storageEvent is a change to what the log directories can serve. One that has no cause is a recovery.
type storageEvent struct {
	offline []metadata.TopicPartition
	cause   error
	fatal   bool // Every directory has failed for good.
}

func openStorage(p planned, disk vfs.FS, dataDir string) (*storage, error) {
	settings := p.settings.Static
	dirs := settings.LogDirs
	if dirs == nil {
		dirs = []string{filepath.Join(dataDir, "node-"+strconv.Itoa(p.slot))}
	}
	events := make(chan storageEvent)
	report := func(event storageEvent) {
		select {
		case events <- event:
		case <-p.ctx.Done():
		}
	}
	_, decompression := settings.Memory()
	logs, err := logdir.Open(logdir.Options{
		FS: disk, Dirs: dirs, Logger: p.logger, Decompression: log.NewBudget(decompression),
		CleanerBufferBytes: settings.CleanerBufferBytes, ProducerExpiry: settings.ProducerExpiry,
		OnOffline: func(partitions []metadata.TopicPartition, cause error) {
			report(storageEvent{offline: partitions, cause: cause})
		},
		OnOnline:    func() { report(storageEvent{}) },
		OnAllFailed: func(cause error) { report(storageEvent{cause: cause, fatal: true}) },
		Schedule: func(name string, delay time.Duration, task func()) {
			p.scheduler.Once(name, delay, func(context.Context) { task() })
		},
	})
	if err != nil {
		return nil, err
	}
	s := &storage{logs: logs, events: events, suspect: logs.NeedsRecovery()}
	p.cleanups.add(func() error {
		// A clean close would hide from the next start what the ISRs have yet to learn.
		if s.suspect || errors.Is(context.Cause(p.ctx), errCrashed) {
			return logs.Abandon()
		}
		return logs.Close()
	})
	return s, nil
}

func (s *storage) load(life lifetime, progress Progress) error {
	recovering, message := s.logs.NeedsRecovery(), "loading logs"
	if recovering {
		message = "recovering logs"
		life.logger.Warn("the last stop was not clean; checking the ends of the logs")
	}
	progress(recovering, 0, 0)
	var mu sync.Mutex
	reported := time.Now()
	err := s.logs.Load(life.ctx, func(p logdir.Progress) {
		mu.Lock()
		defer mu.Unlock()
		progress(recovering, p.Done, p.Total)
		if time.Since(reported) >= progressInterval {
			reported = time.Now()
			life.logger.Info(message, "done", p.Done, "partitions", p.Total)
		}
	})
	// A clean stop vouches for nothing on a disk that has lost records since.
	s.suspect = s.suspect || slices.ContainsFunc(s.logs.Partitions(), func(p logdir.Partition) bool { return p.Log != nil && p.Log.LostSyncedRecords() })
	return err
}

func (s *storage) partitions() map[metadata.TopicPartition]logdir.Partition {
	found := map[metadata.TopicPartition]logdir.Partition{}
	for _, p := range s.logs.Partitions() {
		found[p.TopicPartition] = p
	}
	return found
}

// offlineDirs counts the directories that have failed.
func (s *storage) offlineDirs() int {
	return len(slices.DeleteFunc(s.logs.Dirs(), func(d logdir.Dir) bool { return d.Err == nil }))
}

// removeLeftovers deletes the files of deleted topics, which it takes as names by id. The view must not change meanwhile.
func (s *storage) removeLeftovers(deleted map[[16]byte]string, view *controller.View) (err error) {
	names := map[string]bool{}
	for _, name := range deleted {
		names[name] = true
	}
	for _, p := range s.logs.Partitions() {
		// A power cut or damage can leave a directory without its id.
		unclaimed := p.TopicID == metadata.TopicID{} && names[p.Topic] && view.Topic(p.Topic) == nil
		if unclaimed || deleted[p.TopicID] != "" {
			err = errors.Join(err, s.logs.Delete(p.TopicPartition))
		}
	}
	if err != nil {
		s.filesLeft.Store(true)
	}
	return err
}
