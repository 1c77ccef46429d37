package ottla_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// service is a consumer of "t" in the group "g", with default settings, that runs until it is stopped or the test ends.
type service struct {
	*consumer.Consumer
	log           lockedBuffer
	handled, lost atomic.Int64
	stop          func() error
}

func startService(t *testing.T, cfg ottla.Config, protocol group.Protocol) *service {
	s := new(service)
	cfg.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
	client := must(ottla.New(cfg))
	t.Cleanup(func() { client.Close() })
	s.Consumer = must(consumer.New(client, consumer.Config{
		Group: "g", Topics: []string{"t"}, Membership: group.Config{Protocol: protocol},
		Hooks: consumer.Hooks{Lost: func(context.Context, []metadata.TopicPartition) error { s.lost.Add(1); return nil }},
	}))
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() {
		result <- s.Run(ctx, func(context.Context, consumer.Message) error { s.handled.Add(1); return nil })
	}()
	s.stop = func() error {
		cancel()
		return errors.Join(<-result, s.Close(context.Background()))
	}
	return s
}

// within fails the test unless done comes true in time.
func within(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Since(began) > limit {
			t.Fatalf("%s took more than %v", what, limit)
		}
	}
}

func (s *service) awaitHandled(t *testing.T, limit time.Duration, count int64) {
	t.Helper()
	within(t, limit, fmt.Sprint("handling ", count, " records"), func() bool { return s.handled.Load() >= count })
}

func forBothProtocols(t *testing.T, test func(*testing.T, group.Protocol)) {
	t.Run("classic", func(t *testing.T) { test(t, group.Classic) })
	t.Run("kip848", func(t *testing.T) { test(t, group.Consumer) })
}

var silencers = map[string]func(*brokertest.Cluster, int32) *brokertest.Fault{
	"silent":      (*brokertest.Cluster).SilenceConnections,
	"half-closed": (*brokertest.Cluster).HalfCloseConnections,
}

func TestABacklogFlowsSteadilyOverASlowLink(t *testing.T) {
	const count, rate = 6000, 100_000
	withCluster(t, brokertest.Config{Topics: map[string]int{"t": 12}}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		p := must(producer.New(connect(t, cfg), producer.Config{Partitioner: producer.RoundRobin()}))
		for i := range count {
			must(0, p.Enqueue(t.Context(), ottla.Record{Topic: "t", Value: make([]byte, 1000)}, nil))
			if i%200 == 0 {
				must(0, p.Flush(t.Context()))
			}
		}
		must(0, p.Close(t.Context()))
		cluster.SlowClients(0, rate)
		began, s := time.Now(), startService(t, cfg, group.Classic)
		s.awaitHandled(t, 15*time.Second, 1)
		for time.Sleep(time.Second); s.handled.Load() < count; {
			s.awaitHandled(t, 2*time.Second, s.handled.Load()+1)
			if status := s.Status(); !status.Ready {
				t.Fatal(status.Reason)
			}
		}
		if took, ideal := time.Since(began), count*1000/rate*time.Second; took > ideal*5/4 || s.log.String() != "" {
			t.Errorf("it took %v, and the link needs %v; the log has %q", took, ideal, &s.log)
		}
		must(0, s.stop())
	})
}

func TestAConsumerLeavesSilentConnectionsAndKeepsItsPartitions(t *testing.T) {
	for name, silence := range silencers {
		t.Run(name, func(t *testing.T) {
			forBothProtocols(t, func(t *testing.T, protocol group.Protocol) {
				withCluster(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
					cluster.Seed(ottla.Record{Topic: "t"})
					s := startService(t, cfg, protocol)
					cluster.WaitForCatchUp("g", "t")
					silence(cluster, 0)
					time.Sleep(time.Second)
					cluster.Seed(ottla.Record{Topic: "t"})
					s.awaitHandled(t, 6*time.Second, 2)
					time.Sleep(time.Minute)
					if s.lost.Load() > 0 || s.handled.Load() != 2 || strings.Count(s.log.String(), "went unanswered") != 1 {
						t.Errorf("it lost its partitions %d times, handled %d records, and logged %s", s.lost.Load(), s.handled.Load(), &s.log)
					}
					must(0, s.stop())
				})
			})
		})
	}
}

func TestStatusTellsOfASilenceThatNewConnectionsDoNotMend(t *testing.T) {
	withCluster(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		s := startService(t, cfg, group.Classic)
		within(t, 10*time.Second, "starting", func() bool { return s.Status().Ready })
		time.Sleep(time.Second)
		cut := cluster.CutClients(0)
		time.Sleep(7 * time.Second)
		status := s.Status()
		wantText(t, status.Reason, "Fetch", cluster.Addrs()[0], "gone silent")
		wantText(t, status.Group.LastErr, "Heartbeat", "gone silent")
		cut.End()
		within(t, 2*time.Second, "recovering", func() bool { return s.Status().Ready })
		must(0, s.stop())
	})
}

func TestSilenceAtAnyOneRequestCostsAConsumerSeconds(t *testing.T) {
	for _, api := range []string{
		"Metadata", "FindCoordinator", "JoinGroup", "SyncGroup", "Heartbeat", "ConsumerGroupHeartbeat",
		"OffsetFetch", "ListOffsets", "Fetch", "OffsetCommit",
	} {
		for lost, silence := range map[string]func(*brokertest.Cluster, string, int) *brokertest.Fault{
			"request": (*brokertest.Cluster).SilenceRequests, "response": (*brokertest.Cluster).SilenceResponses,
		} {
			t.Run(api+" "+lost, func(t *testing.T) {
				withCluster(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
					cluster.Seed(ottla.Record{Topic: "t"})
					protocol := group.Classic
					if api == "ConsumerGroupHeartbeat" {
						protocol = group.Consumer
					}
					silence(cluster, api, 1)
					s := startService(t, cfg, protocol)
					time.Sleep(20 * time.Second)
					committed := cluster.Committed("g")[metadata.TopicPartition{Topic: "t"}]
					if s.handled.Load() != 1 || s.lost.Load() > 0 || !strings.Contains(s.log.String(), api+" to") && !strings.Contains(s.log.String(), "request="+api) {
						t.Errorf("it handled %d records, committed %v, lost its partitions %d times, and logged %q", s.handled.Load(), committed, s.lost.Load(), &s.log)
					}
					cluster.WaitForCatchUp("g", "t")
					cluster.WaitForGroup("g", 1)
					must(0, s.stop())
				})
			})
		}
	}
}

func TestAStopOnSilentConnectionsStillCommitsAndLeaves(t *testing.T) {
	for name, silence := range silencers {
		for _, uncommitted := range []int64{0, 1} {
			t.Run(fmt.Sprint(name, " with ", uncommitted, " to commit"), func(t *testing.T) {
				forBothProtocols(t, func(t *testing.T, protocol group.Protocol) {
					withCluster(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
						cluster.Seed(ottla.Record{Topic: "t"})
						s := startService(t, cfg, protocol)
						cluster.WaitForCatchUp("g", "t")
						for range uncommitted {
							cluster.Seed(ottla.Record{Topic: "t"})
							s.awaitHandled(t, time.Second, 2)
						}
						silence(cluster, 0)
						time.Sleep(1500 * time.Millisecond)
						began := time.Now()
						err := s.stop()
						committed := cluster.Committed("g")[metadata.TopicPartition{Topic: "t"}]
						if err != nil || time.Since(began) > 8*time.Second || committed != 1+uncommitted || len(cluster.Members("g")) > 0 {
							t.Errorf("after %v the stop gave %v, with %v committed and the members %v", time.Since(began), err, committed, cluster.Members("g"))
						}
					})
				})
			})
		}
	}
}

func TestABrokerThatIsOnlySlowIsGivenLonger(t *testing.T) {
	withCluster(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		var abandoned atomic.Int32
		cluster.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.FetchRequest); ok && core.Sleep(call.Context(), 15*time.Second) != nil {
				abandoned.Add(1)
			}
		})
		s := startService(t, cfg, group.Classic)
		for count := range int64(10) {
			cluster.Seed(ottla.Record{Topic: "t"})
			s.awaitHandled(t, 40*time.Second, count+1)
		}
		if n := abandoned.Load(); n != 2 {
			t.Errorf("%d fetches were given up, want those at 5 and 10 seconds", n)
		}
		must(0, s.stop())
	})
}
