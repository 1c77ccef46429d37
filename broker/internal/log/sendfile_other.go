//go:build !linux

package log

import (
	"io"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// sendfile leaves everything to the caller's plain copy.
func sendfile(io.Writer, vfs.File, int64, int64) (written int64, err error) { return 0, nil }
