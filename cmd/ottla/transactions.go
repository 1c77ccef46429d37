package main

import (
	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

func transactionsCommand() *cobra.Command {
	return parentCommand("transactions", "Show transactions, and end those that hold a partition up",
		listTransactionsCommand, describeTransactionsCommand, producersCommand, hungTransactionsCommand, abortTransactionsCommand, fenceProducersCommand)
}

func listTransactionsCommand() *cobra.Command {
	type row struct {
		ID          string `json:"id"`
		State       string `json:"state"`
		Producer    int64  `json:"producer"`
		Coordinator int32  `json:"coordinator"`
	}
	cmd := &cobra.Command{Use: "list", Short: "List transactional ids", Example: "  ottla transactions list", Args: argCount(0, 0)}
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		transactions, err := inv.admin.ListTransactions(inv.ctx)
		var rows []row
		for _, t := range transactions {
			rows = append(rows, row{t.ID, t.State, t.ProducerID, t.Coordinator})
		}
		return show(inv, rows, err)
	})
}

func describeTransactionsCommand() *cobra.Command {
	type details struct {
		ID          string   `json:"id"`
		State       string   `json:"state"`
		Producer    int64    `json:"producer"`
		Epoch       int16    `json:"epoch"`
		Coordinator int32    `json:"coordinator"`
		Started     string   `json:"started"`
		Timeout     int64    `json:"timeout_ms"`
		Partitions  []string `json:"partitions"`
	}
	cmd := &cobra.Command{Use: "describe ID...", Short: "Show a transactional id's latest transaction", Example: "  ottla transactions describe billing-1", Args: argCount(1, -1)}
	return adminCommand(cmd, func(inv *invocation, ids []string) error {
		transactions, err := inv.admin.DescribeTransactions(inv.ctx, ids...)
		var items []details
		for _, t := range transactions {
			item := details{t.ID, t.State, t.ProducerID, t.ProducerEpoch, t.Coordinator, output.TimeText(t.Started), t.Timeout.Milliseconds(), []string{}}
			for _, tp := range t.Partitions {
				item.Partitions = append(item.Partitions, tp.String())
			}
			items = append(items, item)
		}
		return showEach(inv, items, err)
	})
}

func producersCommand() *cobra.Command {
	type row struct {
		Topic        string `json:"topic"`
		Partition    int32  `json:"partition"`
		Producer     int64  `json:"producer"`
		Epoch        int16  `json:"epoch"`
		LastSequence int32  `json:"last_sequence"`
		LastTime     string `json:"last_time"`
		OpenSince    int64  `json:"transaction_start"`
	}
	cmd := &cobra.Command{
		Use: "producers TOPIC...", Short: "Show each partition's producers, and where their open transactions start",
		Example: "  ottla transactions producers orders", Args: argCount(1, -1),
	}
	numbers := partitionsFlag(cmd)
	return adminCommand(cmd, func(inv *invocation, topics []string) error {
		partitions, err := offsets.Partitions(inv.ctx, inv.admin, topics, *numbers)
		if err != nil {
			return err
		}
		producers, err := inv.admin.DescribeProducers(inv.ctx, partitions...)
		var rows []row
		for _, tp := range partitions {
			for _, p := range producers[tp] {
				rows = append(rows, row{tp.Topic, tp.Partition, p.ID, p.Epoch, p.LastSequence, output.TimeText(p.LastTime), p.TransactionStart})
			}
		}
		return show(inv, rows, err)
	})
}
