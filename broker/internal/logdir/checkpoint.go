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
	stale   bool // the files may hold something else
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

func (m *Manager) readCheckpoints(d *directory) error {
	d.checkpoints = checkpoints{offsets: map[metadata.TopicPartition]log.Offsets{}}
	for _, file := range checkpointFiles() {
		data, err := vfs.ReadFile(m.options.FS, d.file(file.name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		entries, ok := decodeCheckpoint(string(data))
		if !ok {
			m.options.Logger.Warn("rebuilding a checkpoint that cannot be read from the logs", "file", d.file(file.name))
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

// writeCheckpoints replaces the files whose content has changed. The caller holds mu.
func (m *Manager) writeCheckpoints(d *directory) error { return m.writeOffsets(d, m.currentOffsets(d)) }

// writeStarts is writeCheckpoints for the logs' starts alone. The other offsets move with every append, and can wait.
func (m *Manager) writeStarts(d *directory) error {
	now := m.currentOffsets(d)
	if d.checkpoints.stale {
		return m.writeOffsets(d, now)
	}
	next := maps.Clone(d.checkpoints.offsets)
	for name, current := range now {
		if saved := next[name]; saved.Start != current.Start {
			saved.Start = current.Start
			next[name] = saved
		}
	}
	return m.writeOffsets(d, next)
}

func (m *Manager) writeOffsets(d *directory, next map[metadata.TopicPartition]log.Offsets) error {
	saved := &d.checkpoints
	if !saved.stale && maps.Equal(saved.offsets, next) {
		return nil
	}
	var err error
	for _, file := range checkpointFiles() {
		if err == nil && (saved.stale || !file.covers(saved.offsets, next) || !file.covers(next, saved.offsets)) {
			err = vfs.SwapFile(m.options.FS, d.file(file.name), []byte(file.encode(next)))
		}
	}
	if err == nil {
		err = m.options.FS.SyncDir(d.path)
	}
	saved.stale = err != nil
	if err == nil {
		saved.offsets = next
	}
	return m.check(d, err)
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

func (m *Manager) currentOffsets(d *directory) map[metadata.TopicPartition]log.Offsets {
	all := make(map[metadata.TopicPartition]log.Offsets, len(d.checkpoints.offsets))
	for name, candidates := range m.partitions {
		for _, p := range candidates {
			if p.dir != d {
				continue
			}
			offsets := d.checkpoints.offsets[name] // a damaged log keeps what it had
			if p.log != nil {
				offsets = p.log.Offsets()
			}
			if offsets != (log.Offsets{}) {
				all[name] = offsets
			}
		}
	}
	return all
}
