package broker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

func (n *node) partitionsOnDisk() map[metadata.TopicPartition]logdir.Partition {
	found := map[metadata.TopicPartition]logdir.Partition{}
	for _, p := range n.logs.Partitions() {
		found[p.TopicPartition] = p
	}
	return found
}

// finishDeletions removes what an absence, a crash or a failing disk left of deleted
// topics, and lets the store forget them once nothing can be left.
func (n *node) finishDeletions() {
	if err := n.purgeDeleted(); err != nil && n.ctx.Err() == nil && !errors.Is(err, store.ErrExpired) {
		n.logger.Warn("could not finish deleting topics; the next start tries again", "error", err)
	}
}

func (n *node) purgeDeleted() error {
	deleted := n.view.Leftovers(n.id)
	if len(deleted) == 0 {
		return nil
	}
	err := n.refreshing.take(n.ctx, func() (err error) {
		names := map[string]bool{}
		for _, name := range deleted {
			names[name] = true
		}
		for _, p := range n.logs.Partitions() {
			// A power cut or damage can leave a directory without its id.
			unclaimed := p.TopicID == metadata.TopicID{} && names[p.Topic] && n.view.Topic(p.Topic) == nil
			if unclaimed || deleted[p.TopicID] != "" {
				err = errors.Join(err, n.logs.Delete(p.TopicPartition))
			}
		}
		if err != nil {
			n.filesLeft.Store(true)
		}
		return err
	})
	if n.filesLeft.Load() || err != nil || len(n.offlineDirs()) > 0 {
		return err
	}
	return n.editor().ForgetLeftovers(n.ctx, n.id, deleted)
}

func (n *node) offlineDirs() []logdir.Dir {
	return slices.DeleteFunc(n.logs.Dirs(), func(d logdir.Dir) bool { return d.Err == nil })
}

func (n *node) dirFailed(dir string, partitions []metadata.TopicPartition, cause error) {
	select {
	case <-n.rolesTaken:
	case <-n.ctx.Done():
		return
	}
	for _, tp := range partitions {
		n.replicas.SetOffline(tp, fmt.Errorf("log directory %s is offline: %w", dir, cause))
	}
	n.duties.noteAll()
	if len(n.offlineDirs()) == len(n.logs.Dirs()) {
		n.fail(fmt.Errorf("every log directory has failed, last %s: %w", dir, cause))
	}
}

func (n *node) disk() vfs.FS {
	if n.seams.NodeDisk != nil {
		return n.seams.NodeDisk(n.slot)
	}
	return n.host.disk
}

func (n *node) openLogDirs() (err error) {
	dirs := n.settings.logDirs
	if dirs == nil {
		dirs = []string{filepath.Join(n.host.dataDir, "node-"+strconv.Itoa(n.slot))}
	}
	n.logs, err = logdir.Open(logdir.Options{
		FS: n.disk(), Dirs: dirs, Logger: n.logger,
		CleanerBufferBytes: n.settings.cleanerBufferBytes, ProducerExpiry: n.settings.producerExpiry,
		OnOffline: n.dirFailed,
		Schedule: func(name string, delay time.Duration, task func()) {
			n.scheduler.Once(name, delay, func(context.Context) { task() })
		},
	})
	if err != nil {
		return err
	}
	n.suspect = n.logs.NeedsRecovery()
	n.onStop(func() error {
		// A clean close would hide from the next start what the ISRs have yet to learn.
		if n.suspect || errors.Is(context.Cause(n.ctx), errCrashed) {
			return n.logs.Abandon()
		}
		return n.logs.Close()
	})
	return nil
}

func (n *node) loadLogs(progress loadProgress) error {
	n.startReplication()
	recovering, message := n.logs.NeedsRecovery(), "loading logs"
	if recovering {
		message = "recovering logs"
		n.logger.Warn("the last stop was not clean; checking the ends of the logs")
	}
	progress(recovering, 0, 0)
	var mu sync.Mutex
	reported := time.Now()
	err := n.logs.Load(n.ctx, func(p logdir.Progress) {
		mu.Lock()
		defer mu.Unlock()
		progress(recovering, p.Done, p.Total)
		if time.Since(reported) >= progressInterval {
			reported = time.Now()
			n.logger.Info(message, "done", p.Done, "partitions", p.Total)
		}
	})
	// A clean stop vouches for nothing on a disk that has lost records since.
	n.suspect = n.suspect || slices.ContainsFunc(n.logs.Partitions(), func(p logdir.Partition) bool { return p.Log != nil && p.Log.CutShort() })
	return err
}
