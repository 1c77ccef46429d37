package broker_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/protocol"
)

// shorten leaves a node's copy of t with so many bytes.
func (r *rig) shorten(node, size int) {
	r.t.Helper()
	segment, err := r.disk.Open(fmt.Sprintf("/data/node-%d/t-0/00000000000000000000.log", node))
	check(r.t, err)
	check(r.t, segment.Truncate(int64(size)))
	check(r.t, segment.Close())
}

func TestALogThatLostItsEndAfterACleanStopDoesNotLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startThreeNodes(t)
		w.create("t", 1)
		w.produce("t", batchOf("a"))
		w.produce("t", batchOf("b"))
		r.stop()
		r.shorten(0, len(batchOf("a")))
		equal(t, "leader", r.start().leaders("t"), []int32{1})
		equal(t, "records", r.leaderOf("t").values("t"), []string{"a", "b"})
	})
}

func TestNodesThatReturnOneByOneKeepTheLongestLog(t *testing.T) {
	for spared := range 3 {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.config.Nodes = 3
			var nodes seam.Nodes
			ctx := r.build()
			seams := seam.From(ctx)
			seams.Started = func(started seam.Nodes) { nodes = started }
			check(t, r.Start(seam.With(ctx, seams)))
			w := r.connect()
			w.create("t", 1)
			w.produce("t", batchOf("a"))
			w.produce("t", batchOf("b"))

			nodes.CrashNodes(0, 1, 2)
			r.shorten((spared+1)%3, len(batchOf("a")))
			check(t, vfs.RemoveAll(r.disk, fmt.Sprint("/data/node-", (spared+2)%3)))
			for slot := range 3 {
				check(t, nodes.StartNode(slot))
			}
			equal(t, "records", r.leaderOf("t").values("t"), []string{"a", "b"})
			equal(t, "leader", r.connect().leaders("t"), []int32{int32(spared)})
		})
	}
}

// lapsingSession shows its end only to those who ask afterwards, as when a paused process has just woken.
type lapsingSession struct {
	store.Session
	lapsed *atomic.Bool
}

func (s lapsingSession) Done() <-chan struct{} {
	if !s.lapsed.Load() {
		return s.Session.Done()
	}
	done := make(chan struct{})
	close(done)
	return done
}

func TestACoordinatorWhoseSessionHasLapsedGivesOutNoCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		var lapsed atomic.Bool
		ctx := r.build()
		seams := seam.From(ctx)
		seams.Connect = func(ctx context.Context, _ int, to store.Store) (store.Session, error) {
			session, err := to.Connect(ctx)
			return lapsingSession{session, &lapsed}, err
		}
		check(t, r.Start(seam.With(ctx, seams)))
		w := r.connect()
		hasCode(t, "find", do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).ErrorCode, 0)
		time.Sleep(time.Second)
		fetch := &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}
		hasCode(t, "in the session", do[*kmsg.OffsetFetchResponse](w, fetch).ErrorCode, 0)
		lapsed.Store(true)
		hasCode(t, "after it", do[*kmsg.OffsetFetchResponse](w, fetch).ErrorCode, protocol.ErrNotCoordinator)
	})
}
