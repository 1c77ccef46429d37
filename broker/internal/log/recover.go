package log

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// errRecordsLost means that a failure did not pass without a trace. Only a start tells the cluster of such a loss.
var errRecordsLost = errors.New("the failure has cost it records")

// Recover abandons the log and opens its files again, as a start after a kill would. It
// returns a new log with the same settings and offsets, or fails if any record has gone.
func (l *Log) Recover() (*Log, error) {
	l.Abandon(errors.New("the log is being opened again after a failure"))
	l.mu.Lock()
	var unsynced []*segment
	if l.failed {
		unsynced = slices.DeleteFunc(slices.Clone(l.segments), func(s *segment) bool { return !s.writes.pending() })
	}
	l.mu.Unlock()
	for _, s := range unsynced {
		if err := writeAgain(l.env.FS, l.dir.offsetPath(s.base, logSuffix), s.syncedSize); err != nil {
			return nil, l.env.storageError(err)
		}
	}
	recovered, err := Adopt(l.env, l.dir.path(""), l.Offsets())
	if err != nil {
		return nil, err
	}
	if recovered.EndOffset() < l.EndOffset() {
		err := fmt.Errorf("the log of %s ended at offset %d and now ends at %d: %w", l.dir.partition, l.EndOffset(), recovered.EndOffset(), errRecordsLost)
		recovered.Abandon(err)
		return nil, StorageError(err)
	}
	recovered.SetConfig(l.Config())
	return recovered, nil
}

// writeAgain writes a file's bytes from a position on over themselves. After a failed sync
// the system may hold them only in its cache, and yet report the next sync as good.
func writeAgain(disk vfs.FS, path string, from int64) error {
	file, err := disk.Open(path)
	if err != nil {
		return ignoreMissing(err)
	}
	_, err = io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, never-from))
	return errors.Join(err, file.Close())
}
