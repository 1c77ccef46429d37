// Ottla runs a Kafka-compatible broker, and sends records to, reads from and
// manages any Kafka cluster from the command line.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	root := rootCommand()
	addBuiltIns(root)
	if err := root.ExecuteContext(ctx); err != nil {
		printError(os.Stderr, err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ottla",
		Short: "Run a Kafka-compatible broker, and use and manage any Kafka cluster",
		Example: `  ottla broker --data ./data &
  echo tea | ottla produce orders
  ottla consume orders --to-end
  ottla groups --brokers kafka.example.com:9093 --config client.properties`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		forgetFalseFlags(cmd)
		return refuseEmptyFlags(cmd)
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(brokerCommand(), webCommand(), healthCommand(), profilesCommand(), doctorCommand(), produceCommand(), consumeCommand(), replayCommand(), perfCommand(), dumpCommand(),
		topicsCommand(), groupsCommand(), clusterCommand(), configCommand(), aclsCommand(), usersCommand(), tokensCommand(), quotasCommand(), transactionsCommand(), schemasCommand())
	return root
}

// addBuiltIns adds cobra's own commands, which left alone answer a misspelt argument with help and status 0.
func addBuiltIns(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				about, rest, err := root.Find(args)
				if err == nil && about.HasSubCommands() {
					err = noSuchSubcommand(about, rest)
				}
				return err
			}
		case "completion":
			cmd.Args = noSuchSubcommand
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}

// version is the module's, which Go derives from the tag or the commit that it was built at.
func version() string {
	module := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s, %s, %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// printError escapes the message, which may quote a file or a broker.
func printError(w io.Writer, err error) {
	text := output.AppendPrintableLines([]byte("ottla: "), []byte(strings.TrimPrefix(fullMessage(err), "ottla: ")+"\n"))
	_, _ = w.Write(text) // There is nowhere left to report to.
}

// fullMessage gives every failure of a call on many things a line, where its error names only a few.
func fullMessage(err error) string {
	text := err.Error()
	for pending := []error{err}; len(pending) > 0; pending = pending[1:] {
		switch e := pending[0].(type) { //nolint:errorlint // This is the walk that errors.As would stop early.
		case interface{ Unwrap() []error }:
			pending = append(pending, e.Unwrap()...)
		case *admin.Error:
			if len(e.Failed) > 1 {
				lines := fmt.Sprintf("%s: %d failed", e.Op, len(e.Failed))
				for _, name := range slices.Sorted(maps.Keys(e.Failed)) {
					lines += "\n  " + output.Printable(fmt.Sprintf("%.300s: %v", name, e.Failed[name]))
				}
				text = strings.Replace(text, e.Error(), lines, 1)
			}
		}
	}
	return text
}

func newLogger(cmd *cobra.Command, level slog.Leveler) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}

// parentCommand makes a command of several. By itself it does what its first one does.
func parentCommand(use, short string, subcommands ...func() *cobra.Command) *cobra.Command {
	parent := subcommands[0]()
	parent.Use = use
	parent.Short = short
	parent.Long = ""
	parent.Example = ""
	parent.SuggestionsMinimumDistance, parent.ValidArgsFunction = 2, cobra.NoFileCompletions
	parent.Args = noSuchSubcommand
	for _, newSub := range subcommands {
		sub := newSub()
		first, _, _ := strings.Cut(sub.Example, "\n")
		parent.Example += first + "\n"
		parent.AddCommand(sub)
	}
	parent.Example = strings.TrimSuffix(parent.Example, "\n")
	return parent
}

// noSuchSubcommand refuses any argument of a command that has commands of its own.
func noSuchSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return fmt.Errorf("'%s' has no command %q: use one of %s", cmd.CommandPath(), args[0], strings.Join(names, ", "))
}
