package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ottla/ottla/broker/brokertest"
)

// runInProcess runs a command line, and returns what it printed.
func runInProcess(t *testing.T, stdin io.Reader, stderr io.Writer, args ...string) (string, error) {
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(&out)
	root.SetErr(stderr)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

type writerFunc func()

func (f writerFunc) Write(text []byte) (int, error) {
	f()
	return len(text), nil
}

func TestATimeoutWaitsForABrokerThatIsStarting(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Config{})
	addr := cluster.Addrs()[0]
	cluster.Stop()
	if _, err := runInProcess(t, nil, io.Discard, "topics", "--brokers", addr); err == nil || !strings.Contains(err.Error(), "--timeout 30s waits") {
		t.Errorf("without a timeout: %v", err)
	}
	if _, err := runInProcess(t, nil, io.Discard, "topics", "--brokers", addr, "--timeout", "500ms"); err == nil || !strings.Contains(err.Error(), addr) {
		t.Errorf("after the timeout: %v", err)
	}
	// The broker comes back only once the command has logged that it is away.
	away := make(chan struct{})
	var restarting sync.WaitGroup
	defer restarting.Wait()
	noteAway := sync.OnceFunc(func() { close(away) })
	defer noteAway()
	restarting.Go(func() {
		<-away
		cluster.Restart()
	})
	if out, err := runInProcess(t, nil, writerFunc(noteAway), "topics", "create", "late", "--brokers", addr, "--timeout", "2m"); err != nil || !strings.Contains(out, "late") {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestAFileOnStandardInputIsCheckedAndThenSentWhole(t *testing.T) {
	t.Parallel()
	addr := brokertest.Start(t, brokertest.Config{Settings: map[string]string{"num.partitions": "2"}}).Addrs()[0]
	for partition, want := range map[string]string{"1": "a\nb\n", "2": ""} {
		name := filepath.Join(t.TempDir(), "lines")
		if err := os.WriteFile(name, []byte(`{"partition":1,"value":"a"}`+"\n"+`{"partition":`+partition+`,"value":"b"}`), 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := os.Open(name)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		_, err = runInProcess(t, file, io.Discard, "produce", "t"+partition, "--json", "--keep-partitions", "--brokers", addr)
		got, _ := runInProcess(t, nil, io.Discard, "consume", "t"+partition, "--to-end", "--brokers", addr) // It fails if the topic was never made.
		if got != want || (err == nil) != (want != "") {
			t.Errorf("with partition %s the topic has %q, and produce returned %v", partition, got, err)
		}
	}
}
