package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/interop/ottlaproc"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("failover", "time from a leader's death to the next acknowledged write", runFailover)
}

const (
	failoverSession    = 2 * time.Second
	failoverPartitions = 30 // all move, though only the first is written to
)

// mortal is a cluster of three nodes that can die and come back.
type mortal struct {
	name, target string
	rounds       int
	addrs        []string
	kill         func(metadata.Node)
	revive       func(context.Context, metadata.Node) error
}

func runFailover(ctx context.Context, e *env) error {
	rows := []string{"cluster\tdeaths\tmedian\tworst\ttarget"}
	for _, start := range []func(context.Context, *env) (mortal, error){mortalInProcess, mortalOnZooKeeper} {
		m, err := start(ctx, e)
		if err != nil {
			return err
		}
		gaps, err := timeFailovers(ctx, e, m)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%.1f ms\t%.1f ms\t%s", m.name, len(gaps), 1000*median(gaps).Seconds(), 1000*slices.Max(gaps).Seconds(), m.target))
	}
	e.table(rows...)
	e.printf("\nOttla's producer with its defaults; %d partitions of three replicas, min.insync.replicas=2.\n"+
		"The clock starts before the kill, and stops at the answer to a record sent after it.\n", failoverPartitions)
	return nil
}

func timeFailovers(ctx context.Context, e *env, m mortal) (gaps []time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	c, err := e.adopt(m.name, m.addrs, 0, func() error { return nil })
	if err != nil {
		return nil, err
	}
	defer c.close()
	topic, err := c.topic(ctx, failoverPartitions, "min.insync.replicas=2")
	if err != nil {
		return nil, err
	}
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: m.addrs, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return nil, err
	}
	var sent int64
	send := func() error {
		receipt, err := p.SendTo(ctx, 0, ottla.Record{Topic: topic, Value: []byte("beat")})
		sent++
		if err == nil && receipt.Offset != sent-1 {
			err = fmt.Errorf("record %d was stored at offset %d", sent-1, receipt.Offset)
		}
		return err
	}
	for range m.rounds {
		if err := c.awaitFullISRs(ctx, topic); err != nil {
			return nil, err
		}
		time.Sleep(200 * time.Millisecond) // the client's backoffs from the last death run out
		if err := send(); err != nil {
			return nil, err
		}
		partition, _ := client.Cluster().Partition(topic, 0)
		leader, _ := client.Cluster().Node(partition.Leader)
		// Sending goes on through the death, so the client hears of it as early as it can.
		died := time.Now()
		var dead atomic.Bool
		go func() {
			m.kill(leader)
			dead.Store(true)
		}()
		for last := false; !last; {
			last = dead.Load()
			if err := send(); err != nil {
				return nil, err
			}
		}
		gaps = append(gaps, time.Since(died))
		if err := m.revive(ctx, leader); err != nil {
			return nil, err
		}
	}
	return gaps, p.Close(ctx)
}

// awaitFullISRs waits until each of the topic's partitions has three replicas in sync.
func (c *cluster) awaitFullISRs(ctx context.Context, topic string) error {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		topics, err := c.admin.ListTopics(ctx, topic)
		full := err == nil && len(topics[topic].Partitions) > 0
		for _, p := range topics[topic].Partitions {
			full = full && len(p.ISR) == 3
		}
		if full {
			return nil
		}
	}
	return fmt.Errorf("waiting for three replicas of %s to be in sync: %w", topic, ctx.Err())
}

func mortalInProcess(_ context.Context, e *env) (mortal, error) {
	dir, err := e.tempDir()
	if err != nil {
		return mortal{}, err
	}
	cluster := brokertest.Start(&standIn{env: e}, brokertest.Config{Nodes: 3, DataDir: dir})
	return mortal{
		name: "one process", target: "100 ms", rounds: e.size(60, 2), addrs: cluster.Addrs(),
		kill:   func(n metadata.Node) { cluster.CrashNode(n.ID) },
		revive: func(_ context.Context, n metadata.Node) error { cluster.StartNode(n.ID); return nil },
	}, nil
}

func mortalOnZooKeeper(ctx context.Context, e *env) (mortal, error) {
	cluster, err := startOnZooKeeper(ctx, e, failoverSession)
	if err != nil {
		return mortal{}, err
	}
	return mortal{
		name:   fmt.Sprintf("ZooKeeper, sessions of %v", failoverSession),
		target: fmt.Sprintf("%d ms", (failoverSession + time.Second).Milliseconds()), rounds: e.size(12, 1), addrs: cluster.Addrs(),
		kill:   func(n metadata.Node) { cluster.At(n.Port).Kill() },
		revive: func(ctx context.Context, n metadata.Node) error { return cluster.At(n.Port).Restart(ctx) },
	}, nil
}

// startOnZooKeeper runs ZooKeeper and three `ottla broker` processes until the benchmark ends.
func startOnZooKeeper(ctx context.Context, e *env, session time.Duration) (*ottlaproc.Cluster, error) {
	binary, err := e.ottlaBinary(ctx)
	if err != nil {
		return nil, err
	}
	zookeeper, err := kafkatest.StartZooKeeper(ctx)
	if err != nil {
		return nil, err
	}
	e.cleanup(func() { zookeeper.Close() })
	cluster, err := ottlaproc.StartCluster(ctx, binary, zookeeper.Addr(), 3,
		"--set", "default.replication.factor=3", "--set", fmt.Sprint("zookeeper.session.timeout.ms=", session.Milliseconds()))
	if err == nil {
		e.cleanup(func() { cluster.Close() })
	}
	return cluster, err
}

// standIn is as much of a test as brokertest uses.
type standIn struct {
	testing.TB
	env *env
}

func (s *standIn) Helper()                           {}
func (s *standIn) Failed() bool                      { return false }
func (s *standIn) Cleanup(f func())                  { s.env.cleanup(f) }
func (s *standIn) Errorf(format string, args ...any) { s.Fatalf(format, args...) }
func (s *standIn) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
