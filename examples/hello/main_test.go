package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/brokertest"
)

func TestTheReadmeShowsThisProgram(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	if !strings.Contains(read("../../README.md"), "```go\n"+read("main.go")+"```\n") {
		t.Error("README.md has no code block that equals main.go")
	}
}

// It takes five seconds, the time to the first commit.
func TestTheOrderIsSentHandledAndCommitted(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Config{Topics: map[string]int{"orders": 1}})
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx, cluster.Addrs()[0]) }()

	if order := cluster.WaitForRecords("orders", 1)[0]; string(order.Value) != "2 teas" {
		t.Errorf("the order is %q", order.Value)
	}
	cluster.WaitForCatchUp("billing", "orders")
	stop()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}
