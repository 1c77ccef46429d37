package main

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/metadata"
)

func clusterCommand() *cobra.Command {
	return parentCommand("cluster", "Show the nodes, their disks and features, and move leaders and replicas",
		describeClusterCommand, logDirsCommand, moveCommand, electCommand, reassignCommand, reassignmentsCommand, featuresCommand, setFeaturesCommand)
}

func describeClusterCommand() *cobra.Command {
	type node struct {
		Node    int32  `json:"node"`
		Address string `json:"address"`
		Rack    string `json:"rack"`
	}
	type details struct {
		ID         string `json:"id"`
		Controller int32  `json:"controller"`
		Nodes      []node `json:"nodes"`
	}
	cmd := &cobra.Command{Use: "describe", Short: "Show the live nodes", Example: "  ottla cluster describe", Args: argCount(0, 0)}
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		cluster, err := inv.admin.DescribeCluster(inv.ctx)
		item := details{ID: cluster.ID, Controller: cluster.Controller}
		for _, n := range cluster.Nodes {
			item.Nodes = append(item.Nodes, node{n.ID, n.Addr(), n.Rack})
		}
		return inv.print(item, len(item.Nodes), err, func(w io.Writer) error { return output.WriteDetails(w, reflect.ValueOf(item)) })
	})
}

func logDirsCommand() *cobra.Command {
	type row struct {
		Node       int32            `json:"node"`
		Path       string           `json:"path"`
		Partitions int              `json:"partitions"`
		Size       output.ByteCount `json:"size"`
		Free       output.ByteCount `json:"free"`
		Arriving   int              `json:"arriving"`
	}
	cmd := &cobra.Command{Use: "dirs", Short: "Show how much each node's log directories hold", Example: "  ottla cluster dirs --topic orders", Args: argCount(0, 0)}
	topics := cmd.Flags().StringSlice("topic", nil, "count only these `topics`")
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		if _, err := inv.admin.DescribeTopics(inv.ctx, *topics...); err != nil {
			return err
		}
		dirs, err := inv.admin.DescribeLogDirs(inv.ctx)
		var rows []row
		for _, dir := range dirs {
			r := row{Node: dir.Node, Path: dir.Path, Free: output.ByteCount(dir.UsableBytes)}
			for tp, size := range dir.Sizes {
				if len(*topics) == 0 || slices.Contains(*topics, tp.Topic) {
					r.Partitions, r.Size = r.Partitions+1, r.Size+output.ByteCount(size)
					if _, moving := dir.Arriving[tp]; moving {
						r.Arriving++
					}
				}
			}
			rows = append(rows, r)
		}
		return show(inv, rows, err)
	})
}

func moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "move TOPIC", Short: "Move a node's replicas to another of its log directories", Args: argCount(1, 1),
		Long:    "Start to move a node's replicas to another of its log directories.\n'ottla cluster dirs' counts those that are still arriving.",
		Example: "  ottla cluster move orders --partition 3 --node 2 --dir /disk2/kafka",
	}
	numbers := partitionsFlag(cmd)
	node := cmd.Flags().Int32("node", 0, "the node's `id`")
	dir := cmd.Flags().String("dir", "", "the `path` of the directory, as 'ottla cluster dirs' shows it")
	require(cmd, "partition", "node", "dir")
	return adminCommand(cmd, func(inv *invocation, topics []string) error {
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		if err != nil {
			return err
		}
		return reportChange(inv, "moving", partitions, inv.admin.MoveToLogDir(inv.ctx, *node, *dir, partitions...))
	})
}

// topicsOrAll returns the topics that were named or, if none was, every topic.
func topicsOrAll(inv *invocation, named []string) (names []string, _ error) {
	if len(named) > 0 {
		return named, nil
	}
	all, err := inv.admin.ListTopics(inv.ctx)
	for _, topic := range all {
		names = append(names, topic.Name)
	}
	return names, err
}

func electCommand() *cobra.Command {
	type row struct {
		Topic     string `json:"topic"`
		Partition int32  `json:"partition"`
	}
	cmd := &cobra.Command{
		Use: "elect [TOPIC...]", Short: "Give partitions back to their preferred leaders",
		Long:    "Give the partitions of some topics, or of all, back to their first replicas.\nIt lists those whose leader changed.",
		Example: "  ottla cluster elect\n  ottla cluster elect orders --partition 3 --unclean",
	}
	numbers := partitionsFlag(cmd)
	unclean := cmd.Flags().Bool("unclean", false, "give partitions that have no leader to a replica that is out of sync, losing what it lacks")
	return destructiveCommand(cmd, func(inv *invocation, topics []string) error {
		topics, err := topicsOrAll(inv, topics)
		if err != nil {
			return err
		}
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		elect := inv.admin.ElectPreferredLeaders
		if err == nil && *unclean {
			elect, err = inv.admin.ElectUncleanLeaders, inv.confirm("lose the records of %s that the new leaders lack", abbreviate(topics))
		}
		if err != nil {
			return err
		}
		moved, err := elect(inv.ctx, partitions...)
		var rows []row
		for _, tp := range moved {
			rows = append(rows, row(tp))
		}
		return show(inv, rows, err)
	})
}

func reassignCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reassign TOPIC", Short: "Move partitions to other nodes", Args: argCount(1, 1),
		Example: "  ottla cluster reassign orders --partition 0 --to 2,3,4 --wait\n  ottla cluster reassign orders --partition 0 --cancel",
	}
	numbers := partitionsFlag(cmd)
	to := cmd.Flags().Int32Slice("to", nil, "the new replicas' `nodes`, the preferred leader first")
	cmd.Flags().Lookup("to").DefValue = ""
	cmd.Flags().Bool("cancel", false, "call off a move that is under way")
	wait := cmd.Flags().Bool("wait", false, "return only when the move has finished")
	require(cmd, "partition")
	cmd.MarkFlagsOneRequired("to", "cancel")
	cmd.MarkFlagsMutuallyExclusive("to", "cancel")
	return adminCommand(cmd, func(inv *invocation, topics []string) error {
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		if err != nil {
			return err
		}
		replicas := map[metadata.TopicPartition][]int32{}
		for _, tp := range partitions {
			replicas[tp] = *to
		}
		verb, err := "moving", inv.admin.Reassign(inv.ctx, replicas)
		if *to == nil {
			verb = "stopped moving"
		} else if *wait && err == nil {
			verb, err = "moved", awaitReassignment(inv, topics[0], replicas)
		}
		return reportChange(inv, verb, partitions, err)
	})
}

// awaitReassignment has no time limit, as copying may take hours. The timeout applies to each look.
func awaitReassignment(inv *invocation, topic string, wanted map[metadata.TopicPartition][]int32) error {
	var left atomic.Int64
	defer output.ShowProgress(inv.cmd.ErrOrStderr(), true, func(elapsed time.Duration) string {
		return fmt.Sprintf("%d of %d partitions still moving after %v", left.Load(), len(wanted), elapsed.Round(time.Second))
	})()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		inv.resetTimeout()
		moves, err := inv.admin.ListReassignments(inv.ctx)
		moves = slices.DeleteFunc(moves, func(m admin.Reassignment) bool { return wanted[m.TopicPartition] == nil })
		left.Store(int64(len(moves)))
		if err != nil {
			return err
		} else if len(moves) == 0 {
			return checkReplicas(inv, topic, wanted)
		}
		select {
		case <-time.After(pause):
		case <-inv.cmd.Context().Done():
			return fmt.Errorf("interrupted; %d partitions go on moving", len(moves))
		}
	}
}

// checkReplicas tells moves that have finished from those that somebody has called
// off or replaced. The node that it asks may take a moment to hear of their end.
func checkReplicas(inv *invocation, topic string, wanted map[metadata.TopicPartition][]int32) error {
	const timeout, interval = 5 * time.Second, 50 * time.Millisecond
	for deadline := time.Now().Add(timeout); ; time.Sleep(interval) {
		inv.resetTimeout()
		topics, err := inv.admin.DescribeTopics(inv.ctx, topic)
		if err != nil { // A wrapped *admin.Error would imply that the partitions which it does not name have arrived.
			return errors.New("cannot tell where the partitions are: " + err.Error())
		}
		misplaced := &admin.Error{Op: "move partitions", Failed: map[string]error{}}
		for _, p := range topics[0].Partitions {
			if to, moved := wanted[p.TopicPartition]; moved && !slices.Equal(p.Replicas, to) {
				misplaced.Failed[p.String()] = fmt.Errorf("it is on nodes %v, not %v: the move was called off or replaced", p.Replicas, to)
			}
		}
		if len(misplaced.Failed) == 0 {
			return nil
		} else if time.Now().After(deadline) {
			return misplaced
		}
	}
}

func reassignmentsCommand() *cobra.Command {
	type row struct {
		Topic     string  `json:"topic"`
		Partition int32   `json:"partition"`
		Replicas  []int32 `json:"replicas"`
		Adding    []int32 `json:"adding"`
		Removing  []int32 `json:"removing"`
	}
	cmd := &cobra.Command{Use: "reassignments", Short: "List the partitions that are moving", Example: "  ottla cluster reassignments", Args: argCount(0, 0)}
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		moves, err := inv.admin.ListReassignments(inv.ctx)
		var rows []row
		for _, m := range moves {
			rows = append(rows, row{m.Topic, m.Partition, output.List(m.Replicas), output.List(m.Adding), output.List(m.Removing)})
		}
		return show(inv, rows, err)
	})
}
