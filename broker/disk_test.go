package broker_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const neverIdle = "connections.max.idle.ms=-1"

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestRetentionRunsOnItsSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, w := startRig(t, neverIdle, "log.initial.task.delay.ms=1000", "log.retention.check.interval.ms=10000")
		w.create("by-time", 1, "retention.ms=5000")
		w.create("by-size", 1, "retention.bytes=2000", "segment.bytes=1500")
		for range 5 {
			w.produce("by-time", batchOf("v"))
			w.produce("by-size", batchOf(strings.Repeat("x", 1000)))
		}
		starts := func() []int64 { return []int64{w.listOffset("by-time", -2).Offset, w.listOffset("by-size", -2).Offset} }
		pass(999 * time.Millisecond)
		equal(t, "before the first check", starts(), []int64{0, 0})
		pass(10 * time.Second)
		equal(t, "before the second", starts(), []int64{0, 3})
		pass(time.Millisecond)
		equal(t, "after the second", starts(), []int64{5, 3})
		hasCode(t, "fetch below the start", w.fetch(fetchRequest("by-time", 4)).ErrorCode, protocol.ErrOffsetOutOfRange)
		equal(t, "next offset", w.produce("by-time", batchOf("v")), 5)
	})
}

func TestCompactionRunsOnItsScheduleUnlessTurnedOff(t *testing.T) {
	for enabled, want := range map[bool][]string{true: {"b1", "a2", "last"}, false: {"a1", "b1", "a2", "last"}} {
		synctest.Test(t, func(t *testing.T) {
			_, w := startRig(t, fmt.Sprint("log.cleaner.enable=", enabled))
			w.create("t", 1, "cleanup.policy=compact", "segment.ms=1")
			for _, value := range []string{"a1", "b1", "a2", "last"} {
				w.produce("t", encode(anonymous(compress.None), record{key: value[:1], value: value}))
				pass(time.Second)
			}
			pass(30 * time.Second)
			equal(t, "records", w.values("t"), want)
		})
	}
}

func TestFlushedRecordsSurviveAPowerCut(t *testing.T) {
	lostUnflushed := false
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			r, w := startRig(t)
			w.create("by-time", 1, "flush.ms=1000")
			w.create("by-count", 1, "flush.messages=1")
			w.create("never", 1)
			w.produce("by-time", batchOf("v"))
			w.produce("never", batchOf("v"))
			pass(time.Second)
			w.produce("by-count", batchOf("v"))
			r.cutPower(seed)
			w = r.start()
			equal(t, "flushed records", append(w.values("by-time"), w.values("by-count")...), []string{"v", "v"})
			lostUnflushed = lostUnflushed || w.values("never") == nil
		})
	}
	equal(t, "some cut took an unflushed record", lostUnflushed, true)
}

func TestCheckpointsAreWrittenOnScheduleAndAnIdleBrokerLeavesTheDiskAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.create("t", 1, "flush.messages=1")
		w.produce("t", batchOf("a", "b"))
		pass(30 * time.Second)
		checkpoint, err := vfs.ReadFile(r.disk, "/data/node-0/recovery-point-offset-checkpoint")
		check(t, err)
		mentions(t, string(checkpoint), "t 0 2")

		pass(time.Hour)
		r.disk.SetFault(func(op vfs.Op, path string) error {
			t.Errorf("an idle broker does %s on %s", op, path)
			return nil
		})
		pass(24 * time.Hour)
		r.disk.SetFault(nil)
	})
}

func TestDeleteRecordsMovesTheStartForGood(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1)
	w.create("compacted", 1, "cleanup.policy=compact")
	w.produce("t", batchOf("a", "b", "c"))
	deleteTo := func(topic string, offset int64) []int64 {
		got := do[*kmsg.DeleteRecordsResponse](w, &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
		}}).Topics[0].Partitions[0]
		return []int64{got.LowWatermark, int64(got.ErrorCode)}
	}
	equal(t, "into a batch", deleteTo("t", 1), []int64{1, 0})
	equal(t, "past the end", deleteTo("t", 4), []int64{-1, int64(protocol.ErrOffsetOutOfRange)})
	equal(t, "compacted", deleteTo("compacted", 0), []int64{-1, int64(protocol.ErrPolicyViolation)})
	r.kill()
	w = r.start()
	equal(t, "start after a kill", w.fetch(fetchRequest("t", 1)).LogStartOffset, 1)
	equal(t, "to the high watermark", deleteTo("t", -1), []int64{3, 0})
}

func TestAFullDiskIsAStorageErrorUntilThereIsRoom(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1)
	w.produce("t", batchOf("before"))
	r.disk.SetCapacity(r.disk.Used() + 10)
	refused := w.tryProduce(produceRequest("t", 0, batchOf("refused")))
	hasCode(t, "produce", refused.ErrorCode, protocol.ErrKafkaStorageError)
	mentions(t, refused.ErrorMessage, "no space")
	mentions(t, r.logged, "topic=t partition=0", "no space")
	equal(t, "reads go on", w.values("t"), []string{"before"})

	w.create("u", 1) // the store has room in reserve, but the partition gets no directory
	hasCode(t, "produce to it", w.tryProduce(produceRequest("u", 0, batchOf("v"))).ErrorCode, protocol.ErrKafkaStorageError)
	hasCode(t, "a topic beyond the reserve", w.tryCreate(topicRequest("large", 5000)).ErrorCode, protocol.ErrKafkaStorageError)

	r.disk.SetCapacity(-1)
	equal(t, "offsets with room", []int64{w.produce("t", batchOf("after")), w.produce("u", batchOf("v"))}, []int64{1, 0})
	r.kill()
	equal(t, "records", r.start().values("t"), []string{"before", "after"})
}

func TestABrokerStartsOnAFullDiskSoThatTopicsCanBeDeleted(t *testing.T) {
	r, w := startRig(t)
	w.create("large", 1)
	w.create("kept", 3)
	w.produce("large", batchOf(strings.Repeat("x", 500_000)))
	w.produce("kept", batchOf("v"))
	r.disk.SetCapacity(r.disk.Used())
	r.kill()
	r.disk.SetCapacity(r.disk.Used())
	w = r.start()
	equal(t, "records", w.values("kept"), []string{"v"})
	hasCode(t, "delete", w.delete("large"), 0)
	w.produce("kept", batchOf("w"))
}

func breakDirs(disk *vfs.Mem, dirs ...string) {
	disk.SetFault(func(_ vfs.Op, path string) error {
		if slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(filepath.ToSlash(path), dir) }) {
			return errors.New("input/output error")
		}
		return nil
	})
}

func TestAFailedDirectoryGoesOfflineWhileTheOtherServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "log.dirs=/one,/two")
		for _, topic := range []string{"on-one", "on-two"} {
			w.create(topic, 1)
			w.produce(topic, batchOf("v"))
		}
		parked, req := r.connect(), fetchRequest("on-one", 1)
		req.MaxWaitMillis = math.MaxInt32
		parked.send(req)
		breakDirs(r.disk, "/one")
		oneIsOffline := func() {
			t.Helper()
			refused := w.tryProduce(produceRequest("on-one", 0, batchOf("v")))
			hasCode(t, "produce", refused.ErrorCode, protocol.ErrKafkaStorageError)
			mentions(t, refused.ErrorMessage, "input/output error")
			synctest.Wait()
			equal(t, "offline replicas", w.describe("on-one").Partitions[0].OfflineReplicas, []int32{0})
			dirs := do[*kmsg.DescribeLogDirsResponse](w, &kmsg.DescribeLogDirsRequest{Version: 3}).Dirs
			equal(t, "directories", []any{dirs[0].ErrorCode, dirs[1].ErrorCode, dirs[1].Topics[0].Topic}, []any{int16(protocol.ErrKafkaStorageError), int16(0), "on-two"})
			w.produce("on-two", batchOf("v"))
		}
		oneIsOffline()
		hasCode(t, "parked fetch", receive[*kmsg.FetchResponse](parked, req).Topics[0].Partitions[0].ErrorCode, protocol.ErrKafkaStorageError)
		w = r.restart()
		oneIsOffline() // and no empty log has taken its place
		w.create("placed-on-two", 1)
		w.produce("placed-on-two", batchOf("v"))

		breakDirs(r.disk)
		w = r.restart()
		equal(t, "records after the repair", w.values("on-one"), []string{"v"})

		breakDirs(r.disk, "/one", "/two")
		w.tryProduce(produceRequest("on-one", 0, batchOf("v")))
		w.send(produceRequest("on-two", 0, batchOf("v")))
		mentions(t, r.Wait(t.Context()), "every log directory has failed", "input/output error")
		equal(t, "state", r.State(), broker.NotRunning)
	})
}

func TestATopicDeletedWhileItsDirectoryIsOfflineStaysDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, neverIdle, "log.dirs=/one,/two")
		w.create("t", 1)
		r.stop()
		breakDirs(r.disk, "/one")
		hasCode(t, "delete", r.start().delete("t"), 0)
		pass(time.Hour)
		breakDirs(r.disk)
		hasCode(t, "after the repair", r.restart().describe("t").ErrorCode, protocol.ErrUnknownTopicOrPartition)
		equal(t, "its directory is left", slices.Contains(r.files("/one"), "t-0"), false)
	})
}

func TestAPowerCutInsideADeletionLeavesTheTopicWholeOrGone(t *testing.T) {
	for cutAt, reached := 0, true; reached; cutAt++ {
		synctest.Test(t, func(t *testing.T) {
			r, w := startRig(t)
			w.create("t", 2, "flush.messages=1")
			w.produce("t", batchOf("v"))
			operations := 0
			r.disk.SetFault(func(vfs.Op, string) error {
				if operations++; operations > cutAt {
					return errors.New("no power")
				}
				return nil
			})
			w.send(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}})
			synctest.Wait()
			r.cutPower(uint64(cutAt))
			reached = operations > cutAt

			w = r.start()
			if w.describe("t").ErrorCode == 0 && reached {
				equal(t, "records", w.values("t"), []string{"v"})
			} else if files := strings.Join(r.files("/data/node-0"), " "); strings.Contains(" "+files, " t-") {
				t.Fatalf("cut at operation %d leaves %s", cutAt, files)
			}
		})
	}
}

func TestPartitionDirectoriesFromAnotherClusterAreImported(t *testing.T) {
	r, w := startRig(t)
	id := w.create("t", 2)
	r.restart()
	w = r.restart() // leader epoch 2
	old := wire.BatchHeader{ProducerID: 5000}
	w.produce("t", encode(old, record{value: "old", time: 1}))
	r.config.DataDir = "/new"
	r.restart()
	r.stop()
	for _, dir := range []string{"t-0", "t-1"} {
		check(t, r.disk.Rename("/data/node-0/"+dir, "/new/node-0/"+dir))
	}
	check(t, r.disk.MkdirAll("/new/node-0/backup-2024"))

	w = r.start()
	topic := w.describe("t")
	equal(t, "topic", []any{topic.TopicID, len(topic.Partitions), topic.Partitions[0].LeaderEpoch}, []any{id, 2, int32(3)})
	equal(t, "retention", *w.config(ofTopic, "t", "retention.ms").Value, "-1")
	equal(t, "records", w.values("t"), []string{"old"})
	equal(t, "producer id", w.producerID(), old.ProducerID+1)
	hasCode(t, "a folder that is named like a partition", w.describe("backup").ErrorCode, protocol.ErrUnknownTopicOrPartition)
	equal(t, "it is kept", slices.Contains(r.files("/new/node-0"), "backup-2024"), true)
}

func TestTheDirectoryOfAPartitionBeyondItsTopicsCountIsReportedAndKept(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1)
	w.create("u", 1)
	r.stop()
	check(t, r.disk.Rename("/data/node-0/u-0", "/data/node-0/t-5"))
	equal(t, "partitions", len(r.start().describe("t").Partitions), 1)
	mentions(t, r.logged, "its topic does not have", "t-5")
	equal(t, "it is kept", slices.Contains(r.files("/data/node-0"), "t-5"), true)
}

func TestALostStoreIsRebuiltFromTheLogDirectories(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1)
	w.produce("t", batchOf("v"))
	clusterID := r.ClusterID()
	r.stop()
	check(t, vfs.RemoveAll(r.disk, "/data/store"))
	equal(t, "after the start", []any{r.start().values("t"), r.ClusterID()}, []any{[]string{"v"}, clusterID})
}
