package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// From each operation on, the disk fails for five seconds, while a topic is made, written, deleted and made again.
func TestTheBrokerHealsAfterAFailureAtAnyFileOperation(t *testing.T) {
	for name, failure := range map[string]error{"shortage": vfs.ErrFull, "broken disk": errors.New("input/output error")} {
		t.Run(name, func(t *testing.T) {
			reached := true
			for point := int64(1); reached && !t.Failed(); point++ {
				synctest.Test(t, func(t *testing.T) { reached = failDiskAt(t, point, failure) })
			}
		})
	}
}

func failDiskAt(t *testing.T, point int64, failure error) (reached bool) {
	r, w := startRig(t, neverIdle)
	w.create("old", 1)
	w.produce("old", batchOf("before"))
	var operations atomic.Int64
	var until time.Time
	r.disk.SetFault(func(vfs.Op, string) error {
		if operations.Add(1) == point {
			until = time.Now().Add(5 * time.Second)
		}
		if time.Now().Before(until) {
			return failure
		}
		return nil
	})
	for range 2 {
		w.delete("new")
		w.tryCreate(topicRequest("new", 1, "flush.messages=1"))
		w.tryProduce(produceRequest("new", 0, batchOf("during")))
	}
	reached = operations.Load() >= point
	pass(20 * time.Second)
	r.disk.SetFault(nil)

	when := fmt.Sprintf("after a failure at operation %d, ", point)
	w.tryCreate(topicRequest("new", 1)) // It exists, unless the store refused it.
	for _, topic := range []string{"old", "new"} {
		hasCode(t, when+"a write to "+topic, w.tryProduce(produceRequest(topic, 0, batchOf("after"))).ErrorCode, 0)
	}
	equal(t, when+"the records", w.values("old"), []string{"before", "after"})
	leftovers := slices.DeleteFunc(r.files("/data/node-0"), func(name string) bool { return !strings.HasPrefix(name, "new-0.") })
	equal(t, when+"the leftovers", len(leftovers), 0)
	written := w.values("new")
	r.kill()
	equal(t, when+"the records after a kill", r.start().values("new"), written)
	return reached
}

func TestAReplicaRejoinsItsISROnceItsDiskWorksAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, neverIdle)
		r.config.Nodes = 3
		w := r.start()
		w.create("t", 1)
		partition := func() kmsg.MetadataResponseTopicPartition { return w.describe("t").Partitions[0] }
		leader := func() *rawClient { return connect(t, r.network.Dial, r.Addrs()[partition().Leader]) }
		failing := partition().Leader
		leader().produce("t", batchOf("before"))

		breakDirs(r.disk, fmt.Sprint("/data/node-", failing))
		leader().tryProduce(produceRequest("t", 0, batchOf("refused")))
		pass(20 * time.Second)
		equal(t, "during the failure", []any{partition().OfflineReplicas, len(partition().ISR)}, []any{[]int32{failing}, 2})
		leader().produce("t", batchOf("during"))

		breakDirs(r.disk)
		pass(10 * time.Minute) // The preferred leader returns in this time.
		equal(t, "afterwards", []any{len(partition().OfflineReplicas), len(partition().ISR), partition().Leader}, []any{0, 3, failing})
		leader().produce("t", batchOf("after"))
		equal(t, "records", leader().values("t"), []string{"before", "during", "after"})
	})
}

func TestAGroupCommitsAgainOnceTheDiskWorksAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, neverIdle)
		w.create("orders", 1)
		hasCode(t, "commit", w.commitOrders("billing", w.joinAlone("billing"), 5), 0)
		breakDirs(r.disk, "/data")
		w.tryProduce(produceRequest("orders", 0, batchOf("refused")))
		pass(20 * time.Second)
		breakDirs(r.disk)
		pass(5 * time.Minute) // The member's session ends in this time.
		equal(t, "offset", w.committedOrders("billing"), 5)
		hasCode(t, "another group's commit", w.commitOrders("audit", w.joinAlone("audit"), 7), 0)
		equal(t, "after a restart", r.restart().committedOrders("audit"), 7)
	})
}
