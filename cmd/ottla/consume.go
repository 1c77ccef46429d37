package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/consumer"
)

// finishTimeout bounds a commit, and leaving the group. Both go on after an interrupt.
const finishTimeout = 30 * time.Second

type consumeFlags struct {
	clientFlags
	group string
	count int64
}

func consumeCommand() *cobra.Command {
	var f consumeFlags
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's values, one a line",
		Long: `Print a topic's values, one a line, from its start, and wait for more.

With --group it shares the topic with the group's other members, starts where
the group left off, and commits what it has printed.`,
		Example: "  ottla consume orders --group audit --count 10",
		Args:    oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("count") && f.count < 1 {
				return fmt.Errorf("--count is %d; give 1 or more, or leave it out to read until interrupted", f.count)
			}
			if cmd.Flags().Changed("group") && f.group == "" {
				return errors.New("--group is empty; name a group, or leave it out to read without one")
			}
			return unlessInterrupted(cmd.Context(), f.consume(cmd, args[0]))
		},
	}
	f.addTo(cmd)
	cmd.Flags().StringVar(&f.group, "group", "", "read as a member of this consumer `group`")
	cmd.Flags().Int64Var(&f.count, "count", 0, "stop after this `number` of records")
	return cmd
}

func (f *consumeFlags) consume(cmd *cobra.Command, topic string) error {
	client, err := f.connect(cmd)
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := consumer.New(client, consumer.Config{Topics: []string{topic}, Group: f.group, Standalone: f.group == ""})
	if err != nil {
		return err
	}
	// When a reader such as head goes away, leave the group rather than die in it.
	signal.Ignore(syscall.SIGPIPE)
	err = f.print(cmd.Context(), c, cmd.OutOrStdout())
	if errors.Is(err, errReaderGone) {
		err = nil
	}
	return errors.Join(unlessInterrupted(cmd.Context(), err), finish(cmd.Context(), c.Close))
}

var errReaderGone = errors.New("standard output was closed")

// print commits a batch only once all that was taken from it has been written.
func (f *consumeFlags) print(ctx context.Context, c *consumer.Consumer, stdout io.Writer) error {
	out, escape := bufio.NewWriterSize(stdout, 64<<10), isTerminal(stdout)
	for printed := int64(0); f.count == 0 || printed < f.count; {
		batch, err := c.Poll(ctx)
		if err != nil {
			return err
		}
		for m := range batch.All() {
			value := m.Value
			if escape {
				value = appendPrintable(out.AvailableBuffer(), value)
			}
			_, _ = out.Write(value) // the writer keeps its first error
			writeErr := out.WriteByte('\n')
			if printed++; printed == f.count || writeErr != nil || ctx.Err() != nil {
				break
			}
		}
		if err := out.Flush(); errors.Is(err, syscall.EPIPE) {
			return errReaderGone
		} else if err != nil {
			return err
		}
		if f.group != "" {
			if err := finish(ctx, func(ctx context.Context) error { return c.Commit(ctx, batch) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// finish runs a step that an interrupt must not cut short.
func finish(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	return step(ctx)
}
