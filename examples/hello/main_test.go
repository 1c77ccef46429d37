package main

import (
	"bufio"
	"context"
	"os"
	"testing"

	"github.com/ottla/ottla/broker/brokertest"
)

func TestTheOrderIsSentHandledAndCommitted(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Config{Topics: map[string]int{"orders": 1}})
	printed, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer printed.Close()
	defer func(original *os.File) { os.Stdout = original }(os.Stdout)
	os.Stdout = stdout

	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		defer stdout.Close()
		done <- run(ctx, cluster.Addrs()[0])
	}()
	line, _ := bufio.NewReader(printed).ReadString('\n')
	stop()
	if err := <-done; err != nil || line != "ada ordered 2 teas\n" {
		t.Fatalf("it printed %q and returned %v", line, err)
	}
	cluster.WaitForCatchUp("billing", "orders")
}
