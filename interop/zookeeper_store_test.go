package interop_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// startZooKeeper starts a server that ends with the test.
func startZooKeeper(t *testing.T) *kafkatest.ZooKeeper {
	t.Helper()
	server, err := kafkatest.StartZooKeeper(testContext(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	return server
}

// The store is internal to the broker, so its tests live beside it, behind a build tag.
func TestTheStoreSuitePassesOnZooKeeper(t *testing.T) {
	cmd := exec.Command("go", "test", "-v", "-count=1", "-timeout=2m", "-tags=zookeeper", "./broker/internal/store/zookeeper")
	cmd.Dir = ".."
	cmd.Env = append(os.Environ(), "OTTLA_TEST_ZOOKEEPER="+startZooKeeper(t).Addr())
	out, err := child.Output(testContext(t), cmd)
	if err != nil || !strings.Contains(out, "--- PASS: TestSuite/") || strings.Contains(out, "--- SKIP") {
		t.Fatalf("error %v, output:\n%s", err, out)
	}
}
