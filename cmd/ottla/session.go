package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/metadata"
)

const defaultTimeout = 30 * time.Second

// session is one run of a command that manages a cluster.
type session struct {
	clientFlags
	json, yes bool
	timeout   time.Duration

	cmd   *cobra.Command
	admin *admin.Admin
	// cluster names the cluster for a question, by its address and id.
	cluster string
	// ctx ends at the timeout, which starts again after a wait for the user.
	ctx    context.Context
	cancel context.CancelFunc
}

// managing gives cmd the flags of a session, and has it connect and call run.
func managing(cmd *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	s := &session{cmd: cmd}
	s.addTo(cmd)
	cmd.Flags().BoolVar(&s.json, "json", false, "print JSON, for programs")
	cmd.Flags().DurationVar(&s.timeout, "timeout", defaultTimeout, "how long to keep trying")
	if cmd.Annotations[asksFirst] != "" {
		cmd.Flags().BoolVarP(&s.yes, "yes", "y", false, "go ahead without asking")
	}
	addCompletions(cmd, &s.clientFlags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if s.timeout <= 0 {
			return fmt.Errorf("--timeout is %v; give a time such as 30s", s.timeout)
		}
		client, err := s.connect(cmd)
		if err != nil {
			return err
		}
		defer client.Close()
		s.admin, s.cancel = admin.New(client), func() {}
		s.cluster = describeCluster(s.loaded.Client.Brokers, client.Cluster().ID())
		s.restartClock()
		defer func() { s.cancel() }()
		return run(s, args)
	}
	return cmd
}

func describeCluster(addrs []string, id string) string {
	if id == "" {
		return "the cluster at " + some(addrs)
	}
	return fmt.Sprintf("the cluster at %s (id %s)", some(addrs), id)
}

const asksFirst = "asks first"

// destroying is managing for a command that calls confirm.
func destroying(cmd *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	cmd.Annotations = map[string]string{asksFirst: "yes"}
	return managing(cmd, run)
}

// family makes a command of several. By itself it does what its first one does.
func family(use, short string, members ...func() *cobra.Command) *cobra.Command {
	parent := members[0]()
	parent.Use = use
	parent.Short = short
	parent.Long = ""
	parent.Example = ""
	parent.SuggestionsMinimumDistance, parent.ValidArgsFunction = 2, cobra.NoFileCompletions
	parent.Args = noSuchMember
	for _, member := range members {
		sub := member()
		first, _, _ := strings.Cut(sub.Example, "\n")
		parent.Example += first + "\n"
		parent.AddCommand(sub)
	}
	parent.Example = strings.TrimSuffix(parent.Example, "\n")
	return parent
}

// noSuchMember refuses any argument of a command that has commands of its own.
func noSuchMember(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return fmt.Errorf("'%s' has no command %q: use one of %s", cmd.CommandPath(), args[0], strings.Join(names, ", "))
}

// takes checks the number of arguments. A most below zero sets no limit.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) >= least && (most < 0 || len(args) <= most) {
			return nil
		}
		example, _, _ := strings.Cut(cmd.Example, "\n")
		return fmt.Errorf("the usage is '%s', as in '%s' (got %d arguments)", cmd.UseLine(), strings.TrimSpace(example), len(args))
	}
}

func (s *session) restartClock() {
	s.cancel()
	s.ctx, s.cancel = context.WithTimeout(s.cmd.Context(), s.timeout)
}

var errDeclined = errors.New("nothing was changed")

// confirm asks at a terminal. Anywhere else only --yes will do: a stray line of input must not pass for consent.
func (s *session) confirm(format string, args ...any) error {
	if s.yes {
		return nil
	}
	consequence := printable(fmt.Sprintf(format, args...) + ", on " + s.cluster)
	if !isTerminal(s.cmd.InOrStdin()) {
		return fmt.Errorf("this would %s; %w: pass --yes to go ahead", consequence, errDeclined)
	}
	s.cmd.PrintErrf("This will %s. Go ahead? [y/N] ", consequence)
	answer, err := whileWaiting(s.cmd.Context(), func() (string, error) { return bufio.NewReader(s.cmd.InOrStdin()).ReadString('\n') })
	answer = strings.ToLower(strings.TrimSpace(answer))
	if err != nil || answer != "y" && answer != "yes" {
		return errDeclined
	}
	s.restartClock()
	return nil
}

// whileWaiting lets an interrupt end a read of standard input, by leaving it behind.
func whileWaiting(ctx context.Context, read func() (string, error)) (string, error) {
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// show prints a slice of structs as a table, and returns failure, of which rows are the remains.
func show[T any](s *session, rows []T, failure error) error {
	return s.print(list(rows), len(rows), failure, func(w io.Writer) error { return writeTable(w, reflect.ValueOf(rows)) })
}

// showEach is show for structs that hold tables of their own.
func showEach[T any](s *session, items []T, failure error) error {
	return s.print(list(items), len(items), failure, func(w io.Writer) (err error) {
		for i := 0; i < len(items) && err == nil; i++ {
			if i > 0 {
				fmt.Fprintln(w)
			}
			err = writeDetails(w, reflect.ValueOf(items[i]))
		}
		return err
	})
}

// print prints nothing if everything failed, which an empty list would belie.
func (s *session) print(value any, count int, failure error, forPeople func(io.Writer) error) error {
	switch {
	case count == 0 && failure != nil:
		return failure
	case s.json:
		return errors.Join(failure, writeJSON(s.cmd.OutOrStdout(), value))
	}
	return errors.Join(failure, forPeople(s.cmd.OutOrStdout()))
}

// preview shows what a change will do, before the question. With --json it goes
// to standard error, so that standard output stays one document.
func preview[T any](s *session, rows []T) error {
	if !s.json {
		return show(s, rows, nil)
	} else if s.yes {
		return nil
	}
	return writeTable(s.cmd.ErrOrStderr(), reflect.ValueOf(rows))
}

// changed says what became of each thing in a change, and returns its error.
func changed[T any](s *session, verb string, things []T, err error) error {
	type outcome struct {
		Name  string `json:"name"`
		OK    bool   `json:"ok"`
		Error string `json:"error,omitempty"`
	}
	parts, partial := errors.AsType[*admin.Error](err)
	if err != nil && !partial {
		return err
	}
	var outcomes []outcome
	for _, thing := range things {
		o := outcome{Name: fmt.Sprint(thing), OK: true}
		if partial && parts.Failed[o.Name] != nil {
			o.OK, o.Error = false, parts.Failed[o.Name].Error()
		}
		outcomes = append(outcomes, o)
	}
	return s.print(list(outcomes), len(outcomes), err, func(w io.Writer) (err error) {
		for _, o := range outcomes {
			if o.OK {
				_, err = fmt.Fprintln(w, verb, printable(o.Name))
			}
		}
		return err
	})
}

// forgive takes the things that failed for one cause out of a change and its error.
func forgive(names []string, err, cause error) ([]string, error) {
	parts, ok := errors.AsType[*admin.Error](err)
	if !ok {
		return names, err
	}
	rest := &admin.Error{Op: parts.Op, Failed: map[string]error{}}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return errors.Is(parts.Failed[name], cause) })
	for name, err := range parts.Failed {
		if !errors.Is(err, cause) {
			rest.Failed[name] = err
		}
	}
	if len(rest.Failed) == 0 {
		return names, nil
	}
	return names, rest
}

// choosePartitions returns the topics' partitions, or those with the numbers given, each of which must exist.
func choosePartitions(ctx context.Context, a *admin.Admin, topics []string, numbers []int32) ([]metadata.TopicPartition, error) {
	all, err := a.Partitions(ctx, topics...)
	if err != nil || len(numbers) == 0 {
		return all, err
	}
	for _, topic := range topics {
		for _, number := range numbers {
			if !slices.Contains(all, metadata.TopicPartition{Topic: topic, Partition: number}) {
				last := -1
				for _, tp := range all {
					if tp.Topic == topic {
						last = max(last, int(tp.Partition))
					}
				}
				return nil, fmt.Errorf("topic %q has no partition %d; give --partition a number from 0 to %d", topic, number, last)
			}
		}
	}
	return slices.DeleteFunc(all, func(tp metadata.TopicPartition) bool { return !slices.Contains(numbers, tp.Partition) }), nil
}

// parsePairs reads arguments of the form name=value.
func parsePairs(pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		if !ok || name == "" {
			return nil, fmt.Errorf("%q is not name=value, such as retention.ms=86400000", pair)
		}
		values[name] = strings.TrimSpace(value)
	}
	return values, nil
}

// some names a few things for a question.
func some(names []string) string {
	const shown = 10
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
