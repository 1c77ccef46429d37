package log_test

import (
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can still choose another
	goleak.VerifyTestMain(m)
}

const dir = "/logs/orders-0"

var codecs = []compress.Codec{compress.None, compress.Gzip, compress.Snappy, compress.LZ4, compress.Zstd}

// fixture is a log on a disk in memory.
type fixture struct {
	*log.Log
	disk     *vfs.Mem
	config   log.Config
	tasks    Tasks
	messages Messages
	failures atomic.Int32
}

func newFixture(settings ...string) *fixture {
	f := &fixture{disk: vfs.NewMem(), config: Config(settings...)}
	Check(f.disk.MkdirAll("/logs"))
	Check(f.disk.SyncDir("/"))
	f.Log = Must(log.Create(f.env(f.disk), dir, metadata.TopicID{1}))
	f.SetConfig(f.config)
	return f
}

func (f *fixture) env(disk vfs.FS) *log.Env {
	return &log.Env{FS: disk, Logger: f.messages.Logger(), Schedule: f.tasks.Schedule, OnFailure: func(error) { f.failures.Add(1) }, MaxOpenFiles: 100}
}

func (f *fixture) open(checkpoint log.Offsets) (err error) {
	if f.Log, err = log.Open(f.env(f.disk), dir, checkpoint); err == nil {
		f.SetConfig(f.config)
		f.SetHighWatermark(f.EndOffset())
	}
	return err
}

func (f *fixture) restart() {
	Check(f.Close())
	Check(f.open(f.Offsets()))
}

func (f *fixture) kill() { f.disk, f.tasks = f.disk.Kill(), Tasks{} }

func (f *fixture) killAndRestart() {
	f.kill()
	Check(f.open(log.Offsets{}))
}

// fill commits records of about 100 bytes, one a batch, and returns all that the log holds.
func (f *fixture) fill(n int) []Record {
	for range n {
		Put(f.Log, fmt.Sprint("key", f.EndOffset()), strings.Repeat("v", 25))
	}
	return Records(f.Log)
}

// files returns the paths of the files with a suffix.
func (f *fixture) files(suffix string) (paths []string) {
	for _, entry := range Must(f.disk.ReadDir(dir)) {
		if strings.HasSuffix(entry.Name, suffix) {
			paths = append(paths, filepath.Join(dir, entry.Name))
		}
	}
	return paths
}

func (f *fixture) edit(path string, change func([]byte) []byte) {
	Check(vfs.WriteFile(f.disk, path, change(Must(vfs.ReadFile(f.disk, path)))))
}

func segmentPath(base int64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", base, suffix))
}

func timed(times ...int64) (records []Record) {
	for _, time := range times {
		records = append(records, Record{Key: "k", Value: "v", Time: time})
	}
	return records
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantCode(t testing.TB, err error, code protocol.Error) log.Error {
	t.Helper()
	refusal, ok := errors.AsType[*log.Error](err)
	if !ok || refusal.Code != code || !errors.Is(err, code) {
		t.Fatalf("got the error %v, want a *log.Error with %v", err, code)
	}
	return *refusal
}
