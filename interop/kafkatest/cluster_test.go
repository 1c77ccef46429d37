package kafkatest_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla/interop/kafkatest"
)

func TestAKilledNodeComesBackWithItsRecords(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cluster, err := kafkatest.Start(ctx, kafkatest.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	node := cluster.Node(0)
	run := func(stdin, main string, args ...string) string {
		t.Helper()
		out, err := kafkatest.JVM{}.Run(ctx, stdin, main, args...)
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	run("kept\n", kafkatest.ConsoleProducer, "--bootstrap-server", node.Addr(), "--topic", "t")

	node.Kill()
	if conn, err := net.Dial("tcp", node.Addr()); err == nil || node.PID() != 0 {
		t.Fatalf("after Kill: connection %v, pid %d", conn, node.PID())
	}
	if err := node.Start(ctx); err != nil {
		t.Fatal(err)
	}
	if err := node.Stop(ctx); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(node.LogDir(), ".kafka_cleanshutdown")); err != nil {
		t.Errorf("Stop was not a clean shutdown: %v", err)
	}
	segment := filepath.Join(node.LogDir(), "t-0", "00000000000000000000.log")
	if dump := run("", kafkatest.DumpLogSegments, "--print-data-log", "--files", segment); !strings.Contains(dump, "payload: kept") {
		t.Errorf("the record is not in the segment:\n%s", dump)
	}
}

func TestABadSettingFailsTheStartWithKafkasReason(t *testing.T) {
	_, err := kafkatest.Start(t.Context(), kafkatest.Config{Settings: map[string]string{"num.partitions": "many"}})
	if err == nil || !strings.Contains(err.Error(), "num.partitions") {
		t.Fatalf("Start: %v, want an error that names num.partitions", err)
	}
}
