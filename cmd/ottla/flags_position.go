package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
)

const positionHelp = `A position is "start", "end", an offset such as 42, a count back from the end
such as -10, a time such as 2026-03-01T09:30:00Z (local if it has no zone) or
@1772357400000 (milliseconds since 1970), or an age such as 15m or 7d.`

func errFromAfterTo(from, to offsets.Position) error {
	return fmt.Errorf("--from %s is after --to %s; swap them", from.Text, to.Text)
}

func positionFlag(cmd *cobra.Command, p *offsets.Position, name, usage string) {
	cmd.Flags().Var(p, name, usage)
	completeWith(cmd, name, "start", "end")
}
