package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/overview"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func groupsCommand() *cobra.Command {
	return parentCommand("groups", "Show consumer groups and their lag, and reset their offsets",
		listGroupsCommand, describeGroupsCommand, resetGroupCommand, deleteOffsetsCommand, deleteGroupsCommand)
}

func listGroupsCommand() *cobra.Command {
	type row struct {
		Group   string `json:"group"`
		Type    string `json:"type"`
		State   string `json:"state"`
		Members int    `json:"members"`
		Lag     int64  `json:"lag"`
		Partial bool   `json:"lag_partial"`
	}
	cmd := &cobra.Command{Use: "list", Short: "List groups with their lag", Example: "  ottla groups list", Args: argCount(0, 0)}
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		listed, listErr := inv.admin.ListGroups(inv.ctx)
		var ids []string
		for _, g := range listed {
			ids = append(ids, g.ID)
		}
		groups, err := inv.admin.DescribeGroups(inv.ctx, ids...)
		_, err = ignoreFailures(ids, err, protocol.ErrGroupIDNotFound) // Such a group was just deleted, or is a share or streams group.
		described := map[string]row{}
		for _, g := range groups {
			described[g.ID] = row{g.ID, g.Type, g.State, len(g.Members), g.Lag(), g.LagPartial}
		}
		var rows []row
		for _, g := range listed {
			rows = append(rows, cmp.Or(described[g.ID], row{g.ID, g.Type, g.State, -1, -1, true}))
		}
		return show(inv, rows, errors.Join(listErr, err))
	})
}

func describeGroupsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "describe GROUP...", Short: "Show members, and the lag of each partition", Example: "  ottla groups describe billing", Args: argCount(1, -1)}
	return adminCommand(cmd, func(inv *invocation, ids []string) error {
		groups, err := inv.admin.DescribeGroups(inv.ctx, ids...)
		return showEach(inv, overview.Groups(groups), err)
	})
}

// groupReset is the flags of "groups reset".
type groupReset struct {
	topics  []string
	numbers *[]int32
	to      position
	shift   int64
	dryRun  *bool
}

type resetRow struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	NewOffset int64  `json:"new_offset"`
	NewLag    int64  `json:"new_lag"`
}

func resetGroupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reset GROUP", Short: "Set where a group will next read", Args: argCount(1, 1),
		Long:    "Set where a group will next read. It shows the new offsets and asks first.\nThe group's members must have stopped.\n\n" + positionHelp,
		Example: "  ottla groups reset billing --to 2h --dry-run\n  ottla groups reset billing --topic orders --partition 3 --shift 1",
	}
	r := groupReset{numbers: partitionsFlag(cmd), dryRun: dryRunFlag(cmd)}
	cmd.Flags().StringSliceVar(&r.topics, "topic", nil, "the `topics` to reset (default: those that the group has offsets in)")
	positionFlag(cmd, &r.to, "to", "the new `position`")
	cmd.Flags().Int64Var(&r.shift, "shift", 0, "move each commit by this `number` of offsets, which may be negative")
	cmd.MarkFlagsOneRequired("to", "shift")
	cmd.MarkFlagsMutuallyExclusive("to", "shift")
	return destructiveCommand(cmd, func(inv *invocation, args []string) error { return r.run(inv, args[0]) })
}

func (r *groupReset) run(inv *invocation, id string) error {
	var group admin.Group
	switch groups, err := inv.admin.DescribeGroups(inv.ctx, id); {
	case len(groups) == 1:
		group = groups[0]
	case !errors.Is(err, protocol.ErrGroupIDNotFound):
		return err
	case len(r.topics) == 0:
		return fmt.Errorf("%w; check the name, or start a new group with --topic and --to", err)
	}
	rows, err := r.plan(inv, group)
	if err != nil || *r.dryRun {
		return show(inv, rows, err)
	}
	if len(group.Members) > 0 {
		return fmt.Errorf("group %q has %s, who would overwrite the new offsets; stop its consumers first (one with an instance id stays for its session timeout)", id, counted(len(group.Members), "member"))
	}
	var partitions []metadata.TopicPartition
	offsets := map[metadata.TopicPartition]int64{}
	for _, row := range rows {
		tp := metadata.TopicPartition{Topic: row.Topic, Partition: row.Partition}
		partitions, offsets[tp] = append(partitions, tp), row.NewOffset
	}
	if err := cmp.Or(preview(inv, rows), inv.confirm("replace the offsets of group %s in %s", id, counted(len(rows), "partition"))); err != nil {
		return err
	}
	return reportChange(inv, "reset", partitions, inv.admin.SetOffsets(inv.ctx, id, offsets))
}

func (r *groupReset) plan(inv *invocation, group admin.Group) (rows []resetRow, _ error) {
	topics, committed := r.topics, map[metadata.TopicPartition]int64{}
	for _, o := range group.Offsets {
		committed[o.TopicPartition] = o.Committed
		if len(r.topics) == 0 && !slices.Contains(topics, o.Topic) {
			topics = append(topics, o.Topic)
		}
	}
	if len(topics) == 0 {
		return nil, errors.New("the group has no offsets; give it some with --topic and --to")
	}
	partitions, err := choosePartitions(inv.ctx, inv.admin, topics, *r.numbers)
	if err != nil {
		return nil, err
	}
	offsets, ranges, err := r.to.resolve(inv.ctx, inv.admin, partitions)
	if err != nil {
		return nil, err
	}
	for _, tp := range partitions {
		was, ok := committed[tp]
		if !ok {
			was = -1
		}
		held, offset := ranges[tp], offsets[tp]
		if inv.cmd.Flags().Changed("shift") {
			if was < 0 {
				return nil, fmt.Errorf("the group has no offset in %s to shift; use --to, or leave it out with --partition", tp)
			}
			offset = was + min(max(r.shift, held.Start-was), held.End-was)
		}
		rows = append(rows, resetRow{tp.Topic, tp.Partition, was, offset, max(held.End-offset, 0)})
	}
	return rows, nil
}

func deleteOffsetsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete-offsets GROUP", Short: "Make a group forget a topic", Example: "  ottla groups delete-offsets billing --topic old-orders", Args: argCount(1, 1)}
	topics, numbers := cmd.Flags().StringSlice("topic", nil, "the `topics` to forget"), partitionsFlag(cmd)
	require(cmd, "topic")
	return destructiveCommand(cmd, func(inv *invocation, args []string) error {
		partitions, err := choosePartitions(inv.ctx, inv.admin, *topics, *numbers)
		if err != nil {
			return err
		}
		if err := inv.confirm("delete the offsets of group %s in %s of %s", args[0], counted(len(partitions), "partition"), abbreviate(*topics)); err != nil {
			return err
		}
		return reportChange(inv, "deleted the offset in", partitions, inv.admin.DeleteOffsets(inv.ctx, args[0], partitions...))
	})
}

func deleteGroupsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete GROUP...", Short: "Delete groups and their offsets", Example: "  ottla groups delete billing", Args: argCount(1, -1)}
	return destructiveCommand(cmd, func(inv *invocation, ids []string) error {
		if err := inv.confirm("delete %s with every offset", abbreviate(ids)); err != nil {
			return err
		}
		return reportChange(inv, "deleted", ids, inv.admin.DeleteGroups(inv.ctx, ids...))
	})
}
