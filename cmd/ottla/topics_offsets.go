package main

import (
	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

func newestCommand() *cobra.Command {
	type row struct {
		Topic     string `json:"topic"`
		Partition int32  `json:"partition"`
		Offset    int64  `json:"offset"`
		Time      string `json:"time"`
	}
	cmd := &cobra.Command{Use: "newest TOPIC...", Short: "Find each partition's record with the latest time", Example: "  ottla topics newest orders", Args: argCount(1, -1)}
	numbers := partitionsFlag(cmd)
	return adminCommand(cmd, func(inv *invocation, topics []string) error {
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		if err != nil {
			return err
		}
		newest, err := inv.admin.OffsetsOfNewest(inv.ctx, partitions...)
		var rows []row
		for _, tp := range partitions {
			if found, ok := newest[tp]; ok {
				rows = append(rows, row{tp.Topic, tp.Partition, found.Offset, output.TimeText(found.Time)})
			}
		}
		return show(inv, rows, err)
	})
}

func tiersCommand() *cobra.Command {
	type row struct {
		Topic        string `json:"topic"`
		Partition    int32  `json:"partition"`
		LocalStart   int64  `json:"local_start"`
		LastRemote   int64  `json:"last_remote"`
		FirstPending int64  `json:"first_pending"`
	}
	cmd := &cobra.Command{Use: "tiers TOPIC...", Short: "Show which offsets are on the leader's disk, and which in remote storage", Example: "  ottla topics tiers orders", Args: argCount(1, -1)}
	numbers := partitionsFlag(cmd)
	return adminCommand(cmd, func(inv *invocation, topics []string) error {
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		if err != nil {
			return err
		}
		tiers, err := inv.admin.TieredOffsets(inv.ctx, partitions...)
		var rows []row
		for _, tp := range partitions {
			if t, ok := tiers[tp]; ok {
				rows = append(rows, row{tp.Topic, tp.Partition, t.LocalStart, t.LastRemote, t.FirstPending})
			}
		}
		return show(inv, rows, err)
	})
}
