package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "rewrite testdata/flags.golden")

// Scripts depend on every command, flag and default, so a change to one must be deliberate.
func TestTheCommandsAndFlagsAreThoseListed(t *testing.T) {
	const file = "testdata/flags.golden"
	shared := new(cobra.Command)
	new(clientFlags).addTo(shared)
	got := listFlags("CLIENT-FLAGS", shared, new(pflag.FlagSet))
	var walk func(*cobra.Command)
	walk = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			title := parent.CommandPath() + " " + cmd.Use
			if cmd.Flags().Lookup("brokers") == nil {
				got += listFlags(title, cmd, new(pflag.FlagSet))
			} else {
				got += listFlags(title+" CLIENT-FLAGS", cmd, shared.Flags())
			}
			walk(cmd)
		}
	}
	walk(rootCommand())
	if *update {
		if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.ReplaceAll(string(want), "\r\n", "\n"), got); diff != "" {
		t.Errorf("if this is meant, run go test ./cmd/ottla -update (-listed +now)\n%s", diff)
	}
}

func listFlags(title string, cmd *cobra.Command, except *pflag.FlagSet) string {
	text := title + "\n"
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if except.Lookup(f.Name) != nil {
			return
		}
		name := "--" + f.Name
		if f.Shorthand != "" {
			name += " -" + f.Shorthand
		}
		text += fmt.Sprintf("\t%s %s %q\n", name, f.Value.Type(), f.DefValue)
	})
	return text
}

func TestEveryCommandHasExamplesWhoseFlagsExist(t *testing.T) {
	invocation := regexp.MustCompile(`ottla ([^|<&\n']*)`)
	for pending := []*cobra.Command{rootCommand()}; len(pending) > 0; pending = pending[1:] {
		cmd := pending[0]
		if pending = append(pending, cmd.Commands()...); cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, match := range invocation.FindAllStringSubmatch(strings.ReplaceAll(cmd.Example, "'", "x '"), -1) {
			found, args, err := rootCommand().Find(strings.Fields(match[1]))
			if err == nil {
				err = errors.Join(found.ParseFlags(args), found.ValidateArgs(found.Flags().Args()), found.ValidateRequiredFlags(), found.ValidateFlagGroups())
			}
			if err != nil {
				t.Errorf("ottla %s: %v", match[1], err)
			}
		}
	}
}
