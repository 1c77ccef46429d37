// Ottla runs a Kafka-compatible broker, and sends and reads records from the
// command line.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		printError(err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "ottla",
		Short:         "Run a Kafka-compatible broker, and send and read records",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(brokerCommand(), doctorCommand(), produceCommand(), consumeCommand())
	return root
}

// printError escapes the message, which may quote a file or a broker.
func printError(err error) {
	text := []byte("ottla: ")
	for line := range strings.Lines(strings.TrimPrefix(err.Error(), "ottla: ")) {
		text = append(appendPrintable(text, []byte(strings.TrimSuffix(line, "\n"))), '\n')
	}
	_, _ = os.Stderr.Write(text) // there is nowhere left to report to
}

func newLogger(cmd *cobra.Command, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}
