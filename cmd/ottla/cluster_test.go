package main

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/metadata"
)

func TestAMoveThatIsCalledOffDoesNotPassForFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		cluster := brokertest.Start(t, brokertest.Config{Nodes: 3, InMemory: true})
		cfg := cluster.ClientConfig()
		cfg.Logger = slog.New(slog.DiscardHandler)
		client, err := ottla.Connect(t.Context(), cfg)
		check(err)
		defer client.Close()
		inv := &invocation{cmd: new(cobra.Command), admin: admin.New(client), timeout: defaultTimeout, cancel: func() {}}
		inv.cmd.SetContext(t.Context())
		defer func() { inv.cancel() }()

		moving := metadata.TopicPartition{Topic: "orders"}
		wanted := map[metadata.TopicPartition][]int32{moving: {2}}
		check(inv.admin.CreateTopics(t.Context(), admin.NewTopic{Name: "orders", Assignment: [][]int32{{0}}}))
		cluster.StopNode(2)
		check(inv.admin.Reassign(t.Context(), wanted))
		waited := make(chan error, 1)
		go func() { waited <- awaitReassignment(inv, "orders", wanted) }()
		time.Sleep(time.Second)
		check(inv.admin.Reassign(t.Context(), map[metadata.TopicPartition][]int32{moving: nil}))
		if err := <-waited; err == nil || !strings.Contains(err.Error(), "on nodes [0], not [2]") {
			t.Errorf("got %v, want to be told that the partition has stayed", err)
		}
	})
}
