package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

// maxSamples bounds the memory that latencies take.
const maxSamples = 100_000

func perfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "perf", Short: "Measure how fast a cluster takes and serves records", Args: noSuchMember,
		Example: "  ottla perf produce scratch --count 1000000 --size 100\n  ottla perf consume scratch",
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(perfProduceCommand(), perfConsumeCommand())
	return cmd
}

type perfResult struct {
	Records       int64            `json:"records"`
	Bytes         output.ByteCount `json:"bytes"`
	Seconds       float64          `json:"seconds"`
	RecordsPerSec int64            `json:"records_per_second"`
	BytesPerSec   output.ByteCount `json:"bytes_per_second"`
	Latency       []latency        `json:"latency,omitempty"`
}

type latency struct {
	Percentile float64 `json:"percentile"`
	Millis     float64 `json:"latency_ms"`
}

func printPerf(cmd *cobra.Command, asJSON bool, done *output.Counter, took time.Duration, latencies []time.Duration) error {
	seconds := max(took, time.Microsecond).Seconds()
	r := perfResult{Records: done.Records.Load(), Bytes: output.ByteCount(done.Bytes.Load()), Seconds: math.Round(seconds*1e3) / 1e3}
	r.RecordsPerSec, r.BytesPerSec = int64(float64(r.Records)/seconds), output.ByteCount(float64(r.Bytes)/seconds)
	slices.Sort(latencies)
	if len(latencies) > 0 {
		for _, percentile := range []float64{50, 99, 99.9, 100} {
			at := latencies[int(math.Ceil(float64(len(latencies))*percentile/100))-1]
			r.Latency = append(r.Latency, latency{percentile, float64(at.Microseconds()) / 1e3})
		}
	}
	if asJSON {
		return output.WriteJSON(cmd.OutOrStdout(), r)
	}
	return output.WriteDetails(cmd.OutOrStdout(), reflect.ValueOf(r))
}

// load is one run of "perf produce".
type load struct {
	count, rate int64
	size        int
	sent        output.Counter

	mu        sync.Mutex // guards the fields below
	latencies []time.Duration
	failure   error
}

func perfProduceCommand() *cobra.Command {
	var f producerFlags
	var l load
	cmd := &cobra.Command{
		Use: "produce TOPIC", Short: "Send made-up records, and report throughput and latency", Args: takes(1, 1),
		Long: `Send records of random letters, and report throughput and latency. They stay
in the topic, so use one made for the purpose.

Latency runs from when a record is due to when it is acknowledged. Without
--rate it mostly measures the wait in a full buffer.`,
		Example: "  ottla perf produce scratch --count 1000000 --size 100\n  ottla perf produce scratch --count 50000 --rate 5000 --compression lz4",
	}
	f.addTo(cmd)
	cmd.Flags().Int64Var(&l.count, "count", 1_000_000, "`number` of records")
	cmd.Flags().IntVar(&l.size, "size", 100, "`bytes` in each value")
	cmd.Flags().Int64Var(&l.rate, "rate", 0, "`records` a second (default: as many as it can)")
	asJSON := cmd.Flags().Bool("json", false, "print JSON, for programs")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if l.size < 0 || l.size > maxRecordSize {
			return fmt.Errorf("--size is %d; give 0 to %d", l.size, maxRecordSize)
		}
		if err := cmp.Or(atLeastOne(cmd, "count", l.count), atLeastOne(cmd, "rate", l.rate)); err != nil {
			return err
		}
		return f.withProducer(cmd, func(p *producer.Producer) error {
			stop := output.ShowProgress(cmd.ErrOrStderr(), true, l.sent.Describe)
			took, err := l.run(cmd.Context(), p, args[0])
			stop()
			if err != nil {
				return fmt.Errorf("%d of %d records were not delivered: %w", l.count-l.sent.Records.Load(), l.count, err)
			}
			if sent := l.sent.Records.Load(); sent < l.count {
				err = fmt.Errorf("interrupted after %d of %d records", sent, l.count)
			}
			return errors.Join(err, printPerf(cmd, *asJSON, &l.sent, took, l.latencies))
		})
	}
	return cmd
}

func (l *load) run(ctx context.Context, p *producer.Producer, topic string) (time.Duration, error) {
	const variety = 4 << 20 // values are cut from so many letters, or a codec would find them repeated
	letters := make([]byte, variety+l.size)
	for i := range letters {
		letters[i] = 'A' + byte(rand.IntN(26))
	}
	sending, giveUp := context.WithCancel(ctx)
	defer giveUp()
	settled := func(_ producer.Receipt, err error) {
		l.settle(err)
		if err != nil {
			giveUp()
		}
	}
	var err error
	began, sampleEvery := time.Now(), l.count/maxSamples+1
	for i := int64(0); i < l.count && err == nil; i++ {
		done := settled
		if due := l.pace(sending, began, i); sending.Err() != nil {
			break
		} else if i%sampleEvery == 0 {
			done = l.timed(cmp.Or(due, time.Now()), settled)
		}
		from := i * int64(l.size) % variety
		err = p.Enqueue(sending, ottla.Record{Topic: topic, Value: letters[from:][:l.size]}, done)
	}
	closeErr := closeGracefully(ctx, p)
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(began), cmp.Or(l.failure, unlessInterrupted(ctx, err), closeErr)
}

// pace waits until a record is due, and returns that time, or zero without a rate.
// Latency counts from then, so that a stall is not hidden by the sends that it delays.
func (l *load) pace(ctx context.Context, began time.Time, number int64) (due time.Time) {
	if l.rate == 0 {
		return due
	}
	due = began.Add(time.Duration(float64(number) / float64(l.rate) * float64(time.Second)))
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return due
}

func (l *load) timed(from time.Time, then func(producer.Receipt, error)) func(producer.Receipt, error) {
	return func(receipt producer.Receipt, err error) {
		l.mu.Lock()
		l.latencies = append(l.latencies, time.Since(from))
		l.mu.Unlock()
		then(receipt, err)
	}
}

func (l *load) settle(err error) {
	if err == nil {
		l.sent.Add(1, l.size)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = cmp.Or(l.failure, err)
}

func perfConsumeCommand() *cobra.Command {
	r := reading{toEnd: true}
	cmd := &cobra.Command{
		Use: "consume TOPIC", Short: "Read a topic to its end, and report throughput", Args: takes(1, 1),
		Long:    "Read a topic to its present end, and report throughput. The time includes\nconnecting, and joining a group.\n\n" + positionHelp,
		Example: "  ottla perf consume scratch",
	}
	r.addTo(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON, for programs")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		began, stop := time.Now(), output.ShowProgress(cmd.ErrOrStderr(), true, r.read.Describe)
		err := r.run(cmd, args[0], func(*bufio.Writer, *consumer.Message) error { return nil })
		stop()
		if err != nil {
			return err
		}
		if r.read.Records.Load() == 0 {
			return errors.New("there was nothing to read; fill the topic with 'ottla perf produce'")
		}
		return printPerf(cmd, *asJSON, &r.read, time.Since(began), nil)
	}
	return cmd
}
