package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

const defaultTimeout = 30 * time.Second

// invocation is one run of a command that manages a cluster.
type invocation struct {
	clientFlags
	json, yes bool
	timeout   time.Duration

	cmd    *cobra.Command
	client *ottla.Client
	admin  *admin.Admin
	// cluster names the cluster for a question, by its address and id.
	cluster string
	// ctx ends at the timeout, which starts again after a wait for the user.
	ctx    context.Context
	cancel context.CancelFunc
}

// newInvocation gives cmd the flags of one.
func newInvocation(cmd *cobra.Command) *invocation {
	inv := &invocation{cmd: cmd}
	inv.addTo(cmd)
	cmd.Flags().BoolVar(&inv.json, "json", false, "print JSON, for programs")
	cmd.Flags().DurationVar(&inv.timeout, "timeout", defaultTimeout, "how long to keep trying; if it is given, also for a broker that is still starting")
	if cmd.Annotations[needsConfirmation] != "" {
		cmd.Flags().BoolVarP(&inv.yes, "yes", "y", false, "go ahead without asking")
	}
	addCompletions(cmd, &inv.clientFlags)
	return inv
}

func (inv *invocation) checkTimeout() error {
	if inv.timeout <= 0 {
		return fmt.Errorf("--timeout is %v; give a time such as 30s", inv.timeout)
	}
	return nil
}

// adminCommand gives cmd the flags of an invocation, and has it connect and call run.
func adminCommand(cmd *cobra.Command, run func(inv *invocation, args []string) error) *cobra.Command {
	inv := newInvocation(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := inv.checkTimeout(); err != nil {
			return err
		}
		client, err := inv.connectInTime()
		if err != nil {
			return err
		}
		defer client.Close()
		inv.client = client
		inv.admin, inv.cancel = admin.New(client), func() {}
		inv.cluster = inv.describeCluster(client)
		inv.resetTimeout()
		defer func() { inv.cancel() }()
		return run(inv, args)
	}
	return cmd
}

// connectInTime waits only if it is asked to, since without that a refused connection is most likely a wrong address.
func (inv *invocation) connectInTime() (*ottla.Client, error) {
	if inv.cmd.Flags().Changed("timeout") {
		return inv.await(inv.cmd, inv.timeout)
	}
	client, err := inv.connect(inv.cmd)
	if errors.As(err, new(*net.OpError)) && !errors.Is(err, ottla.ErrMisconfigured) {
		err = fmt.Errorf("%w\nif the broker is still starting, --timeout 30s waits for it", err)
	}
	return client, err
}

func (f *clientFlags) describeCluster(client *ottla.Client) string {
	text := "the cluster at " + abbreviate(f.loaded.Client.Brokers)
	if f.profile != "" {
		text = fmt.Sprintf("the cluster %s at %s", f.profile, abbreviate(f.loaded.Client.Brokers))
	}
	if id := client.Cluster().ID(); id != "" {
		text += " (id " + id + ")"
	}
	return text
}

const needsConfirmation = "asks first"

// destructiveCommand is adminCommand for a command that calls confirm.
func destructiveCommand(cmd *cobra.Command, run func(inv *invocation, args []string) error) *cobra.Command {
	cmd.Annotations = map[string]string{needsConfirmation: "yes"}
	return adminCommand(cmd, run)
}

func (inv *invocation) resetTimeout() {
	inv.cancel()
	inv.ctx, inv.cancel = context.WithTimeout(inv.cmd.Context(), inv.timeout)
}

var errDeclined = errors.New("nothing was changed")

// confirm asks at a terminal. Anywhere else only --yes will do: a stray line of input must not pass for consent.
func (inv *invocation) confirm(format string, args ...any) error {
	if inv.yes {
		return nil
	}
	consequence := output.Printable(fmt.Sprintf(format, args...) + ", on " + inv.cluster)
	if !output.IsTerminal(inv.cmd.InOrStdin()) {
		return fmt.Errorf("this would %s; %w: pass --yes to go ahead", consequence, errDeclined)
	}
	inv.cmd.PrintErrf("This will %s. Go ahead? [y/N] ", consequence)
	answer, err := interruptibly(inv.cmd.Context(), func() (string, error) { return bufio.NewReader(inv.cmd.InOrStdin()).ReadString('\n') })
	answer = strings.ToLower(strings.TrimSpace(answer))
	if err != nil || answer != "y" && answer != "yes" {
		return errDeclined
	}
	inv.resetTimeout()
	return nil
}

// interruptibly lets an interrupt end a read of standard input, by leaving it behind.
func interruptibly(ctx context.Context, read func() (string, error)) (string, error) {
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
