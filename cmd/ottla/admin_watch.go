package main

import (
	"bytes"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

const (
	leastWatchInterval = 100 * time.Millisecond
	clearScreen        = "\x1b[H\x1b[2J"
)

// watchCommand is adminCommand for a command that only shows something, and can do so again and again.
func watchCommand(cmd *cobra.Command, show func(inv *invocation, args []string) error) *cobra.Command {
	watch := cmd.Flags().BoolP("watch", "w", false, "show it again and again, until interrupted")
	interval := cmd.Flags().Duration("interval", 2*time.Second, "the time between two looks; it implies --watch")
	return adminCommand(cmd, func(inv *invocation, args []string) error {
		switch {
		case !*watch && !cmd.Flags().Changed("interval"):
			return show(inv, args)
		case *interval < leastWatchInterval:
			return fmt.Errorf("--interval is %v; give %v or more", *interval, leastWatchInterval)
		}
		return inv.watch(*interval, func() error { return show(inv, args) })
	})
}

// watch outlasts any failure but a first one that leaves nothing to show, such as a misspelt name.
func (inv *invocation) watch(interval time.Duration, show func() error) error {
	ctx, out := inv.cmd.Context(), inv.cmd.OutOrStdout()
	var shown bytes.Buffer
	inv.cmd.SetOut(&shown) // The screen is cleared only once there is something to put on it.
	defer inv.cmd.SetOut(out)
	for first := true; ; first = false {
		shown.Reset()
		inv.resetTimeout()
		failure := show()
		if ctx.Err() != nil {
			return nil
		} else if first && shown.Len() == 0 {
			return failure
		}
		heading := fmt.Sprintf("At %s, on %s\n", time.Now().Format(time.TimeOnly), output.Printable(inv.cluster))
		switch {
		case inv.json:
			heading = ""
		case output.IsTerminal(out):
			heading = clearScreen + heading
		case !first:
			heading = "\n" + heading
		}
		if _, err := fmt.Fprint(out, heading, &shown); err != nil {
			return err
		}
		if failure != nil {
			printError(inv.cmd.ErrOrStderr(), failure)
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil
		}
	}
}
