package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/metadata"
)

// finishTimeout bounds a commit, and leaving the group. Both go on after an interrupt.
const finishTimeout = 30 * time.Second

var errReaderGone = errors.New("standard output was closed")

// consumeRun is one run of "consume" or "perf consume".
type consumeRun struct {
	clientFlags
	group              string
	count              int64
	from               position
	numbers            *[]int32
	toEnd, uncommitted bool

	// ends has, with --to-end, each partition's end when the command began.
	ends map[metadata.TopicPartition]int64
	// skipped is set once a record beyond its end has been taken, and not printed.
	skipped bool
	read    output.Counter
}

func (r *consumeRun) addTo(cmd *cobra.Command) {
	r.clientFlags.addTo(cmd)
	r.numbers = partitionsFlag(cmd)
	positionFlag(cmd, &r.from, "from", "the `position` to start at; with --group, only where the group has no commit (default: start)")
	cmd.Flags().StringVar(&r.group, "group", "", "read as a member of this consumer `group`")
	cmd.Flags().Int64Var(&r.count, "count", 0, "stop after this `number` of records")
	cmd.Flags().BoolVar(&r.uncommitted, "uncommitted", false, "include the records of open and aborted transactions")
	addCompletions(cmd, &r.clientFlags)
}

func consumeCommand() *cobra.Command {
	var r consumeRun
	var lineFormat outputFormat
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records, one a line",
		Long: `Print a topic's values, one a line, from its start, and wait for more.

With --group it shares the topic with the group's other members, starts where
the group left off, and commits what it has printed.

` + positionHelp + "\n\n" + templateHelp,
		Example: `  ottla consume orders --group audit --count 10
  ottla consume orders --from -5 --to-end --json
  ottla consume orders --from 15m --template '{{.Time}}\t{{.Key}}\t{{.Header "trace"}}'`,
		Args: argCount(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			write, err := lineFormat.printer(cmd)
			if err != nil {
				return err
			}
			// On a terminal or through a pipe, the records themselves show progress.
			defer output.ShowProgress(cmd.ErrOrStderr(), output.IsRegularFile(cmd.OutOrStdout()), r.read.Describe)()
			return r.run(cmd, args[0], write)
		},
	}
	r.addTo(cmd)
	lineFormat.addTo(cmd)
	cmd.Flags().BoolVar(&r.toEnd, "to-end", false, "stop at what is now the topic's end")
	return cmd
}

// assignsPartitions reports whether the command, not the consumer, must find each partition's first offset.
func (r *consumeRun) assignsPartitions() bool {
	return len(*r.numbers) > 0 || r.from.kind == atOffset || r.from.offset != 0
}

func (r *consumeRun) check(cmd *cobra.Command) error {
	if r.group != "" && r.assignsPartitions() {
		return errors.New("a group chooses its own partitions and offsets: leave out --group, or move it with 'ottla groups reset'")
	}
	return atLeastOne(cmd, "count", r.count)
}

func (r *consumeRun) run(cmd *cobra.Command, topic string, write printer) error {
	if err := r.check(cmd); err != nil {
		return err
	}
	ctx := cmd.Context()
	client, err := r.connect(cmd)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	defer client.Close()
	r.warnOfUnusedGroup(cmd)
	cfg, err := r.plan(ctx, admin.New(client), topic)
	if err != nil {
		return r.exitError(ctx, err)
	}
	c, err := consumer.New(client, cfg)
	if err != nil {
		return err
	}
	// When a reader such as head goes away, leave the group rather than die in it.
	signal.Ignore(syscall.SIGPIPE)
	return errors.Join(r.exitError(ctx, r.print(ctx, c, cmd.OutOrStdout(), write)), finish(ctx, c.Close))
}

// warnOfUnusedGroup explains that group.id is ignored, since a look at a topic must not move a service's offsets.
func (r *consumeRun) warnOfUnusedGroup(cmd *cobra.Command) {
	switch named := r.loaded.Consumer.Group; {
	case named == "" || r.group != "":
	case r.assignsPartitions():
		printError(cmd.ErrOrStderr(), errors.New("warning: group.id is not used, and nothing is committed"))
	default:
		printError(cmd.ErrOrStderr(), fmt.Errorf("warning: group.id is not used; to read as that group, pass --group %q", named))
	}
}

// exitError takes an interrupt for a normal end, unless it leaves a copy short.
func (r *consumeRun) exitError(ctx context.Context, err error) error {
	if errors.Is(err, errReaderGone) {
		return nil
	}
	if errors.Is(err, consumer.ErrNoCommit) {
		return fmt.Errorf("%w with --from", err)
	}
	if r.toEnd && err != nil && ctx.Err() != nil {
		return errors.New("interrupted before the end of the topic")
	}
	return unlessInterrupted(ctx, err)
}

func (r *consumeRun) plan(ctx context.Context, a *admin.Admin, topic string) (consumer.Config, error) {
	cfg := r.loaded.Consumer
	cfg.Group = r.group
	cfg.Standalone = r.group == ""
	cfg.ReadUncommitted = cfg.ReadUncommitted || r.uncommitted
	cfg.Topics = []string{topic}
	if cfg.Standalone {
		cfg.Membership = group.Config{}
	}
	if r.from.text != "" {
		cfg.Start = map[positionKind]consumer.Position{atStart: consumer.Earliest(), beforeEnd: consumer.Latest(), atTime: consumer.AtTime(r.from.time)}[r.from.kind]
	}
	if !r.assignsPartitions() && !r.toEnd {
		return cfg, nil
	}
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	partitions, err := choosePartitions(ctx, a, cfg.Topics, *r.numbers)
	if err != nil {
		return cfg, err
	}
	offsets, ranges, err := r.from.resolve(ctx, a, partitions)
	if r.assignsPartitions() {
		cfg.Topics = nil
		cfg.Start = consumer.Earliest()
		cfg.Partitions = map[metadata.TopicPartition]consumer.Position{}
		for tp, offset := range offsets {
			cfg.Partitions[tp] = consumer.AtOffset(offset)
		}
	}
	r.ends = map[metadata.TopicPartition]int64{}
	for tp, held := range ranges {
		r.ends[tp] = held.Stable
		if cfg.ReadUncommitted {
			r.ends[tp] = held.End
		}
	}
	return cfg, err
}

// atEnd goes by positions, since the last offset may be a transaction's marker, or compacted away.
func (r *consumeRun) atEnd(c *consumer.Consumer) bool {
	held := c.Status().Partitions
	return r.toEnd && len(held) > 0 && (r.group != "" || len(held) >= len(r.ends)) &&
		!slices.ContainsFunc(held, func(p consumer.PartitionStatus) bool { return p.Position < r.ends[p.TopicPartition] })
}

// untilEnd returns a context that also ends when the consumer is at the end, where Poll would wait for ever.
func (r *consumeRun) untilEnd(ctx context.Context, c *consumer.Consumer) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if r.toEnd {
		go func() {
			defer cancel()
			for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil && !r.atEnd(c); {
				<-tick
			}
		}()
	}
	return ctx, cancel
}

// print commits a batch only once all that was taken from it has been written.
func (r *consumeRun) print(ctx context.Context, c *consumer.Consumer, stdout io.Writer, write printer) error {
	polling, cancel := r.untilEnd(ctx, c)
	defer cancel()
	out := bufio.NewWriterSize(stdout, 64<<10)
	for r.count == 0 || r.read.Records.Load() < r.count {
		batch, err := c.Poll(polling)
		if err != nil {
			if ctx.Err() == nil && polling.Err() != nil {
				return nil
			}
			return err
		}
		printed, err := r.printBatch(ctx, batch, out, write)
		if err := cmp.Or(out.Flush(), err); errors.Is(err, syscall.EPIPE) {
			return errReaderGone
		} else if err != nil {
			return err
		}
		if r.group == "" {
			continue
		}
		commit := func(ctx context.Context) error { return c.Commit(ctx, batch) }
		if r.skipped {
			commit = func(ctx context.Context) error { return c.CommitOffsets(ctx, printed) }
		}
		if err := finish(ctx, commit); err != nil {
			return err
		}
	}
	return nil
}

// printBatch returns, for a group that reads to the end, the offsets after what it printed.
func (r *consumeRun) printBatch(ctx context.Context, batch *consumer.Batch, out *bufio.Writer, write printer) (printed map[metadata.TopicPartition]ottla.Offset, err error) {
	var count, size int
	defer func() { r.read.Add(count, size) }()
	before := r.read.Records.Load()
	printed = map[metadata.TopicPartition]ottla.Offset{}
	var m consumer.Message
	for m = range batch.All() {
		if r.toEnd && m.Offset >= r.ends[m.TopicPartition()] {
			r.skipped = true
			continue
		}
		err = write(out, &m)
		if r.toEnd && r.group != "" {
			printed[m.TopicPartition()] = m.Next()
		}
		count, size = count+1, size+len(m.Key)+len(m.Value)
		if before+int64(count) == r.count || err != nil || ctx.Err() != nil {
			break
		}
	}
	return printed, err
}

// finish runs a step that an interrupt must not cut short.
func finish(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	return step(ctx)
}
