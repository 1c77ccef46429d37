package logdir

import "github.com/ottla/ottla/broker/internal/vfs"

// Space returns the size of the volume that holds a log directory, and how much of it is free to use. Both are -1 if that is not known.
func (m *Manager) Space(dir string) (total, usable int64) {
	total, usable, err := vfs.Space(m.options.FS, dir)
	if err != nil {
		return -1, -1
	}
	return total, usable
}
