package main

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func TestTransfersAreBookedOnceAcrossARestart(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cluster := brokertest.Start(t, brokertest.Config{Topics: map[string]int{"transfers": 1, "transfers.dead": 1, "entries": 1}})
	client, err := ottla.Connect(ctx, cluster.ClientConfig())
	check(t, err)
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	check(t, err)
	entries, dead := reader(ctx, t, client, "entries"), reader(ctx, t, client, "transfers.dead")

	// shift runs a worker for as long as it takes to get the entries wanted.
	shift := func(transfers []string, want ...string) {
		for _, transfer := range transfers {
			check(t, p.Enqueue(ctx, ottla.Record{Topic: "transfers", Value: []byte(transfer)}, nil))
		}
		check(t, p.Flush(ctx))
		working, stop := context.WithCancel(ctx)
		defer stop()
		stopped := make(chan error, 1)
		go func() { stopped <- run(working, cluster.Addrs()[0], "0") }()
		entries(want...)
		stop()
		check(t, <-stopped)
	}
	shift([]string{`{"From": "ann", "To": "bob", "Cents": 500}`, `nonsense`, `{"From": "bob", "To": "cy", "Cents": 20}`},
		"ann -500", "bob 500", "bob -20", "cy 20")
	shift([]string{`{"From": "cy", "To": "ann", "Cents": 1}`}, "cy -1", "ann 1")
	dead(" nonsense")
}

// reader returns a function that checks the next records of a topic.
func reader(ctx context.Context, t *testing.T, client *ottla.Client, topic string) func(want ...string) {
	c, err := consumer.New(client, consumer.Config{Standalone: true, Topics: []string{topic}})
	check(t, err)
	return func(want ...string) {
		var got []string
		for len(got) < len(want) {
			batch, err := c.Poll(ctx)
			check(t, err)
			for m := range batch.All() {
				got = append(got, string(m.Key)+" "+string(m.Value))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s has %q, want %q", topic, got, want)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
