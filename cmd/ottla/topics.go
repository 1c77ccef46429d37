package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/cmd/ottla/internal/overview"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/protocol"
)

func topicsCommand() *cobra.Command {
	return parentCommand("topics", "List, describe, create, grow, truncate and delete topics",
		listTopicsCommand, describeTopicsCommand, offsetsCommand, newestCommand, tiersCommand, createTopicsCommand, growTopicCommand, truncateTopicCommand, deleteTopicsCommand)
}

func listTopicsCommand() *cobra.Command {
	type row struct {
		Topic           string `json:"topic"`
		Partitions      int    `json:"partitions"`
		Replicas        int    `json:"replicas"`
		UnderReplicated int    `json:"under_replicated"`
		Offline         int    `json:"offline"`
	}
	cmd := &cobra.Command{Use: "list", Short: "List topics, with their partitions that are short of replicas", Example: "  ottla topics list", Args: argCount(0, 0)}
	internal := cmd.Flags().Bool("internal", false, "include the brokers' own topics")
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		topics, err := inv.admin.ListTopics(inv.ctx)
		var rows []row
		for _, topic := range topics {
			r := row{Topic: topic.Name, Partitions: len(topic.Partitions)}
			for _, p := range topic.Partitions {
				r.Replicas = max(r.Replicas, len(p.Replicas))
				if p.Leader < 0 {
					r.Offline++
				} else if len(p.InSync) < len(p.Replicas) {
					r.UnderReplicated++
				}
			}
			if *internal || !topic.Internal {
				rows = append(rows, r)
			}
		}
		return show(inv, rows, err)
	})
}

func describeTopicsCommand() *cobra.Command {
	type partition struct {
		Partition int32   `json:"partition"`
		Leader    int32   `json:"leader"`
		Replicas  []int32 `json:"replicas"`
		InSync    []int32 `json:"in_sync"`
		Start     int64   `json:"start"`
		End       int64   `json:"end"`
	}
	type details struct {
		Topic      string      `json:"topic"`
		ID         string      `json:"id"`
		Partitions []partition `json:"partitions"`
	}
	cmd := &cobra.Command{Use: "describe TOPIC...", Short: "Show each partition's leader, replicas and offsets", Example: "  ottla topics describe orders", Args: argCount(1, -1)}
	return adminCommand(cmd, func(inv *invocation, names []string) error {
		topics, err := inv.admin.DescribeTopics(inv.ctx, names...)
		ranges, rangesErr := inv.admin.Offsets(inv.ctx, overview.Led(topics)...)
		var items []details
		for _, topic := range topics {
			item := details{Topic: topic.Name, ID: topic.ID.String()}
			for _, p := range topic.Partitions {
				held, ok := ranges[p.TopicPartition]
				if !ok {
					held = admin.Range{Start: -1, End: -1}
				}
				item.Partitions = append(item.Partitions, partition{p.Partition, p.Leader, output.List(p.Replicas), output.List(p.InSync), held.Start, held.End})
			}
			items = append(items, item)
		}
		return showEach(inv, items, errors.Join(err, rangesErr))
	})
}

func offsetsCommand() *cobra.Command {
	type row struct {
		Topic     string `json:"topic"`
		Partition int32  `json:"partition"`
		Offset    int64  `json:"offset"`
	}
	cmd := &cobra.Command{
		Use: "offsets TOPIC...", Short: "Find the offsets at a time", Long: "Find each partition's offset at a position.\n\n" + positionHelp,
		Example: "  ottla topics offsets orders --at 2026-03-01T09:30:00Z", Args: argCount(1, -1),
	}
	at := offsets.Position{Text: "end", Kind: offsets.BeforeEnd}
	positionFlag(cmd, &at, "at", "the `position` to look up")
	numbers := partitionsFlag(cmd)
	return adminCommand(cmd, func(inv *invocation, topics []string) error {
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		if err != nil {
			return err
		}
		found, _, err := at.Resolve(inv.ctx, inv.admin, partitions)
		var rows []row
		for _, tp := range partitions {
			if offset, ok := found[tp]; ok {
				rows = append(rows, row{tp.Topic, tp.Partition, offset})
			}
		}
		return show(inv, rows, err)
	})
}

func createTopicsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create TOPIC...", Short: "Create topics", Args: argCount(1, -1),
		Example: "  ottla topics create orders --partitions 6\n  ottla topics create prices --replicas 3 --set cleanup.policy=compact --if-not-exists",
	}
	partitions := cmd.Flags().Int("partitions", 0, "`number` of partitions (default: the cluster's)")
	replicas := cmd.Flags().Int("replicas", 0, "`number` of copies of each partition (default: the cluster's)")
	settings := cmd.Flags().StringArray("set", nil, "one of the topic's settings as `name=value`; may be repeated")
	ifNew := cmd.Flags().Bool("if-not-exists", false, "leave a topic that exists as it is, without an error")
	dryRun := validateFlag(cmd)
	return adminCommand(cmd, func(inv *invocation, names []string) error {
		configs, err := parsePairs(*settings)
		if err := cmp.Or(err, atLeastOne(cmd, "partitions", *partitions), atLeastOne(cmd, "replicas", *replicas)); err != nil {
			return err
		}
		var topics []admin.NewTopic
		for _, name := range names {
			topics = append(topics, admin.NewTopic{Name: name, Partitions: *partitions, Replicas: *replicas, Configs: configs})
		}
		err = changerFor(inv, *dryRun).CreateTopics(inv.ctx, topics...)
		if *ifNew {
			names, err = ignoreFailures(names, err, protocol.ErrTopicAlreadyExists)
		}
		return reportChange(inv, changeVerb("created", *dryRun), names, err)
	})
}

func growTopicCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "grow TOPIC", Short: "Add partitions", Example: "  ottla topics grow orders --partitions 12", Args: argCount(1, 1),
		Long: "Add partitions. This cannot be undone, and most keys' new records will go to\nanother partition than their old ones.",
	}
	total := cmd.Flags().Int("partitions", 0, "the `number` that the topic is to have in all")
	require(cmd, "partitions")
	dryRun := validateFlag(cmd)
	return adminCommand(cmd, func(inv *invocation, names []string) error {
		return reportChange(inv, changeVerb("added partitions to", *dryRun), names, changerFor(inv, *dryRun).GrowTopic(inv.ctx, names[0], *total))
	})
}

func truncateTopicCommand() *cobra.Command {
	type row struct {
		Topic     string `json:"topic"`
		Partition int32  `json:"partition"`
		Start     int64  `json:"start"`
		NewStart  int64  `json:"new_start"`
		End       int64  `json:"end"`
	}
	cmd := &cobra.Command{
		Use: "truncate TOPIC", Short: "Delete the records before a position", Long: "Delete the records before a position, for good.\n\n" + positionHelp,
		Example: "  ottla topics truncate orders --before 30d\n  ottla topics truncate orders --partition 2 --before end --yes", Args: argCount(1, 1),
	}
	var before offsets.Position
	positionFlag(cmd, &before, "before", "the `position` of the first record to keep")
	require(cmd, "before")
	numbers, dryRun := partitionsFlag(cmd), dryRunFlag(cmd)
	return destructiveCommand(cmd, func(inv *invocation, topics []string) error {
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		if err != nil {
			return err
		}
		starts, ranges, err := before.Resolve(inv.ctx, inv.admin, partitions)
		if err != nil {
			return err
		}
		var rows []row
		var count int64
		for _, tp := range partitions {
			held := ranges[tp]
			rows, count = append(rows, row{tp.Topic, tp.Partition, held.Start, starts[tp], held.End}), count+starts[tp]-held.Start
		}
		if *dryRun {
			return show(inv, rows, nil)
		}
		if err := cmp.Or(preview(inv, rows), inv.confirm("delete up to %s of %s", counted(count, "record"), topics[0])); err != nil {
			return err
		}
		return reportChange(inv, "truncated", partitions, inv.admin.DeleteRecords(inv.ctx, starts))
	})
}

func deleteTopicsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete TOPIC...", Short: "Delete topics and their records", Example: "  ottla topics delete orders", Args: argCount(1, -1)}
	ifExists := cmd.Flags().Bool("if-exists", false, "take a topic that does not exist for no error")
	return destructiveCommand(cmd, func(inv *invocation, names []string) error {
		names = core.SortedDistinct(names)
		if err := inv.confirm("delete %s with every record", abbreviate(names)); err != nil {
			return err
		}
		err := inv.admin.DeleteTopics(inv.ctx, names...)
		if *ifExists {
			names, err = ignoreFailures(names, err, protocol.ErrUnknownTopicOrPartition)
		}
		return reportChange(inv, "deleted", names, err)
	})
}
