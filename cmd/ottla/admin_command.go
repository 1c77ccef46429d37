package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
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
	consequence := output.Printable(fmt.Sprintf(format, args...) + ", on " + s.cluster)
	if !output.IsTerminal(s.cmd.InOrStdin()) {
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
