package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

type hungRow struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start"`
	Producer  int64  `json:"producer"`
	LastTime  string `json:"last_time"`
}

func hungRows(hung []admin.HungTransaction) (rows []hungRow) {
	for _, h := range hung {
		rows = append(rows, hungRow{h.Topic, h.Partition, h.Start, h.ProducerID, output.TimeText(h.LastTime)})
	}
	return rows
}

// hungFlags adds the flags of a search for hung transactions, and returns the search.
func hungFlags(cmd *cobra.Command) func(inv *invocation, topics []string) ([]admin.HungTransaction, error) {
	numbers := partitionsFlag(cmd)
	idle := cmd.Flags().Duration("idle", 15*time.Minute, "how old the last record must be; give the brokers' transaction.max.timeout.ms")
	return func(inv *invocation, topics []string) ([]admin.HungTransaction, error) {
		topics, err := topicsOrAll(inv, topics)
		if err != nil {
			return nil, err
		}
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		if err != nil {
			return nil, err
		}
		return inv.admin.FindHungTransactions(inv.ctx, *idle, partitions...)
	}
}

func hungTransactionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "hung [TOPIC...]", Short: "Find open transactions that no coordinator will end",
		Long:    "Find the open transactions, in some topics or in all, that no coordinator will\nend. Consumers of committed records wait at their start for ever.",
		Example: "  ottla transactions hung",
	}
	find := hungFlags(cmd)
	return adminCommand(cmd, func(inv *invocation, topics []string) error {
		hung, err := find(inv, topics)
		return show(inv, hungRows(hung), err)
	})
}

func abortTransactionsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "abort TOPIC", Short: "Abort a topic's hung transactions", Example: "  ottla transactions abort orders --partition 3", Args: argCount(1, 1)}
	find := hungFlags(cmd)
	return destructiveCommand(cmd, func(inv *invocation, topics []string) error {
		hung, err := find(inv, topics)
		if err != nil {
			return err
		} else if len(hung) == 0 {
			return errors.New("no transaction there is hung and has been idle for --idle; to abort a live one, use 'ottla transactions fence'")
		}
		if err := cmp.Or(preview(inv, hungRows(hung)), inv.confirm("discard the records of %s in %s", counted(len(hung), "transaction"), topics[0])); err != nil {
			return err
		}
		failures := &admin.Error{Op: "abort transactions", Failed: map[string]error{}}
		for _, h := range hung {
			if err := inv.admin.AbortHungTransaction(inv.ctx, h); err != nil {
				failures.Failed[fmt.Sprint(h)] = err
			}
		}
		if len(failures.Failed) > 0 {
			err = failures
		}
		return reportChange(inv, "aborted the transaction in", hung, err)
	})
}

func fenceProducersCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "fence ID...", Short: "Stop a transactional id's producer, and abort its open transaction", Example: "  ottla transactions fence billing-1", Args: argCount(1, -1)}
	return destructiveCommand(cmd, func(inv *invocation, ids []string) error {
		if err := inv.confirm("stop the producer of %s and discard its open transaction", abbreviate(ids)); err != nil {
			return err
		}
		return reportChange(inv, "fenced", ids, inv.admin.FenceProducers(inv.ctx, ids...))
	})
}
