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
		Use: "perf", Short: "Measure how fast a cluster takes and serves records", Args: noSuchSubcommand,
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

// perfRun is one run of "perf produce".
type perfRun struct {
	count, rate int64
	size        int
	sent        output.Counter

	mu        sync.Mutex // It guards the fields below.
	latencies []time.Duration
	failure   error
}

func perfProduceCommand() *cobra.Command {
	var f producerFlags
	var r perfRun
	cmd := &cobra.Command{
		Use: "produce TOPIC", Short: "Send made-up records, and report throughput and latency", Args: argCount(1, 1),
		Long: `Send records of random letters, and report throughput and latency. They stay
in the topic, so use one made for the purpose.

Latency runs from when a record is due to when it is acknowledged. Without
--rate it mostly measures the wait in a full buffer.`,
		Example: "  ottla perf produce scratch --count 1000000 --size 100\n  ottla perf produce scratch --count 50000 --rate 5000 --compression lz4",
	}
	f.addTo(cmd)
	cmd.Flags().Int64Var(&r.count, "count", 1_000_000, "`number` of records")
	cmd.Flags().IntVar(&r.size, "size", 100, "`bytes` in each value")
	cmd.Flags().Int64Var(&r.rate, "rate", 0, "`records` a second (default: as many as it can)")
	asJSON := cmd.Flags().Bool("json", false, "print JSON, for programs")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if r.size < 0 || r.size > maxRecordSize {
			return fmt.Errorf("--size is %d; give 0 to %d", r.size, maxRecordSize)
		}
		if err := cmp.Or(atLeastOne(cmd, "count", r.count), atLeastOne(cmd, "rate", r.rate)); err != nil {
			return err
		}
		return f.withProducer(cmd, func(p *producer.Producer) error {
			stop := output.ShowProgress(cmd.ErrOrStderr(), true, r.sent.Describe)
			took, err := r.run(cmd.Context(), p, args[0])
			stop()
			if err != nil {
				return fmt.Errorf("%d of %d records were not delivered: %w", r.count-r.sent.Records.Load(), r.count, err)
			}
			if sent := r.sent.Records.Load(); sent < r.count {
				err = fmt.Errorf("interrupted after %d of %d records", sent, r.count)
			}
			return errors.Join(err, printPerf(cmd, *asJSON, &r.sent, took, r.latencies))
		})
	}
	return cmd
}

func (r *perfRun) run(ctx context.Context, p *producer.Producer, topic string) (time.Duration, error) {
	const variety = 4 << 20 // Values are cut from so many letters, or a codec would find them repeated.
	letters := make([]byte, variety+r.size)
	for i := range letters {
		letters[i] = 'A' + byte(rand.IntN(26))
	}
	sending, abort := context.WithCancel(ctx)
	defer abort()
	finished := func(_ producer.Receipt, err error) {
		r.recordResult(err)
		if err != nil {
			abort()
		}
	}
	var err error
	began, sampleEvery := time.Now(), r.count/maxSamples+1
	for i := int64(0); i < r.count && err == nil; i++ {
		done := finished
		if due := r.pace(sending, began, i); sending.Err() != nil {
			break
		} else if i%sampleEvery == 0 {
			done = r.timed(cmp.Or(due, time.Now()), finished)
		}
		from := i * int64(r.size) % variety
		err = p.Enqueue(sending, ottla.Record{Topic: topic, Value: letters[from:][:r.size]}, done)
	}
	closeErr := closeGracefully(ctx, p)
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(began), cmp.Or(r.failure, unlessInterrupted(ctx, err), closeErr)
}

// pace waits until a record is due, and returns that time, or zero without a rate.
// Latency counts from then, so that a stall is not hidden by the sends that it delays.
func (r *perfRun) pace(ctx context.Context, began time.Time, number int64) (due time.Time) {
	if r.rate == 0 {
		return due
	}
	due = began.Add(time.Duration(float64(number) / float64(r.rate) * float64(time.Second)))
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return due
}

func (r *perfRun) timed(from time.Time, then func(producer.Receipt, error)) func(producer.Receipt, error) {
	return func(receipt producer.Receipt, err error) {
		r.mu.Lock()
		r.latencies = append(r.latencies, time.Since(from))
		r.mu.Unlock()
		then(receipt, err)
	}
}

func (r *perfRun) recordResult(err error) {
	if err == nil {
		r.sent.Add(1, r.size)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure = cmp.Or(r.failure, err)
}

func perfConsumeCommand() *cobra.Command {
	r := consumeRun{toEnd: true}
	cmd := &cobra.Command{
		Use: "consume TOPIC", Short: "Read a topic to its end, and report throughput", Args: argCount(1, 1),
		Long:    "Read a topic to its present end, and report throughput. The time includes\nconnecting, and joining a group.\n\n" + positionHelp,
		Example: "  ottla perf consume scratch",
	}
	r.addTo(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON, for programs")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		began, stop := time.Now(), output.ShowProgress(cmd.ErrOrStderr(), true, r.read.Describe)
		err := r.run(cmd, args, func(*bufio.Writer, *consumer.Message) error { return nil })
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
