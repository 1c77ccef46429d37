package brokertest_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/protocol"
)

// recorder is a test whose outcome is only noted.
type recorder struct {
	testing.TB
	failures, logged strings.Builder
	cleanups         []func()
}

func (r *recorder) Failed() bool                      { return r.failures.Len() > 0 }
func (r *recorder) Logf(format string, args ...any)   { fmt.Fprintf(&r.logged, format, args...) }
func (r *recorder) Errorf(format string, args ...any) { fmt.Fprintf(&r.failures, format, args...) }
func (r *recorder) Fatalf(format string, args ...any) { r.Errorf(format, args...); runtime.Goexit() }
func (r *recorder) Cleanup(f func())                  { r.cleanups = append(r.cleanups, f) }

// record runs a test on two nodes to its end.
func record(t *testing.T, test func(*brokertest.Cluster)) *recorder {
	r := &recorder{TB: t}
	var running sync.WaitGroup
	running.Go(func() {
		test(brokertest.Start(r, brokertest.Config{Nodes: 2, InMemory: true, Patience: 3 * time.Second, Topics: map[string]int{"events": 2}}))
	})
	running.Wait()
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	return r
}

func TestTheBrokersLogShowsOnlyOnFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passed := record(t, func(c *brokertest.Cluster) { c.CutClients(0).Optional() })
		failed := record(t, func(c *brokertest.Cluster) { c.CutClients(0) })
		if passed.Failed() || passed.logged.Len() > 0 || !strings.Contains(failed.logged.String(), "broker started") {
			t.Fatalf("a test that passes logs %q%q, and one that fails %q", &passed.failures, &passed.logged, &failed.logged)
		}
	})
}

func TestAFailureSaysWhatWasSeen(t *testing.T) {
	seed := func(c *brokertest.Cluster) { c.Seed(records("events", "a", "b", "c")...) }
	for want, test := range map[string]func(*brokertest.Cluster){
		`nothing ever hit DropResponses("Produce", 1) at reports_test.go:`: func(c *brokertest.Cluster) { c.DropResponses("Produce", 1); seed(c) },
		`nothing ever hit FillDisk(1)`:                                     func(c *brokertest.Cluster) { c.FillDisk(1).End(); seed(c) },
		`nothing ever hit Delay(0, 1s)`:                                    func(c *brokertest.Cluster) { c.Delay(0, time.Second).End() },
		`after 3s, it has been hit 0 times; the cluster's requests, its own included, were `: func(c *brokertest.Cluster) {
			c.FailRequests("OffsetCommit", protocol.ErrNotCoordinator, 1).Wait()
		},
		`WaitForRecords("events", 4): after 3s, it has 3` + "\n" + `  events-0 at 0: key "", value "a"`: func(c *brokertest.Cluster) {
			seed(c)
			c.WaitForRecords("events", 4)
		},
		"events-0 ends at 2, and nothing is committed\n  events-1 ends at 1": func(c *brokertest.Cluster) { seed(c); c.WaitForCatchUp("billing", "events") },
		"the group is unknown to its coordinator, with 0 members":            func(c *brokertest.Cluster) { c.WaitForGroup("billing", 1) },
		"it needs a settled group of consumers":                              func(c *brokertest.Cluster) { c.Rebalance("billing") },
		"there is no such member":                                            func(c *brokertest.Cluster) { c.ExpireMember("billing", "nobody") },
		`Seed: there is no topic "evnts"`:                                    func(c *brokertest.Cluster) { c.Seed(records("evnts", "a")...) },
		`Read("evnts"): there is no such topic`:                              func(c *brokertest.Cluster) { c.Read("evnts") },
		`Read("events"): after 3s, the cluster is stopped`:                   func(c *brokertest.Cluster) { c.Stop(); c.Read("events") },
		"the service ended by itself: no database; meanwhile, it has 0": func(c *brokertest.Cluster) {
			c.RunService(func(context.Context) error { return errors.New("no database") })
			c.WaitForRecords("events", 1)
		},
		"the service ended by itself, with no error; meanwhile": func(c *brokertest.Cluster) {
			c.RunService(func(context.Context) error { return nil })
			c.WaitForGroup("billing", 1)
		},
		"the service failed as it stopped: no commit": func(c *brokertest.Cluster) {
			c.RunService(func(ctx context.Context) error {
				<-ctx.Done()
				return errors.New("no commit")
			})
		},
		"Kafka has no such API":                               func(c *brokertest.Cluster) { c.DropResponses("Publish", 1).End() },
		"it must happen at least once":                        func(c *brokertest.Cluster) { c.DropResponses("Produce", 0) },
		"there is no node 2":                                  func(c *brokertest.Cluster) { c.CutLink(0, 2) },
		"CrashNode: node 1 is not running":                    func(c *brokertest.Cluster) { c.StopNode(1); c.CrashNode(1) },
		"no other of the replicas":                            func(c *brokertest.Cluster) { c.StopNode(1); c.MoveLeader("events", 0) },
		`MoveLeader("events", 2): there is no such partition`: func(c *brokertest.Cluster) { c.MoveLeader("events", 2) },
	} {
		synctest.Test(t, func(t *testing.T) {
			if got := record(t, test).failures.String(); !strings.Contains(got, want) {
				t.Errorf("the test failed with %q, want %q", got, want)
			}
		})
	}
}

func TestAFaultDuringARestartWaitsForItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{Nodes: 2, InMemory: true, Topics: map[string]int{"events": 1}})
		var first atomic.Bool
		var stopping sync.WaitGroup
		held := make(chan struct{})
		c.Intercept(func(call *brokertest.Call) {
			if !first.Swap(true) { // a follower's fetch
				close(held)
				<-call.Context().Done()
				stopping.Go(func() { c.StopNode(1) })
				synctest.Wait()
			}
		})
		<-held
		c.Restart()
		stopping.Wait()
	})
}

func TestAWaitForAGroupShowsWhoHasWhat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := record(t, func(c *brokertest.Cluster) {
			client, err := ottla.New(c.ClientConfig())
			check(t, err)
			defer client.Close()
			member, err := consumer.New(client, consumer.Config{Group: "billing", Topics: []string{"events"}})
			check(t, err)
			defer member.Close(t.Context())
			go func() { _ = member.Run(t.Context(), func(context.Context, consumer.Message) error { return nil }) }()
			c.WaitForGroup("billing", 2)
		}).failures.String()
		if !strings.Contains(got, "Stable, with 1 members") || !strings.Contains(got, "has [events-0 events-1]") {
			t.Fatal(got)
		}
	})
}

func TestSeededRecordsAreReadBackWhole(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Config{})
	want := []ottla.Record{
		{Topic: "new", Key: []byte("k"), Value: []byte{}, Headers: []ottla.Header{{Key: "h", Value: []byte("v")}}, Time: time.UnixMilli(1e12)},
		{Topic: "new", Key: []byte("k"), Time: time.UnixMilli(9e11)},
	}
	for range 12 { // more than one fetch holds
		want = append(want, ottla.Record{Topic: "new", Key: []byte("k"), Value: make([]byte, 500<<10), Time: time.UnixMilli(1e12)})
	}
	cluster.Seed(want...)
	var got []ottla.Record
	for i, m := range cluster.WaitForRecords("new", len(want)) {
		if got = append(got, m.Record); m.Offset != int64(i) {
			t.Errorf("record %d has offset %d", i, m.Offset)
		}
	}
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("read %d records, beginning with %v", len(got), got[:2])
	}
}

func TestListenersOfTheTestsOwnAreRefused(t *testing.T) {
	own := map[string]string{"listeners": "PLAINTEXT://127.0.0.1:0"}
	for _, config := range []brokertest.Config{{Settings: own}, {NodeSettings: map[int32]map[string]string{0: own}}} {
		r := &recorder{TB: t}
		var running sync.WaitGroup
		running.Go(func() { brokertest.Start(r, config).Stop() })
		running.Wait()
		if !strings.Contains(r.failures.String(), "chooses its own listeners") {
			t.Errorf("with %+v the test's failures are %q", config, r.failures.String())
		}
	}
}

// kafka-go's subscription says that it has version 1, and ends where version 0 does.
func TestAWaitForAGroupKnowsTheTopicsOfAKafkaGoMember(t *testing.T) {
	subscription := (&kmsg.ConsumerMemberMetadata{Version: 0, Topics: []string{"events"}}).AppendTo(nil)
	subscription[1] = 1
	synctest.Test(t, func(t *testing.T) {
		got := record(t, func(c *brokertest.Cluster) {
			c.Intercept(func(call *brokertest.Call) {
				switch req := call.Request.(type) {
				case *kmsg.JoinGroupRequest:
					for i := range req.Protocols {
						req.Protocols[i].Metadata = subscription
					}
				case *kmsg.SyncGroupRequest:
					req.GroupAssignment = nil // Only the subscription now names the topic.
				}
			})
			client, err := ottla.New(c.ClientConfig())
			check(t, err)
			defer client.Close()
			member, err := consumer.New(client, consumer.Config{Group: "billing", Topics: []string{"events"}})
			check(t, err)
			defer member.Close(t.Context())
			go func() { _ = member.Run(t.Context(), func(context.Context, consumer.Message) error { return nil }) }()
			c.WaitForGroup("billing", 1)
		}).failures.String()
		if !strings.Contains(got, "Stable, with 1 members") || !strings.Contains(got, "nobody has [events-0 events-1]") {
			t.Fatalf("the wait reported %q", got)
		}
	})
}
