package logdir

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

// checkpoints is what a directory's four checkpoint files hold. A missing entry means zero.
type checkpoints struct {
	offsets map[metadata.TopicPartition]log.Offsets
	stale   bool // The files may hold something other than offsets.
}

type checkpointFile struct {
	name  string
	field func(*log.Offsets) *int64
}

func checkpointFiles() []checkpointFile {
	return []checkpointFile{
		{"recovery-point-offset-checkpoint", func(o *log.Offsets) *int64 { return &o.RecoveryPoint }},
		{"replication-offset-checkpoint", func(o *log.Offsets) *int64 { return &o.HighWatermark }},
		{"log-start-offset-checkpoint", func(o *log.Offsets) *int64 { return &o.Start }},
		{"cleaner-offset-checkpoint", func(o *log.Offsets) *int64 { return &o.Cleaned }},
	}
}

func (d *directory) readCheckpoints() error {
	d.checkpoints = checkpoints{offsets: map[metadata.TopicPartition]log.Offsets{}}
	for _, file := range checkpointFiles() {
		data, err := vfs.ReadFile(d.env.FS, d.file(file.name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		entries, ok := decodeCheckpoint(string(data))
		if !ok {
			d.env.Logger.Warn("rebuilding a checkpoint that cannot be read from the logs", "file", d.file(file.name))
			d.checkpoints.stale = true
		}
		for name, offset := range entries {
			offsets := d.checkpoints.offsets[name]
			*file.field(&offsets) = offset
			d.checkpoints.offsets[name] = offsets
		}
	}
	return nil
}

func decodeCheckpoint(text string) (entries map[metadata.TopicPartition]int64, ok bool) {
	fields := strings.Fields(text)
	if len(fields)%3 != 2 || fields[0] != "0" || fields[1] != strconv.Itoa(len(fields)/3) {
		return nil, false
	}
	entries = make(map[metadata.TopicPartition]int64, len(fields)/3)
	for entry := range slices.Chunk(fields[2:], 3) {
		number, numberErr := strconv.ParseUint(entry[1], 10, 31)
		offset, offsetErr := strconv.ParseUint(entry[2], 10, 63)
		if numberErr != nil || offsetErr != nil {
			return nil, false
		}
		entries[metadata.TopicPartition{Topic: entry[0], Partition: int32(number)}] = int64(offset)
	}
	return entries, true
}

func (f checkpointFile) encode(all map[metadata.TopicPartition]log.Offsets) string {
	var lines []string
	for name, offsets := range all {
		if offset := *f.field(&offsets); offset != 0 {
			lines = append(lines, fmt.Sprintf("%s %d %d\n", name.Topic, name.Partition, offset))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("0\n%d\n%s", len(lines), strings.Join(lines, ""))
}

// writeCheckpoints replaces the files whose content has changed. The caller holds the manager's mu.
func (d *directory) writeCheckpoints() error { return d.writeOffsets(d.currentOffsets()) }

// writeStarts is writeCheckpoints for the logs' starts alone. The other offsets move with every append, and can wait.
func (d *directory) writeStarts() error {
	now := d.currentOffsets()
	if d.checkpoints.stale {
		return d.writeOffsets(now)
	}
	next := maps.Clone(d.checkpoints.offsets)
	for name, current := range now {
		if saved := next[name]; saved.Start != current.Start {
			saved.Start = current.Start
			next[name] = saved
		}
	}
	return d.writeOffsets(next)
}

func (d *directory) writeOffsets(next map[metadata.TopicPartition]log.Offsets) error {
	saved := &d.checkpoints
	if !saved.stale && maps.Equal(saved.offsets, next) {
		return nil
	}
	var err error
	for _, file := range checkpointFiles() {
		if err == nil && (saved.stale || !file.covers(saved.offsets, next) || !file.covers(next, saved.offsets)) {
			err = vfs.SwapFile(d.env.FS, d.file(file.name), []byte(file.encode(next)))
		}
	}
	if err == nil {
		err = d.env.FS.SyncDir(d.path)
	}
	saved.stale = err != nil
	if err == nil {
		saved.offsets = next
	}
	return d.check(err)
}

// covers reports whether a has the file's offset of every partition in b.
func (f checkpointFile) covers(a, b map[metadata.TopicPartition]log.Offsets) bool {
	var inA, inB log.Offsets
	for name := range b {
		inA, inB = a[name], b[name]
		if *f.field(&inA) != *f.field(&inB) {
			return false
		}
	}
	return true
}

func (d *directory) currentOffsets() map[metadata.TopicPartition]log.Offsets {
	all := make(map[metadata.TopicPartition]log.Offsets, len(d.checkpoints.offsets))
	for p := range d.partitions {
		offsets := d.checkpoints.offsets[p.name] // A log that could not be loaded keeps what it had.
		if p.log != nil {
			offsets = p.log.Offsets()
		}
		if offsets != (log.Offsets{}) {
			all[p.name] = offsets
		}
	}
	return all
}
