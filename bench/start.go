package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/interop/ottlaproc"
)

func init() {
	register("start", "start time, memory, open files and idle CPU of a broker with many partitions, beside Kafka", runStart)
}

// restartable is a broker whose data outlives its process.
type restartable struct {
	name   string
	start  func(context.Context) (addrs []string, pid int, err error)
	stop   func(context.Context) error
	kill   func()
	remove func()
}

// startLoad is what a broker holds when it is killed.
type startLoad struct {
	newBroker                  func(context.Context) (*restartable, error)
	partitions, recordsPerPart int
}

const startValueBytes = 16 << 10

func runStart(ctx context.Context, e *env) error {
	partitions, records := e.size(1000, 10), e.size(328, 4) // 5 GiB
	rows := []string{"broker\tpartitions\tdata\tstart after a kill\tclean stop\tclean start\tmemory\topen files\tidle CPU"}
	for _, load := range []startLoad{
		{e.restartableOttla, partitions, records},
		{e.restartableKafka, partitions, records},
		{e.restartableOttla, partitions, 1},
		{e.restartableOttla, 10 * partitions, 1},
	} {
		row, err := e.measureStart(ctx, load)
		if err != nil {
			return err
		}
		rows = append(rows, row)
	}
	e.table(rows...)
	e.printf("\nA start lasts until every partition gives its end offset, with the files in the system's cache.\n" +
		"The kill follows the last write at once. Memory (resident), files and CPU are taken after the clean start, on Linux only.\n")
	return nil
}

func (e *env) measureStart(ctx context.Context, load startLoad) (row string, err error) {
	b, err := load.newBroker(ctx)
	if err != nil {
		return "", err
	}
	defer b.remove()
	addrs, _, err := b.start(ctx)
	if err != nil {
		return "", err
	}
	topic, err := e.fillPartitions(ctx, addrs, load)
	if err != nil {
		return "", fmt.Errorf("filling %s: %w", b.name, err)
	}
	records := load.partitions * load.recordsPerPart

	b.kill()
	afterKill, _, err := e.timeStart(ctx, b, topic, records)
	if err != nil {
		return "", err
	}
	stop, err := measure(func() error { return b.stop(ctx) })
	if err != nil {
		return "", err
	}
	clean, pid, err := e.timeStart(ctx, b, topic, records)
	if err != nil {
		return "", err
	}
	footprint := idleFootprint(process(pid), time.Duration(e.size(5000, 50))*time.Millisecond)
	return fmt.Sprintf("%s\t%d\t%d MiB\t%.2f s\t%.2f s\t%.2f s\t%s", b.name, load.partitions, int64(records)*startValueBytes>>20,
		afterKill.Seconds(), stop.wall.Seconds(), clean.Seconds(), footprint), nil
}

func (e *env) fillPartitions(ctx context.Context, addrs []string, load startLoad) (topic string, err error) {
	c, err := e.adopt("", addrs, 0, func() error { return nil })
	if err != nil {
		return "", err
	}
	defer c.close()
	topic, err = c.topic(ctx, load.partitions)
	if err != nil {
		return "", err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedBytes(64<<20), kgo.ProducerBatchMaxBytes(128<<10))
	if err != nil {
		return "", err
	}
	defer client.Close()
	value, failure := make([]byte, startValueBytes), kgo.AbortingFirstErrPromise(client)
	for i := range load.partitions * load.recordsPerPart {
		client.Produce(ctx, &kgo.Record{Topic: topic, Partition: int32(i / load.recordsPerPart), Value: value}, failure.Promise())
	}
	return topic, failure.Err()
}

// timeStart also checks that no record was lost.
func (e *env) timeStart(ctx context.Context, b *restartable, topic string, records int) (took time.Duration, pid int, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	began := time.Now()
	addrs, pid, err := b.start(ctx)
	if err != nil {
		return 0, 0, err
	}
	c, err := e.adopt(b.name, addrs, pid, func() error { return nil })
	if err != nil {
		return 0, 0, err
	}
	defer c.close()
	for ; ; time.Sleep(20 * time.Millisecond) {
		found, err := c.countRecords(ctx, topic)
		if err == nil && found == records {
			return time.Since(began), pid, nil
		}
		if ctx.Err() != nil {
			return 0, 0, fmt.Errorf("%s serves %d of %d records (%v): %w", b.name, found, records, err, ctx.Err()) //nolint:errorlint // err may be nil
		}
	}
}

// idleFootprint returns the cells for memory, open files, and the share of one CPU used while idle.
func idleFootprint(p process, period time.Duration) string {
	time.Sleep(period / 2) // for the work of starting to end
	before := p.cpu()
	time.Sleep(period)
	if before == 0 {
		return "-\t-\t-"
	}
	return fmt.Sprintf("%d MiB\t%d\t%.3f%%", p.residentBytes()>>20, p.openFiles(), 100*float64(max(p.cpu()-before, 0))/float64(period))
}

func (e *env) restartableOttla(ctx context.Context) (*restartable, error) {
	binary, err := e.ottlaBinary(ctx)
	if err != nil {
		return nil, err
	}
	data, err := e.tempDir()
	if err != nil {
		return nil, err
	}
	var running *ottlaproc.Broker
	kill := func() {
		if running != nil {
			running.Close()
		}
	}
	return &restartable{
		name: "Ottla",
		start: func(ctx context.Context) (addrs []string, pid int, err error) {
			running, err = ottlaproc.Start(ctx, binary, "--data", data)
			if err != nil {
				return nil, 0, err
			}
			return running.Addrs(), running.PID(), nil
		},
		stop:   func(ctx context.Context) error { defer kill(); return running.Stop(ctx) },
		kill:   kill,
		remove: func() { kill(); os.RemoveAll(data) },
	}, nil
}

func (e *env) restartableKafka(ctx context.Context) (*restartable, error) {
	k, err := kafkatest.Start(ctx, kafkatest.Config{Production: !e.quick})
	if err != nil {
		return nil, err
	}
	node := k.Node(0)
	return &restartable{
		name: "Kafka " + kafkatest.Version,
		start: func(ctx context.Context) (addrs []string, pid int, err error) {
			err = node.Start(ctx)
			return k.Addrs(), node.PID(), err
		},
		stop:   node.Stop,
		kill:   node.Kill,
		remove: func() { k.Close() },
	}, nil
}
