package consumer_test

import (
	"flag"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/banktest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

var bankSeeds = flag.Uint64("bank-seeds", 4, "how many schedules of kills the transfers go through")

func TestEachTransferIsBookedOnceThroughKillsOfWorkersAndNodes(t *testing.T) {
	for seed := range *bankSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := brokertest.Start(t, brokertest.Config{
					Nodes: 3, InMemory: true, Topics: map[string]int{"transfers": 6, "entries": 4},
					Settings: map[string]string{"group.consumer.session.timeout.ms": "6000", "group.consumer.heartbeat.interval.ms": "500"},
				})
				membership := group.Config{SessionTimeout: 6 * time.Second, HeartbeatInterval: 500 * time.Millisecond}
				if seed%2 == 1 {
					membership = group.Config{Protocol: group.Consumer}
				}
				client := cluster.ClientConfig()
				older := testcluster.OlderTransactions.Apply(client)
				banktest.Run(t, banktest.Config{
					Seed: seed, Client: client, Workers: []ottla.Config{client, older, older, client},
					Transfers: "transfers", Entries: "entries", Membership: membership, WorkerKills: 3,
					Victims: []int{int(seed % 3), int((seed + 1) % 3), int((seed + 2) % 3)},
					Kill:    func(node int) { cluster.CrashNode(int32(node)) },
					Start:   func(node int) { cluster.StartNode(int32(node)) },
				})
			})
		})
	}
}
