package logdir_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func TestCleanStopKeepsEverythingThroughAPowerCut(t *testing.T) {
	for seed := range uint64(10) {
		n := startNode("/data/logs")
		l := n.ensure(orders0)
		for range 5 {
			Put(l, "k", "v")
		}
		Must(n.deleteRecords(l, 2))
		records := Records(l)
		Check(n.Close())
		Check(n.Close())
		n.disk = n.disk.Crash(seed)
		Check(n.open("/data/logs"))
		wantEqual(t, "records", Records(n.ensure(orders0)), records)
		wantEqual(t, "offsets", n.ensure(orders0).Offsets(), log.Offsets{Start: 2, HighWatermark: 5, RecoveryPoint: 5})
		wantEqual(t, "checkpoint", n.read("/data/logs/recovery-point-offset-checkpoint"), "0\n1\norders 0 5\n")
	}
}

func TestManyStartsShareOneCheckpoint(t *testing.T) {
	n := startNode("/logs")
	names := []metadata.TopicPartition{orders0, orders1, orders(2)}
	for _, name := range names {
		l := n.ensure(name)
		Put(l, "k", "v")
		Must(l.DeleteBefore(-1))
	}
	attempts, fault := 0, vfs.ErrFull
	n.disk.SetFault(func(op vfs.Op, path string) error {
		if op != vfs.OpCreate || !strings.Contains(path, "log-start-offset-checkpoint") {
			return nil
		}
		attempts++
		return fault
	})
	for _, err := range n.SaveStarts(names...) {
		wantStorageError(t, err, "no space")
	}
	fault = nil
	Check(errors.Join(n.SaveStarts(names...)...))
	wantEqual(t, "checkpoints tried, on a full disk and then with room", attempts, 2)

	n.disk = n.disk.Crash(1)
	Check(n.open("/logs"))
	for _, name := range names {
		wantEqual(t, "start", n.ensure(name).StartOffset(), 1)
	}
}

func TestOnlyAnUncleanStopNeedsRecovery(t *testing.T) {
	n := startNode("/logs")
	wantEqual(t, "new", n.NeedsRecovery(), false)
	Check(n.Close())
	Check(Must(logdir.Open(n.options("/logs"))).Close()) // a start that fails before Load
	Check(n.open("/logs"))
	wantEqual(t, "after a clean stop", n.NeedsRecovery(), false)
	n.disk = n.disk.Crash(0)
	Check(n.open("/logs"))
	wantEqual(t, "after a power cut", n.NeedsRecovery(), true)
}

func TestLoadShowsProgressAndCanBeCancelled(t *testing.T) {
	n := startNode("/logs")
	for i := range 3 {
		Put(n.ensure(orders(i)), "k", "v")
	}
	Check(n.Close())
	ctx, cancel := context.WithCancel(t.Context())
	m := Must(logdir.Open(n.options("/logs")))
	if err := m.Load(ctx, func(logdir.Progress) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled Load: %v", err)
	}
	Check(m.Close())

	var steps []logdir.Progress
	m = Must(logdir.Open(n.options("/logs")))
	Check(m.Load(t.Context(), func(p logdir.Progress) { steps = append(steps, p) }))
	wantEqual(t, "progress", steps, []logdir.Progress{{Done: 1, Total: 3}, {Done: 2, Total: 3}, {Done: 3, Total: 3}})
	wantEqual(t, "high watermark", m.Partitions()[2].Log.HighWatermark(), 1)
}

func TestKilledNodeWithATornTailAndGarbledFilesStarts(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, garbageBytes := range []int{0, 24, 101} {
		n := startNode("/logs")
		l := n.ensure(orders0, "segment.bytes=1000", "index.interval.bytes=100")
		for i := range 40 {
			if Put(l, "k", fmt.Sprint(i)); i == 30 {
				n.tasks.Run()
				n.Checkpoint()
			}
		}
		records := Records(l)
		n.disk = n.disk.Kill()
		var last string
		for _, dir := range []string{"/logs", "/logs/orders-0"} {
			for _, entry := range Must(n.disk.ReadDir(dir)) {
				if garbage := make([]byte, garbageBytes); strings.HasSuffix(entry.Name, "index") || strings.HasSuffix(entry.Name, "checkpoint") {
					Must(random.Read(garbage))
					n.write(dir+"/"+entry.Name, string(garbage))
				} else if strings.HasSuffix(entry.Name, ".log") {
					last = dir + "/" + entry.Name
				}
			}
		}
		n.write(last, n.read(last)[:len(n.read(last))-7])

		Check(n.open("/logs"))
		WantText(t, n.messages.Take(), "torn tail", filepath.Base(last), "recovery-point-offset-checkpoint", "leader-epoch-checkpoint")
		l = n.ensure(orders0)
		wantEqual(t, "records", Records(l), records[:39])
		wantEqual(t, "next offset", Put(l, "k", "v"), 39)
		Check(n.Close())
		Check(n.open("/logs"))
		wantEqual(t, "warnings at the next start", n.messages.Take(), "")
	}
}

func TestDamagedPartitionIsOfflineWhileOthersServe(t *testing.T) {
	n := startNode("/logs")
	for range 3 {
		Put(n.ensure(orders0), "k", "v")
		Put(n.ensure(orders1), "k", "v")
	}
	const path = "/logs/orders-0/00000000000000000000.log"
	Check(n.Close())
	damaged := strings.Repeat("\x00", 30) + n.read(path)[30:]
	n.write(path, damaged)
	for range 2 { // the first start must not forget the recovery point
		Check(n.open("/logs"))
		WantText(t, n.messages.Take(), "level=ERROR", "position 0")
		_, err := n.Ensure(orders0, ordersID, Config())
		wantStorageError(t, err, path, "position 0")
		wantEqual(t, "topic id", n.Partitions()[0].TopicID, ordersID)
		Put(n.ensure(orders1), "k", "v")
		Check(n.Close())
		wantEqual(t, "file", n.read(path), damaged)
	}
	Check(n.open("/logs"))
	Check(n.Delete(orders0))
	wantEqual(t, "first offset of a new log", Put(n.ensure(orders0), "k", "v"), 0)
}

func TestNewPartitionGoesToTheLeastLoadedDirectory(t *testing.T) {
	n := startNode("/a")
	n.ensure(orders0)
	n.ensure(orders1)
	Check(n.Close())
	Check(n.open("/a", "/b"))
	for i := 2; i < 6; i++ {
		n.ensure(orders(i))
	}
	wantEqual(t, "in b", subdirs(n.disk, "/b"), []string{"orders-2", "orders-3", "orders-5"})
}

func TestFailedDirectoryGoesOfflineWhileTheOthersServe(t *testing.T) {
	n := startNode("/a", "/b")
	inA, inB := n.ensure(orders0), n.ensure(orders1)
	n.ensure(orders(2))
	Put(inA, "k", "v")
	n.breakDir("/a")
	_, err := inA.Append(Batch(Plain(compress.None), Record{}), 0)
	wantStorageError(t, err, "input/output error")
	n.tasks.Run()
	wantEqual(t, "offline", n.offline, []metadata.TopicPartition{orders0, orders(2)})
	WantText(t, fmt.Sprint(n.Dirs()), "offline", "input/output error", "<nil>")
	_, err = n.Ensure(orders(2), ordersID, Config())
	wantStorageError(t, err, "/a is offline")

	Put(inB, "k", "v")
	n.ensure(orders(3))
	n.ensure(orders(4))
	wantEqual(t, "in b", subdirs(n.disk, "/b"), []string{"orders-1", "orders-3", "orders-4"})
	Check(n.Close())
	wantEqual(t, "open files", n.disk.OpenFiles(), 0)

	n.disk.SetFault(nil)
	Check(n.open("/a", "/b"))
	wantEqual(t, "records after the repair", len(Records(n.ensure(orders0))), 1)
}

func TestUnreadableMetaPropertiesStartsOfflineAndItsLogsAreNotReplaced(t *testing.T) {
	n := startNode("/a", "/b")
	Put(n.ensure(orders0), "k", "v")
	Check(n.Close())
	n.write("/a/meta.properties", "\x00\x01garbage")
	Check(n.open("/a", "/b"))
	WantText(t, fmt.Sprint(n.Dirs()[0].Err), "meta.properties cannot be read")
	_, err := n.Reopen(orders0, ordersID, Config())
	wantStorageError(t, err, "orders-0", "/a is offline")
	n.ensure(orders1)
	Check(n.Close())
	wantEqual(t, "file", n.read("/a/meta.properties"), "\x00\x01garbage")
	WantText(t, fmt.Sprint(n.open("/a")), "no log directory can be used")
}

func TestIdsAreKeptAndDisagreementsNameBoth(t *testing.T) {
	n := &node{disk: vfs.NewMem()}
	m, id := Must(logdir.Open(n.options("/a"))), logdir.NewID()
	wantEqual(t, "new identity", fmt.Sprintln(m.Identity()), " -1\n")
	Check(m.SetIdentity(id, 7))
	Check(m.Close())
	WantText(t, n.read("/a/meta.properties"), "version=1\n", "cluster.id="+id+"\n", "node.id=7\n", "directory.id=")
	if len(id) != 22 || id == logdir.NewID() {
		t.Errorf("NewID = %q", id)
	}

	m = Must(logdir.Open(n.options("/new", "/a")))
	wantEqual(t, "identity", fmt.Sprintln(m.Identity()), id+" 7\n")
	WantText(t, fmt.Sprint(m.SetIdentity("other", 7)), id, `"other"`, "meta.properties")
	WantText(t, fmt.Sprint(m.SetIdentity(id, 8)), "node id 7", "node id 8")
	Check(m.Close())

	for content, parts := range map[string][]string{
		"version=1\ncluster.id=other\nnode.id=7":                         {id, `"other"`, "/a/meta", "/b/meta"},
		"#old\nversion=0\ncluster.id=" + id + "\nbroker.id=3":            {"node id 7", "node id 3"},
		"version=1\ncluster.id=" + id + "\nottla.format.version=2":       {"data format version 2", "up to version 1"},
		"version=2\ncluster.id=" + id + "\nnode.id=7\nfrom.the.future=1": {"version 2", "newer broker"},
	} {
		n.write("/b/meta.properties", content)
		_, err := logdir.Open(n.options("/a", "/b")) // a failed Open must also leave nothing locked for the next
		WantText(t, filepath.ToSlash(fmt.Sprint(err)), parts...)
	}
}

func TestLockKeepsOutASecondBroker(t *testing.T) {
	options := logdir.Options{FS: vfs.OS(), Dirs: []string{t.TempDir()}}
	first := Must(logdir.Open(options))
	_, err := logdir.Open(options)
	WantText(t, fmt.Sprint(err), options.Dirs[0], "in use")
	Check(first.Close())
	Check(Must(logdir.Open(options)).Close())
}

func TestTopicIsDeletedUnderAReader(t *testing.T) {
	for dir, disk := range map[string]vfs.FS{"/logs": vfs.NewMem(), t.TempDir(): vfs.OS()} {
		m := Must(load(logdir.Options{FS: disk, Dirs: []string{dir}}))
		name := metadata.TopicPartition{Topic: strings.Repeat("t", 249)}
		l := Must(m.Ensure(name, ordersID, Config()))
		Put(l, "k", "old")
		slice := Must(l.Read(0, 1, 100, true))

		Check(m.Delete(name))
		if _, err := l.Read(0, 1, 100, true); !errors.Is(err, protocol.ErrNotLeaderOrFollower) {
			t.Errorf("read of a deleted log: %v", err)
		}
		wantEqual(t, "offset in a new topic of the name", Put(Must(m.Ensure(name, metadata.TopicID{2}, Config())), "k", "new"), 0)
		wantEqual(t, "value", Decode(Split(Must(slice.AppendTo(nil))), 0)[0].Value, "old")
		wantEqual(t, "directories during the read", len(subdirs(disk, dir)), 2)
		slice.Release()
		wantEqual(t, "directories after the read", subdirs(disk, dir), []string{name.Topic + "-0"})
		Check(m.Close())
	}
}

func TestAnotherTopicsDirectoryIsSetAsideAndOnlyAKnownPartitionAdoptsOneWithoutAnId(t *testing.T) {
	n := startNode("/logs")
	Put(n.ensure(orders0), "k", "v")
	Put(n.ensure(orders1), "k", "v")
	Put(n.ensure(orders(2)), "k", "v")
	Check(n.Close())
	Check(n.disk.Remove("/logs/orders-1/partition.metadata"))
	Check(n.disk.Remove("/logs/orders-2/partition.metadata"))
	for range 2 {
		Check(n.open("/logs"))
		for i, wantEnd := range []int64{0, 1} {
			l := Must(n.Reopen(orders(i), metadata.TopicID{2}, Config()))
			wantEqual(t, "end", l.EndOffset(), wantEnd)
			wantEqual(t, "id", l.TopicID(), metadata.TopicID{2})
		}
		wantEqual(t, "end of a new topic", Must(n.Ensure(orders(2), metadata.TopicID{2}, Config())).EndOffset(), 0)
		WantText(t, n.messages.Take(), "earlier topic", "-stray")
		Check(n.Close())
		wantEqual(t, "directories", len(subdirs(n.disk, "/logs")), 5)
	}
}

func TestPartitionInTwoDirectoriesIsOffline(t *testing.T) {
	n := startNode("/a")
	n.ensure(orders0)
	Check(n.Close())
	n.write("/b/orders-0/partition.metadata", n.read("/a/orders-0/partition.metadata"))
	Check(n.open("/a", "/b"))
	_, err := n.Ensure(orders0, ordersID, Config())
	wantStorageError(t, err, "/a/orders-0", "/b/orders-0")
}

func TestUnexplainedEntriesAreSkippedAndKept(t *testing.T) {
	n := &node{disk: vfs.NewMem()}
	strangers := []string{"lost+found/x", "orders-01/x", "orders-x/x", "please-delete/x", "__cluster_metadata-0/x", "notes-1", "backup-2024/x"}
	for _, name := range strangers {
		n.write("/logs/"+name, "mine")
	}
	n.write("/logs/orders-0."+strings.Repeat("a", 32)+"-delete/x", "")
	Check(n.open("/logs"))
	messages := n.messages.Take()
	for _, name := range strangers {
		WantText(t, messages, strings.TrimSuffix(name, "/x"))
		wantEqual(t, name, n.read("/logs/"+name), "mine")
	}
	wantEqual(t, "partitions", len(n.Partitions()), 0)
	wantEqual(t, "directories", len(subdirs(n.disk, "/logs")), 6)
	for _, name := range []metadata.TopicPartition{{Topic: "notes", Partition: 1}, {Topic: "backup", Partition: 2024}} {
		_, err := n.Ensure(name, ordersID, Config())
		wantStorageError(t, err, "in the way")
	}
	wantEqual(t, "files in the backup", len(Must(n.disk.ReadDir("/logs/backup-2024"))), 1)
}

func TestRetentionLeavesUnclaimedLogsAlone(t *testing.T) {
	n := startNode("/logs")
	Commit(n.ensure(orders0), Batch(Plain(compress.None), Record{Time: 1}))
	Check(n.Close())
	Check(n.open("/logs"))
	n.EnforceRetention()
	l := n.ensure(orders0)
	wantEqual(t, "start while unclaimed", l.StartOffset(), 0)
	n.EnforceRetention()
	wantEqual(t, "start once claimed", l.StartOffset(), 1)
}

func TestFullDiskIsSurvivedAcrossARestart(t *testing.T) {
	n := startNode("/logs")
	Put(n.ensure(orders0), "k", "v")
	n.disk.SetCapacity(n.disk.Used())
	_, err := n.Ensure(orders1, ordersID, Config())
	wantStorageError(t, err, "no space left")
	n.Checkpoint()
	wantStorageError(t, n.Close(), "no space left")

	Check(n.open("/logs"))
	wantEqual(t, "records", len(Records(n.ensure(orders0))), 1)
	n.disk.SetCapacity(-1)
	Put(n.ensure(orders1), "k", "v")
	Check(n.Close())
}

func TestManyPartitionsNeedFewFilesAndNoWorkWhenIdle(t *testing.T) {
	n := startNode("/logs")
	for i := range 2000 {
		Put(n.ensure(orders(i)), "k", "v")
	}
	wantEqual(t, "open files while busy", n.disk.OpenFiles(), 100)
	for range 4 {
		n.Checkpoint()
	}
	wantEqual(t, "open files when idle", n.disk.OpenFiles(), 0)

	n.breakDir("/") // any use of the disk would show as a warning
	n.Checkpoint()
	n.EnforceRetention()
	n.Compact(t.Context())
	wantEqual(t, "warnings", n.messages.Take(), "")
	wantEqual(t, "scheduled tasks", n.tasks.Run(), 0)

	n.disk = n.disk.Crash(0)
	Check(n.open("/logs"))
	wantEqual(t, "partitions with their record", len(slices.DeleteFunc(n.Partitions(), func(p logdir.Partition) bool { return p.Log.EndOffset() != 1 })), 2000)
}

func BenchmarkStartProduceStop(b *testing.B) {
	for name, disk := range map[string]vfs.FS{"throwaway": vfs.NoSync(vfs.OS()), "durable": vfs.OS()} {
		b.Run(name, func(b *testing.B) {
			root := b.TempDir()
			for i := 0; b.Loop(); i++ {
				m := Must(load(logdir.Options{FS: disk, Dirs: []string{filepath.Join(root, fmt.Sprint(i))}}))
				Put(Must(m.Ensure(orders0, ordersID, log.DefaultConfig())), "k", "v")
				Check(m.Close())
			}
		})
	}
}

func TestDirectoryWithoutAnIdIsCutOnlyOnceATopicClaimsIt(t *testing.T) {
	const path = "/logs/orders-0/00000000000000000000.log"
	n := &node{disk: vfs.NewMem()}
	n.write(path, "mine")
	Check(n.open("/logs"))
	WantText(t, n.messages.Take(), "level=WARN", "orders-0")
	Check(n.Close())
	wantEqual(t, "content", n.read(path), "mine")

	Check(n.open("/logs"))
	wantEqual(t, "offset", Put(Must(n.Reopen(orders0, ordersID, Config())), "k", "v"), 0)
	WantText(t, n.messages.Take(), "torn tail")
}

func TestOldestSegmentRemovedWhileStoppedIsReported(t *testing.T) {
	n := startNode("/logs")
	for range 3 {
		Put(n.ensure(orders0, "segment.bytes=100"), "k", "v")
	}
	Check(n.Close())
	for _, suffix := range []string{".log", ".index", ".timeindex"} {
		Check(n.disk.Remove("/logs/orders-0/00000000000000000000" + suffix))
	}
	Check(n.open("/logs"))
	WantText(t, n.messages.Take(), "level=WARN", "orders-0", "from_offset=0 to_offset=0")
	Check(n.Close())
	Check(n.open("/logs"))
	wantEqual(t, "warnings at the next start", n.messages.Take(), "")
}

func TestSlicesOfEveryPartitionAreHeldWithFewFilesOpen(t *testing.T) {
	n := startNode("/logs")
	const partitions, mayStayOpen = 300, 100
	var names []metadata.TopicPartition
	var held []log.Slice
	for i := range partitions {
		l := n.ensure(orders(i), "retention.bytes=0")
		Put(l, "k", fmt.Sprint(i))
		names = append(names, orders(i))
		held = append(held, Must(l.Read(0, 1, 100, true)))
	}
	readAll := func(when string) {
		for i, slice := range held {
			wantEqual(t, "value "+when, Decode(Split(Must(slice.AppendTo(nil))), 0)[0].Value, fmt.Sprint(i))
			if open := n.disk.OpenFiles(); open > mayStayOpen {
				t.Fatalf("%d files are open %s", open, when)
			}
		}
	}
	readAll("at first")
	Check(n.Delete(names[:partitions/2]...))
	n.EnforceRetention()
	readAll("after deletion and retention")
	Check(n.Delete(names[partitions/2:]...))
	for _, name := range names {
		Put(Must(n.Ensure(name, metadata.TopicID{2}, Config())), "k", "of a new topic")
	}
	readAll("once the topic has been made again")
	for _, slice := range held {
		slice.Release()
	}
	wantEqual(t, "directories", len(subdirs(n.disk, "/logs")), partitions)
	wantEqual(t, "warnings", n.messages.Take(), "")
}
