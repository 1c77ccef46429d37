package node

import (
	"fmt"
	"os"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// dataDir is where a host keeps its store and its nodes' logs.
type dataDir struct {
	disk vfs.FS
	// path is empty if log.dirs stands in for a data directory.
	path      string
	temporary bool
}

// openDataDir makes a temporary directory if it is given no other place.
func openDataDir(disk vfs.FS, path string, logDirs []string) (dataDir, error) {
	if path != "" || logDirs != nil {
		return dataDir{disk: disk, path: path}, nil
	}
	path, err := os.MkdirTemp("", "ottla-")
	if err != nil {
		return dataDir{}, fmt.Errorf("make a temporary data directory: %w", err)
	}
	return dataDir{disk: vfs.NoSync(disk), path: path, temporary: true}, nil
}

func (d dataDir) close() error {
	if !d.temporary {
		return nil
	}
	return os.RemoveAll(d.path)
}
