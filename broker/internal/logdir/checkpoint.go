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
func (m *Manager) writeCheckpoints(d *directory) error {
	old, now := &d.checkpoints, m.currentOffsets(d)
	if !old.stale && maps.Equal(old.offsets, now) {
		return nil
	}
	var err error
	for _, file := range checkpointFiles() {
		if text := file.encode(now); err == nil && (old.stale || text != file.encode(old.offsets)) {
			err = vfs.SwapFile(m.options.FS, d.file(file.name), []byte(text))
		}
	}
	if err == nil {
		err = m.options.FS.SyncDir(d.path)
	}
	if old.stale = err != nil; err == nil {
		old.offsets = now
	}
	return m.check(d, err)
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
