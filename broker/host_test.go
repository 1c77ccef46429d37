package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/vfs"
)

func startThreeNodes(t *testing.T) (*rig, *rawClient) {
	r := newRig(t)
	r.config.Nodes = 3
	return r, r.start()
}

func (r *rig) node(id int32) *rawClient { return connect(r.t, r.network.Dial, r.Addrs()[id]) }

// leaderOf returns the leader of partition 0, once it has heard from its followers.
func (r *rig) leaderOf(topic string) *rawClient {
	time.Sleep(time.Second)
	return r.node(r.node(1).describe(topic).Partitions[0].Leader)
}

func (w *rawClient) leaders(topic string) (leaders []int32) {
	w.t.Helper()
	for _, p := range w.describe(topic).Partitions {
		equal(w.t, "replicas in sync", len(p.ISR), len(p.Replicas))
		leaders = append(leaders, p.Leader)
	}
	return leaders
}

func TestNodesTakeConsecutivePortsAndCanGrowInNumberButNotShrink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startThreeNodes(t)
		equal(t, "addresses", r.Addrs(), []string{"127.0.0.1:9092", "127.0.0.1:9093", "127.0.0.1:9094"})
		equal(t, "directories", r.files("/data"), []string{"node-0", "node-1", "node-2", "store"})
		w.create("t", 6)
		equal(t, "leaders", w.leaders("t"), []int32{0, 1, 2, 0, 1, 2})
		r.stop()

		r.config.Nodes = 2
		mentions(t, r.tryStart(), "a cluster of 3 nodes", "--nodes 3")
		r.config.Nodes = 4
		w = r.start()
		equal(t, "nodes", len(w.brokers()), 4)
		equal(t, "leaders after a clean restart", w.leaders("t"), []int32{0, 1, 2, 0, 1, 2})
	})
}

func TestAKilledProcessComesBackWholeWithItsLeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startThreeNodes(t)
		w.create("t", 3)
		var written []string
		for round := range 3 {
			written = append(written, fmt.Sprint(round))
			r.leaderOf("t").produce("t", batchOf(written[round]))
			r.kill()
			equal(t, "leaders", r.start().leaders("t"), []int32{0, 1, 2})
			equal(t, "records", r.leaderOf("t").values("t"), written)
		}
	})
}

func TestAfterAPowerCutTheLongestLogLeads(t *testing.T) {
	for spared := range int32(3) {
		synctest.Test(t, func(t *testing.T) {
			r, w := startThreeNodes(t)
			w.create("t", 1)
			w.produce("t", batchOf("a"))
			w.produce("t", batchOf("b"))
			r.kill()
			for node := range int32(3) {
				if node != spared {
					segment, err := r.disk.Open(fmt.Sprintf("/data/node-%d/t-0/00000000000000000000.log", node))
					check(t, err)
					check(t, segment.Truncate(int64(node%2)*int64(len(batchOf("a")))))
					check(t, segment.Close())
				}
			}
			equal(t, "leader", r.start().leaders("t"), []int32{spared})
			equal(t, "records", r.leaderOf("t").values("t"), []string{"a", "b"})
		})
	}
}

func TestANodeWithAnEmptiedDiskDoesNotLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startThreeNodes(t)
		w.create("t", 1)
		w.produce("t", batchOf("a"))
		r.stop()
		check(t, vfs.RemoveAll(r.disk, "/data/node-0"))
		equal(t, "leader", r.start().leaders("t"), []int32{1})
		equal(t, "records", r.leaderOf("t").values("t"), []string{"a"})
	})
}

func TestALostStoreIsRebuiltFromEveryNodesDirectories(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startThreeNodes(t)
		w.create("t", 2)
		w.produce("t", batchOf("a"))
		r.stop()
		check(t, vfs.RemoveAll(r.disk, "/data/store"))
		w = r.start()
		equal(t, "partitions", len(w.leaders("t")), 2)
		equal(t, "replicas", len(w.describe("t").Partitions[0].Replicas), 3)
		equal(t, "records", r.leaderOf("t").values("t"), []string{"a"})
	})
}

func TestANodeGivesUpThePartitionsOfAFailedDirectory(t *testing.T) {
	for name, dirs := range map[string]string{"one of two": "/a,/b", "its only one": "/a"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.config.Nodes = 3
				ctx := r.build()
				seams := seam.From(ctx)
				seams.Settings = func(slot int) map[string]string { return map[int]map[string]string{0: {"log.dirs": dirs}}[slot] }
				check(t, r.Start(seam.With(ctx, seams)))
				w := r.connect()
				w.create("t", 4)
				w.produce("t", batchOf("a"))

				breakDirs(r.disk, "/a")
				w.send(produceRequest("t", 0, batchOf("refused")))
				time.Sleep(time.Second)
				partitions := r.node(1).describe("t").Partitions
				if p := partitions[0]; p.Leader != 1 || slices.Contains(p.ISR, 0) || !slices.Equal(p.OfflineReplicas, []int32{0}) {
					t.Fatalf("the failed partition: %+v", p)
				}
				equal(t, "node 0 leads from its other directory", partitions[3].Leader == 0, dirs != "/a")
				r.leaderOf("t").produce("t", batchOf("b"))
				pass(2 * time.Minute) // A node waits a minute for its last directory.
				equal(t, "state", r.State(), broker.Running)
				if err := r.Shutdown(t.Context()); dirs == "/a" {
					mentions(t, err, "every log directory has failed")
				}

				r.disk.SetFault(nil)
				check(t, r.Start(seam.With(ctx, seams)))
				equal(t, "offline replicas after the repair", len(r.node(1).describe("t").Partitions[0].OfflineReplicas), 0)
				r.connect().leaders("t")
				equal(t, "records", r.leaderOf("t").values("t"), []string{"a", "b"})
			})
		})
	}
}

func TestAReplicaThatFoundNoRoomJoinsOnceThereIsSome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startThreeNodes(t)
		r.disk.SetFault(func(op vfs.Op, path string) error {
			if op.Changes() && strings.Contains(path, "node-0") {
				return vfs.ErrFull
			}
			return nil
		})
		w.create("t", 1)
		r.leaderOf("t").produce("t", batchOf("a"))
		equal(t, "offline replicas", r.node(2).describe("t").Partitions[0].OfflineReplicas, []int32{0})
		r.disk.SetFault(nil)
		time.Sleep(10 * time.Second)
		equal(t, "leader", w.leaders("t"), []int32{1})
	})
}

func TestNodesThatMakeOneTopicAtOnceAgreeOnIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := startThreeNodes(t)
		wires, req := []*rawClient{r.node(0), r.node(1), r.node(2)}, metadataRequest(13, "t")
		req.AllowAutoTopicCreation = true
		for _, w := range wires {
			w.send(req)
		}
		ids := map[[16]byte]bool{}
		for _, w := range wires {
			topic := receive[*kmsg.MetadataResponse](w, req).Topics[0]
			hasCode(t, "first use", topic.ErrorCode, 0)
			ids[topic.TopicID] = true
		}
		equal(t, "topic ids", len(ids), 1)
	})
}
