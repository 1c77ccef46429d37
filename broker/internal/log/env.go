package log

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// Env is what the logs of one log directory share. Every field is required.
type Env struct {
	FS     vfs.FS
	Logger *slog.Logger
	// Schedule runs task once, later and on another goroutine.
	Schedule func(name string, delay time.Duration, task func())
	// OnFailure hears of each I/O error that shows the disk to be broken, or that has
	// stopped a log. It is called with locks held, so it must not use a log.
	OnFailure func(error)
	// MaxOpenFiles is how many segment files may stay open between uses.
	MaxOpenFiles int
	// Decompression is shared by all the logs of a node.
	Decompression *Budget

	openFiles   atomic.Int64
	compressors sync.Map // It maps a compressorKey to its *compress.Compressor.
}

// Discard removes a directory that is no longer needed, now or as soon as the disk allows it.
func (e *Env) Discard(dir string) {
	e.removeEventually(func() error { return vfs.RemoveAll(e.FS, dir) }, time.Second)
}

// removeEventually is only for names that are never used again.
func (e *Env) removeEventually(remove func() error, pause time.Duration) {
	const longestPause = 5 * time.Minute
	if err := remove(); err != nil {
		e.Logger.Warn("could not remove a file that is no longer needed; trying again", "error", err, "after", pause)
		e.Schedule("log-removal", pause, func() { e.removeEventually(remove, min(2*pause, longestPause)) })
	}
}

// storageError wraps err for the caller, and reports it if the disk is at fault.
func (e *Env) storageError(err error) error {
	if breaksDisk(err) {
		e.OnFailure(err)
	}
	return StorageError(err)
}
