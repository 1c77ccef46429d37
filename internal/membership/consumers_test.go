package membership_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// A service is a consumer inside Run, with a client of its own.
type service struct {
	*consumer.Consumer
	client *ottla.Client
	ended  <-chan error

	mu      sync.Mutex
	handled []string
}

func (c *crew) startService(name, topic string, cfg group.Config) *service {
	c.t.Helper()
	s := &service{client: c.connect(name)}
	var err error
	s.Consumer, err = consumer.New(s.client, consumer.Config{Group: c.group, Topics: []string{topic}, Membership: cfg, CommitInterval: brisk})
	if err != nil {
		c.t.Fatal(err)
	}
	s.ended = inBackground(func() error {
		return s.Run(context.Background(), func(_ context.Context, m consumer.Message) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.handled = append(s.handled, string(m.Value))
			return nil
		})
	})
	return s
}

func (s *service) values() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.handled)
}

// send writes count records with distinct keys and values.
func (c *crew) send(topic, label string, count int) (values []string) {
	c.t.Helper()
	p, err := producer.New(c.connect("producer"), producer.Config{})
	for i := 0; i < count && err == nil; i++ {
		values = append(values, fmt.Sprint(label, i))
		err = p.Enqueue(testContext(c.t), ottla.Record{Topic: topic, Key: []byte(values[i]), Value: []byte(values[i])}, nil)
	}
	if err == nil {
		err = p.Close(testContext(c.t))
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return values
}

// mustHandleOnce waits until the services have handled and committed want between them.
func mustHandleOnce(t *testing.T, want []string, services ...*service) {
	t.Helper()
	var got []string
	eventually(t, "every record to be handled and committed", func() bool {
		got = nil
		for _, s := range services {
			got = append(got, s.values()...)
		}
		return len(got) >= len(want) && !slices.ContainsFunc(services, func(s *service) bool {
			return len(s.ended) == 0 && slices.ContainsFunc(s.Status().Partitions, func(p consumer.PartitionStatus) bool {
				return p.Position < p.End || p.Committed < p.Position
			})
		})
	})
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("handled %v, want each of %v once", got, want)
	}
}

// sparesTakeOver has three members share two partitions beside a second group,
// and ends one of the two that work.
func sparesTakeOver(t *testing.T, crew *crew, topic string, cfg group.Config, end func(*service)) {
	audit := newCrew(t, crew.config, crew.group+"-audit").startService("audit", topic, cfg)
	services := []*service{crew.startService("a", topic, cfg), crew.startService("b", topic, cfg), crew.startService("c", topic, cfg)}
	eventually(t, "two workers and a spare", func() bool {
		slices.SortFunc(services, func(a, b *service) int { return len(a.Status().Partitions) - len(b.Status().Partitions) })
		return !slices.ContainsFunc(services, func(s *service) bool { return s.Status().Group.State != group.Stable }) &&
			len(services[0].Status().Partitions) == 0 && len(services[1].Status().Partitions) == 1
	})
	spare, victim := services[0], services[1]

	sent := crew.send(topic, "before", 40)
	mustHandleOnce(t, sent, services...)
	if len(spare.values()) > 0 || len(victim.values()) == 0 || !spare.Status().Ready {
		t.Errorf("the spare handled %v and is %+v; a worker handled %v", spare.values(), spare.Status(), victim.values())
	}

	end(victim)
	eventually(t, "the victim's Run to end", func() bool { return len(victim.ended) > 0 })
	sent = append(sent, crew.send(topic, "after", 40)...)
	mustHandleOnce(t, sent, services...)
	mustHandleOnce(t, sent, audit)
	if len(spare.values()) == 0 {
		t.Error("the spare did not take over")
	}
}

// kill leaves the group to find out by itself that the service has gone.
func (s *service) kill() { s.client.Close() }

func TestBehaviourGroupsEachGetEveryRecordAndASpareTakesOver(t *testing.T) {
	cluster, crew := start(t)
	cfg, end := group.Config{HeartbeatInterval: brisk}, func(s *service) {
		if err := s.Close(testContext(t)); err != nil {
			t.Error(err)
		}
	}
	// A session takes real seconds to run out. On Ottla's broker, the next test covers that with a fake clock.
	if os.Getenv(testcluster.BrokersEnv) != "" {
		cfg.SessionTimeout, end = 6*time.Second, (*service).kill
	}
	sparesTakeOver(t, crew, cluster.Topic(t, 2), cfg, end)
}

func TestASpareTakesOverWithDefaultTimeouts(t *testing.T) {
	inBubblesForBothProtocols(t, 2, func(t *testing.T, s *stage, cfg group.Config) {
		sparesTakeOver(t, s.crew, orders, cfg, (*service).kill)
	})
}

func TestRunCarriesOnWhenTheCoordinatorMoves(t *testing.T) {
	inBubblesForBothProtocols(t, 2, func(t *testing.T, s *stage, cfg group.Config) {
		var second secondNode
		second.add(s, func(call *brokertest.Call) { call.Fail(protocol.ErrNotCoordinator) })
		a := s.startService("a", orders, cfg)
		sent := s.send(orders, "before", 10)
		mustHandleOnce(t, sent, a)
		before := a.Status().Group

		s.once("a", func(call *brokertest.Call) {
			second.moved.Store(true)
			call.Fail(protocol.ErrNotCoordinator)
		}, kmsg.OffsetCommit)
		mustHandleOnce(t, append(sent, s.send(orders, "after", 10)...), a)
		time.Sleep(sessionTimeout + time.Second)
		if after := a.Status().Group; len(a.ended) > 0 || after != before || second.used.Load() == 0 {
			t.Errorf("the member went from %+v to %+v, and sent its new coordinator %d requests", before, after, second.used.Load())
		}
	})
}
