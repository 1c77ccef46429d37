package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	largeValueSize = 10 << 10
	steadyInterval = time.Millisecond
)

// withTopic gives use a new topic with all its replicas in sync, and deletes it afterwards.
func (r rival) withTopic(ctx context.Context, w *workload, use func() error) (err error) {
	w.addrs = r.addrs
	w.topic, err = r.topic(ctx, w.partitions, fmt.Sprint("min.insync.replicas=", min(len(r.brokers), 2)))
	if err != nil {
		return err
	}
	if len(r.brokers) > 1 {
		if err := r.awaitFullISRs(ctx, w.topic); err != nil {
			return err
		}
	}
	if err := use(); err != nil {
		return err
	}
	return r.deleteTopic(ctx, w.topic)
}

// throughputRace writes records as fast as it can, and then reads them back.
func throughputRace(valueSize, count int) func(context.Context, rival, bool) (figures, error) {
	w := newWorkload(nil, count)
	w.values = [][]byte{letters(valueSize)}
	return func(ctx context.Context, r rival, _ bool) (measured figures, err error) {
		err = r.withTopic(ctx, &w, func() error {
			written, err := r.spend(func() error { return produceWithFranz(ctx, &w) })
			if err != nil {
				return err
			}
			var seen tally
			read, err := r.spend(func() error { return franzReader{pooled: true, onTimer: true}.consume(ctx, &w, &seen) })
			if err != nil {
				return err
			}
			n := float64(count)
			measured = figures{
				{"produce, records/s", n / written.wall.Seconds()}, {"produce, CPU ns a record", float64(written.cpu) / n},
				{"fetch, records/s", n / read.wall.Seconds()}, {"fetch, CPU ns a record", float64(read.cpu) / n},
				{"resident memory, MiB", r.residentMiB()},
			}
			return w.check(seen)
		})
		return measured, err
	}
}

// latencyRace writes single records at a steady rate, whether or not the earlier ones have been answered.
func latencyRace(count int) func(context.Context, rival, bool) (figures, error) {
	w := newWorkload(nil, count)
	return func(ctx context.Context, r rival, warmUp bool) (measured figures, err error) {
		err = r.withTopic(ctx, &w, func() error {
			client, err := newFranz(&w, kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
			if err != nil {
				return err
			}
			defer client.Close()
			untimed := 4 * w.partitions // they open the connections
			if warmUp {
				untimed = 4 * count
			}
			for i := range untimed {
				if err := client.ProduceSync(ctx, &kgo.Record{Topic: w.topic, Key: w.key(i), Value: w.value(i)}).FirstErr(); err != nil {
					return err
				}
			}
			latencies := make([]time.Duration, count)
			spent, err := r.spend(func() error { return writeSteadily(ctx, client, &w, latencies) })
			if err != nil {
				return err
			}
			if stored, err := r.countRecords(ctx, w.topic); err != nil || stored != untimed+count {
				return fmt.Errorf("%d of %d records are stored (error: %v)", stored, untimed+count, err) //nolint:errorlint // err may be nil
			}
			slices.Sort(latencies)
			const micro = float64(time.Microsecond)
			measured = figures{
				{"p99 at 1,000 a second, µs", float64(latencies[count*99/100]) / micro}, {"p50, µs", float64(latencies[count/2]) / micro},
				{"CPU µs a write", float64(spent.cpu) / micro / float64(count)},
			}
			return nil
		})
		return measured, err
	}
}

func writeSteadily(ctx context.Context, client *kgo.Client, w *workload, latencies []time.Duration) error {
	outcomes, began := make(chan error, len(latencies)), time.Now()
	for i := range latencies {
		time.Sleep(time.Until(began.Add(time.Duration(i) * steadyInterval)))
		sent := time.Now()
		client.Produce(ctx, &kgo.Record{Topic: w.topic, Key: w.key(i), Value: w.value(i)}, func(_ *kgo.Record, err error) {
			latencies[i] = time.Since(sent)
			outcomes <- err
		})
	}
	for range latencies {
		if err := <-outcomes; err != nil {
			return err
		}
	}
	return nil
}

// raceToFirstWrite times one node from the start of its process, on a directory that is
// formatted and was left by a clean stop, to the acknowledgement of a record in a new topic.
func raceToFirstWrite(ctx context.Context, e *env) error {
	makers := []func(context.Context) (*restartable, error){e.restartableOttla}
	if e.wantsKafka(false) {
		makers = append(makers, e.restartableKafka)
	}
	var rivals []rival
	brokers := map[string]*restartable{}
	for _, newBroker := range makers {
		b, err := newBroker(ctx)
		if err != nil {
			return err
		}
		defer b.remove()
		if _, _, err := b.start(ctx); err != nil {
			return err
		}
		if err := b.stop(ctx); err != nil {
			return err
		}
		brokers[b.name], rivals = b, append(rivals, rival{cluster: &cluster{name: b.name}})
	}
	return e.runRace(ctx, brokerRace{"start", func(ctx context.Context, r rival, _ bool) (figures, error) {
		b, began := brokers[r.name], time.Now()
		addrs, _, err := b.start(ctx)
		if err == nil {
			err = writeToNewTopic(ctx, addrs, r.newName())
		}
		if err != nil {
			return nil, err
		}
		return figures{{"to the first acknowledged write, ms", 1000 * time.Since(began).Seconds()}}, b.stop(ctx)
	}}, rivals, 0, e.size(slowRounds, 1))
}

func writeToNewTopic(ctx context.Context, addrs []string, topic string) error {
	const pause = 10 * time.Millisecond // franz-go's own pauses would be most of the time
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ProducerLinger(0), kgo.MetadataMinAge(pause),
		kgo.UnknownTopicRetries(-1), kgo.RetryBackoffFn(func(int) time.Duration { return pause }))
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(ctx, 1, 1, nil, topic); err != nil {
		return err
	}
	return client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: letters(costValueSize)}).FirstErr()
}
