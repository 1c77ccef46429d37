package broker_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/internal/seam"
)

// startTemporary starts a broker that keeps nothing, on the real disk and a network in memory.
func startTemporary(t *testing.T, listen, dataDir string) (*rig, *rawClient) {
	r := newRig(t)
	r.config.Listen, r.config.DataDir = listen, dataDir
	seams := seam.From(r.build())
	seams.Disk = nil
	check(t, r.Start(seam.With(t.Context(), seams)))
	return r, r.connect()
}

func useTempDir(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir) // Windows reads this one.
	return dir
}

func TestABrokerThatKeepsNothingIsTheSameClusterAtItsAddress(t *testing.T) {
	useTempDir(t)
	synctest.Test(t, func(t *testing.T) {
		r, w := startTemporary(t, "127.0.0.1:7000", "")
		id, producerID := r.ClusterID(), w.producerID()
		r.stop()
		time.Sleep(time.Millisecond)
		r, w = startTemporary(t, "127.0.0.1:7000", "")
		equal(t, "cluster id", r.ClusterID(), id)
		if next := w.producerID(); next <= producerID {
			t.Errorf("producer id %d follows %d, which a producer may still have", next, producerID)
		}
		if other, _ := startTemporary(t, "127.0.0.1:7001", ""); other.ClusterID() == id {
			t.Errorf("a broker at another address has the id %s too", id)
		}
	})
}

func TestOnlyAKilledBrokersTemporaryDirectoryIsRemoved(t *testing.T) {
	tmp := useTempDir(t)
	names := func() []string {
		found, err := filepath.Glob(filepath.Join(tmp, "*"))
		check(t, err)
		return found
	}
	_, w := startTemporary(t, "127.0.0.1:7000", "")
	w.create("t", 1)
	w.produce("t", batchOf("kept"))
	running := names()[0]
	// A copy of a running broker's directory is what a kill leaves.
	killed, rescued, stranger := filepath.Join(tmp, "ottla-killed"), filepath.Join(tmp, "ottla-rescued"), filepath.Join(tmp, "ottla-stranger")
	for _, dir := range []string{killed, rescued, stranger} {
		check(t, os.Mkdir(dir, 0o700))
	}
	check(t, os.CopyFS(killed, os.DirFS(running)))
	check(t, os.CopyFS(rescued, os.DirFS(running)))
	r, w := startTemporary(t, "127.0.0.1:7001", rescued)
	equal(t, "rescued records", w.values("t"), []string{"kept"})
	r.stop()

	r, _ = startTemporary(t, "127.0.0.1:7002", "")
	r.stop()
	equal(t, "directories", names(), []string{running, rescued, stranger})
}
