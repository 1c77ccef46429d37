package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
)

func TestEachOrderIsPaidOnceThroughALeaderCrashAndARebalance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{
			Nodes: 3, InMemory: true, Topics: map[string]int{"orders": 6, "orders.dead": 1},
		})
		const customers, each = 12, 60
		cluster.Seed(orders(customers, 0, each/2)...)
		payments := &ledger{paid: map[string][]string{}}
		startReplica(t, cluster, payments)
		cluster.WaitForGroup("billing", 1)

		leader := cluster.Partition("orders", 0).Leader
		cluster.CutPower(leader)
		cluster.Seed(orders(customers, each/2, each)...)
		cluster.DropResponses("OffsetCommit", 1)

		startReplica(t, cluster, payments) // which takes half of the partitions
		cluster.WaitForGroup("billing", 2)
		if payments.count() == customers*each {
			t.Fatal("the work was done before the rebalance")
		}
		cluster.StartNode(leader)

		cluster.WaitForCatchUp("billing", "orders")
		payments.expect(t, orders(customers, 0, each))
		if dead := cluster.Read("orders.dead"); len(dead) > 0 {
			t.Errorf("%d dead letters", len(dead))
		}
	})
}

// startReplica runs a copy of the service until the test ends.
func startReplica(t *testing.T, cluster *brokertest.Cluster, payments http.RoundTripper) {
	client, err := ottla.New(cluster.ClientConfig())
	check(t, err)
	c, err := newConsumer(client)
	check(t, err)
	stopped := make(chan error)
	go func() {
		stopped <- c.Run(t.Context(), payer{&http.Client{Transport: payments}, "http://payments.test"}.pay)
	}()
	t.Cleanup(func() {
		defer client.Close()
		check(t, <-stopped)
		check(t, c.Close(context.Background()))
	})
}

// orders returns a range of each customer's orders, such as "customer3/17".
func orders(customers, from, to int) (records []ottla.Record) {
	for order := from; order < to; order++ {
		for customer := range customers {
			key := fmt.Sprint("customer", customer)
			records = append(records, ottla.Record{Topic: "orders", Key: []byte(key), Value: fmt.Append(nil, key, "/", order)})
		}
	}
	return records
}

// ledger is a payment API that takes half a second over each order.
type ledger struct {
	mu   sync.Mutex
	paid map[string][]string // by customer
}

func (l *ledger) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	order, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	time.Sleep(500 * time.Millisecond)
	customer, _, _ := strings.Cut(string(order), "/")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.paid[customer] = append(l.paid[customer], string(order))
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (l *ledger) count() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, paid := range l.paid {
		n += len(paid)
	}
	return n
}

// expect wants each customer's orders paid once, and in order.
func (l *ledger) expect(t *testing.T, orders []ottla.Record) {
	t.Helper()
	want := map[string][]string{}
	for _, order := range orders {
		want[string(order.Key)] = append(want[string(order.Key)], string(order.Value))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for customer := range want {
		if !slices.Equal(l.paid[customer], want[customer]) {
			t.Errorf("paid %q, want %q", l.paid[customer], want[customer])
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
