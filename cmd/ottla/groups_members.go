package main

import "github.com/spf13/cobra"

func removeMembersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove-members GROUP ID...", Short: "Take members out of a group, so that their partitions move at once", Args: argCount(2, -1),
		Long:    "Take members out of a group, each by its member id or its instance id. It is for\none that has crashed, or a static one that is gone for good. One that still runs\njoins again.",
		Example: "  ottla groups remove-members billing billing-3",
	}
	return destructiveCommand(cmd, func(inv *invocation, args []string) error {
		group, ids := args[0], args[1:]
		if err := inv.confirm("take the partitions of %s away in group %s, so that work which is not committed is done again", abbreviate(ids), group); err != nil {
			return err
		}
		return reportChange(inv, "removed", ids, inv.admin.RemoveMembers(inv.ctx, group, ids...))
	})
}
