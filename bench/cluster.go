package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/interop/ottlaproc"
)

// cluster is a broker in another process. It ends with the benchmark, or at close.
type cluster struct {
	name  string
	addrs []string
	pid   int
	secured
	admin *kadm.Client
	close func()
	names int // how many newName has given out
}

// startCluster starts Ottla's broker, or Kafka if the -kafka flag is set.
func (e *env) startCluster(ctx context.Context) (*cluster, error) {
	if e.kafka {
		return e.startKafka(ctx, nil)
	}
	return e.startOttla(ctx)
}

// startOttla runs `ottla broker` with these further arguments.
func (e *env) startOttla(ctx context.Context, args ...string) (*cluster, error) {
	binary, err := e.ottlaBinary(ctx)
	if err != nil {
		return nil, err
	}
	b, err := ottlaproc.Start(ctx, binary, args...)
	if err != nil {
		return nil, err
	}
	return e.adopt("Ottla's broker", b.Addrs(), b.PID(), b.Close)
}

// startKafka runs one node of Apache Kafka with its production JVM flags.
func (e *env) startKafka(ctx context.Context, settings map[string]string) (*cluster, error) {
	k, err := kafkatest.Start(ctx, kafkatest.Config{Settings: settings, Production: !e.quick})
	if err != nil {
		return nil, err
	}
	return e.adopt("Apache Kafka "+kafkatest.Version, k.Addrs(), k.Node(0).PID(), k.Close)
}

func (e *env) adopt(name string, addrs []string, pid int, stop func() error) (*cluster, error) {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(addrs...), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		_ = stop()
		return nil, err
	}
	c := &cluster{name: name, addrs: addrs, pid: pid, admin: admin}
	c.close = sync.OnceFunc(func() {
		admin.Close()
		_ = stop() // it only deletes temporary files
	})
	e.cleanup(c.close)
	return c, nil
}

// newName returns a name for a topic or a group that this cluster has not seen.
func (c *cluster) newName() string {
	c.names++
	return fmt.Sprint("bench-", c.names)
}

// topic creates a topic with settings given as "key=value", and returns its
// name once every partition serves.
func (c *cluster) topic(ctx context.Context, partitions int, settings ...string) (string, error) {
	name, configs := c.newName(), map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	const mostAtOnce = 10_000 // A broker adds no more partitions in one request.
	_, err := c.admin.CreateTopic(ctx, int32(min(partitions, mostAtOnce)), -1, configs, name)
	for made := mostAtOnce; made < partitions && err == nil; made += mostAtOnce {
		var grown kadm.CreatePartitionsResponses
		grown, err = c.admin.UpdatePartitions(ctx, min(partitions, made+mostAtOnce), name)
		err = errors.Join(err, grown.Error())
	}
	if err != nil {
		return "", fmt.Errorf("creating topic %s: %w", name, err)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if _, err := c.countRecords(ctx, name); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return name, err
		}
	}
}

// countRecords returns the sum of a topic's end offsets.
func (c *cluster) countRecords(ctx context.Context, topic string) (int, error) {
	ends, err := c.admin.ListEndOffsets(ctx, topic)
	if err == nil {
		err = ends.Error()
	}
	if err != nil {
		return 0, fmt.Errorf("end offsets of %s: %w", topic, err)
	}
	total := 0
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })
	return total, nil
}

// deleteTopic frees a topic's disk space and page cache.
func (c *cluster) deleteTopic(ctx context.Context, topic string) error {
	if _, err := c.admin.DeleteTopic(ctx, topic); err != nil {
		return fmt.Errorf("deleting topic %s: %w", topic, err)
	}
	return nil
}
