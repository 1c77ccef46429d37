package logdir_test

import (
	"log/slog"
	"syscall"
	"testing"

	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// It lowers the limit of the whole process, so it must not run in parallel.
func TestPartitionsMayOutnumberTheProcesssFileLimit(t *testing.T) {
	const files = 96
	var limit syscall.Rlimit
	Check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	Check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: files, Max: limit.Max}))
	defer func() { Check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()

	m := Must(load(logdir.Options{FS: vfs.NoSync(vfs.OS()), Dirs: []string{t.TempDir()}, Logger: slog.New(slog.DiscardHandler)}))
	for i := range files + 10 {
		wantEqual(t, "offset", Put(Must(m.Ensure(orders(i), ordersID, Config())), "k", "v"), 0)
	}
	Check(m.Close())
}
