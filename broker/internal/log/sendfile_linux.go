package log

import (
	"io"
	"net"
	"syscall"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// sendfile sends what it can of a range of a file, and leaves the rest to the
// caller's plain copy, which also finds out whether the file or the socket failed.
// It names the position, as io.Copy would use the one that all readers of the file share.
func sendfile(w io.Writer, file vfs.File, position, length int64) (written int64, err error) {
	// Only a TCPConn will do, as a wrapper that embeds a connection may change what is written.
	conn, isSocket := w.(*net.TCPConn)
	source, isFile := file.(interface{ Fd() uintptr })
	if !isSocket || !isFile {
		return 0, nil
	}
	socket, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	from := int(source.Fd()) // The descriptor is valid while the caller holds the file.
	err = socket.Write(func(to uintptr) (done bool) {
		for written < length {
			at := position + written
			n, err := syscall.Sendfile(int(to), from, &at, int(min(length-written, 1<<30)))
			switch {
			case n > 0:
				written += int64(n)
			case err == syscall.EAGAIN:
				return false
			case err != syscall.EINTR:
				return true
			}
		}
		return true
	})
	return written, err
}
