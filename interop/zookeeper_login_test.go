package interop_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/ottlaproc"
)

func TestALoginClosesAClusterThatWasOpenInZooKeeper(t *testing.T) {
	binary := ottlaCommand.path(t)
	open := []string{"--zookeeper", startZooKeeper(t).Addr() + "/orders", "--data", t.TempDir(), "--set", "zookeeper.connection.timeout.ms=60000"}
	login := append([]string{"--set", "zookeeper.digest.username=ottla", "--set", "zookeeper.digest.password=hunter2"}, open...)
	run := func(args []string, use func(*testcluster.Cluster)) {
		t.Helper()
		b, err := ottlaproc.Start(testContext(t), binary, args...)
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		use(testcluster.At(b.Addrs()))
		if err := b.Stop(testContext(t)); err != nil || strings.Contains(string(b.Output()), "hunter2") {
			t.Fatalf("the stop gives %v, after the log:\n%s", err, b.Output())
		}
	}
	run(open, func(c *testcluster.Cluster) { runKcat(t, c, "before\n", "-P", "-t", "t") })
	run(login, func(c *testcluster.Cluster) {
		runKcat(t, c, "after\n", "-P", "-t", "t")
		if read := runKcat(t, c, "", "-C", "-e", "-q", "-t", "t"); read != "before\nafter\n" {
			t.Errorf("with the login, the topic holds %q", read)
		}
	})
	b, err := ottlaproc.Start(testContext(t), binary, open...)
	if err == nil {
		b.Close()
	}
	if !strings.Contains(fmt.Sprint(err), "its znodes need a login") {
		t.Errorf("a start without the login gives %v", err)
	}
}
