package logdir_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	orders0, orders1 = orders(0), orders(1)
	ordersID         = metadata.TopicID{1}
)

func orders(n int) metadata.TopicPartition {
	return metadata.TopicPartition{Topic: "orders", Partition: int32(n)}
}

// node is a manager on a disk in memory.
type node struct {
	*logdir.Manager
	disk      *vfs.Mem
	tasks     Tasks
	messages  Messages
	offline   []metadata.TopicPartition
	comebacks int
	allFailed error
}

func startNode(dirs ...string) *node {
	n := &node{disk: vfs.NewMem()}
	Check(n.open(dirs...))
	return n
}

func (n *node) options(dirs ...string) logdir.Options {
	return logdir.Options{
		FS: n.disk, Dirs: dirs, Logger: n.messages.Logger(), Schedule: n.tasks.Schedule, MaxOpenFiles: 100,
		OnOffline:   func(partitions []metadata.TopicPartition, _ error) { n.offline = partitions },
		OnOnline:    func() { n.comebacks++ },
		OnAllFailed: func(cause error) { n.allFailed = cause },
	}
}

func (n *node) open(dirs ...string) (err error) {
	n.Manager, err = load(n.options(dirs...))
	return err
}

func load(options logdir.Options) (*logdir.Manager, error) {
	m, err := logdir.Open(options)
	if err == nil {
		err = m.SetIdentity("cluster", 1)
	}
	if err == nil {
		err = m.Load(context.Background(), nil)
	}
	return m, err
}

func (n *node) ensure(name metadata.TopicPartition, settings ...string) *log.Log {
	return Must(n.Ensure(name, ordersID, Config(settings...)))
}

func (n *node) deleteRecords(l *log.Log, offset int64) (start int64, err error) {
	if start, err = l.DeleteBefore(offset); err == nil {
		err = n.SaveStarts(orders0)[0]
	}
	return start, err
}

func (n *node) read(path string) string { return string(Must(vfs.ReadFile(n.disk, path))) }

func (n *node) write(path, text string) {
	Check(n.disk.MkdirAll(filepath.Dir(path)))
	Check(vfs.WriteFile(n.disk, path, []byte(text)))
}

func (n *node) breakDir(dir string) {
	n.disk.SetFault(func(_ vfs.Op, path string) error {
		if strings.HasPrefix(filepath.ToSlash(path), dir) {
			return errors.New("input/output error")
		}
		return nil
	})
}

func subdirs(disk vfs.FS, dir string) (names []string) {
	for _, entry := range Must(disk.ReadDir(dir)) {
		if entry.IsDir {
			names = append(names, entry.Name)
		}
	}
	return names
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantStorageError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if !errors.Is(err, protocol.ErrKafkaStorageError) {
		t.Fatalf("got %v, want a storage error", err)
	}
	WantText(t, filepath.ToSlash(err.Error()), parts...)
}
