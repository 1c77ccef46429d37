//go:build unix

package interop_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/ottlaproc"
)

const faultSession = 1500 * time.Millisecond

func TestThreeProcessesOnZooKeeperLoseNothingThroughKillsPausesAndRestarts(t *testing.T) {
	zookeeper := startZooKeeper(t)
	c := startProcessCluster(t, zookeeper.Addr(), faultSession, "default.replication.factor=3", "min.insync.replicas=2",
		"replica.lag.time.max.ms=5000", "log.segment.bytes=1000000", "leader.imbalance.check.interval.seconds=1")
	load := startLoad(t, c.api)
	began := time.Now()
	step := func(name string, fault func()) {
		t.Logf("%s (%.1f s): %s", time.Now().Format("15:04:05.000"), time.Since(began).Seconds(), name)
		fault()
		c.awaitHealth(t)
		load.awaitProgress(t)
		if t.Failed() {
			t.FailNow()
		}
	}
	step("start", func() {})

	for _, fault := range []struct {
		name   string
		inject func(*ottlaproc.Member)
	}{
		{"kill", func(m *ottlaproc.Member) {
			m.Kill()
			c.awaitAbsence(t, m)
			load.awaitProgress(t)
			restart(t, m)
		}},
		{"pause", func(m *ottlaproc.Member) {
			sendSignal(t, m, syscall.SIGSTOP)
			c.awaitAbsence(t, m)
			load.awaitProgress(t)
			sendSignal(t, m, syscall.SIGCONT)
		}},
		{"kill and restart within its session", func(m *ottlaproc.Member) { restart(t, m) }},
		{"stop and restart", func(m *ottlaproc.Member) {
			if err := m.Stop(testContext(t)); err != nil {
				t.Fatal(err)
			}
			restart(t, m)
		}},
	} {
		// The controller goes first, so that each fault meets one at least once.
		for left := slices.Clone(c.Members); len(left) > 0; {
			i, role := slices.Index(left, c.controller(c.awaitHealth(t))), "the controller"
			if i < 0 {
				i, role = 0, "a node"
			}
			step(fmt.Sprintf("%s: %s at %s", fault.name, role, left[i].Addr), func() { fault.inject(left[i]) })
			left = slices.Delete(left, i, i+1)
		}
	}
	step("ZooKeeper is down for longer than a session", func() {
		restartZooKeeper(t, zookeeper, func() {
			for _, m := range c.Members {
				awaitSendingClientsAway(t, m)
			}
		})
	})

	load.stopAndVerify(t)
	c.awaitHealth(t).Topics.EachPartition(func(p kadm.PartitionDetail) { c.awaitSameBytes(t, p) })
}

func sendSignal(t *testing.T, m *ottlaproc.Member, signal syscall.Signal) {
	if err := syscall.Kill(m.PID(), signal); err != nil {
		t.Fatal(err)
	}
}

// awaitAbsence waits until the other nodes have seen a member's session end.
func (c *processCluster) awaitAbsence(t *testing.T, gone *ottlaproc.Member) {
	t.Helper()
	for _, m := range c.Members {
		eventually(t, func(ctx context.Context) error {
			if m == gone {
				return nil
			}
			view, err := metadataAt(ctx, m)
			if slices.ContainsFunc(view.Brokers, func(b kadm.BrokerDetail) bool { return c.At(b.Port) == gone }) {
				return fmt.Errorf("%s still lists %s", m.Addr, gone.Addr)
			}
			return err
		})
	}
}

// awaitSendingClientsAway waits until a node has given up its session, after
// which it closes connections that ask for metadata. It must never do so in the
// way that makes franz-go fail every record that it holds.
func awaitSendingClientsAway(t *testing.T, m *ottlaproc.Member) {
	t.Helper()
	node, closed := connectFranz(t, testcluster.At([]string{m.Addr})).SeedBrokers()[0], 0
	eventually(t, func(ctx context.Context) error {
		_, err := node.Request(ctx, kmsg.NewPtrMetadataRequest())
		if _, fatal := errors.AsType[*kgo.ErrFirstReadEOF](err); fatal {
			t.Fatalf("%s: %v", m.Addr, err)
		} else if err != nil {
			closed++
		}
		if closed < 2 { // the second is of a connection made without a session
			return fmt.Errorf("%s still answers", m.Addr)
		}
		return nil
	})
}

// awaitSameBytes ignores where segments end, which each replica decides for itself.
func (c *processCluster) awaitSameBytes(t *testing.T, p kadm.PartitionDetail) {
	t.Helper()
	name := fmt.Sprint(p.Topic, "-", p.Partition)
	eventually(t, func(context.Context) error {
		logs := make([][]byte, len(c.Members))
		for i, m := range c.Members {
			segments, _ := filepath.Glob(filepath.Join(m.DataDir, "node-0", name, "*.log")) // the pattern is well formed
			if len(segments) == 0 {
				return fmt.Errorf("%s has no replica of %s", m.Addr, name)
			}
			for _, segment := range segments {
				data, err := os.ReadFile(segment)
				if err != nil {
					return err
				}
				logs[i] = append(logs[i], data...)
			}
			if !bytes.Equal(logs[i], logs[0]) {
				return fmt.Errorf("%s: the %d bytes at %s differ from the %d at %s", name, len(logs[i]), m.Addr, len(logs[0]), c.Members[0].Addr)
			}
		}
		return nil
	})
}
