package interop_test

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla/internal/testcluster"
	"github.com/ottla/ottla/interop/child"
)

// testEvent is a line of `go test -json`.
type testEvent struct {
	Action, Package, Test, Output string
}

// The SDK's behaviour tests normally run on Ottla's broker. Here the same
// tests run on Kafka, so neither side can agree with the other on a mistake.
func TestTheBehaviourSuitePassesOnKafka(t *testing.T) { runBehaviourSuite(t, realKafka(t)) }

func TestTheBehaviourSuitePassesOnThreeOfOurNodes(t *testing.T) {
	runBehaviourSuite(t, testcluster.StartNodes(t, 3))
}

func runBehaviourSuite(t *testing.T, cluster *testcluster.Cluster) {
	cmd := exec.Command("go", "test", "-json", "-vet=off", "-count=1", "-timeout=8m", "-run=^TestBehaviour", "./...")
	cmd.Dir = ".."
	cmd.Env = append(os.Environ(), testcluster.BrokersEnv+"="+bootstrap(cluster))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	out, runErr := child.Output(ctx, cmd)

	passed := 0
	printed := map[string]string{} // by test; build errors have no test
	for events := json.NewDecoder(strings.NewReader(out)); ; {
		var e testEvent
		if err := events.Decode(&e); err == io.EOF {
			break
		} else if err != nil {
			t.Fatalf("reading the output of go test: %v (it ended with: %v)", err, runErr)
		}
		name := strings.TrimSpace(e.Package + " " + e.Test)
		printed[name] += e.Output
		switch {
		case e.Action == "fail" || e.Action == "build-fail":
			t.Errorf("%s failed:\n%s", name, printed[name])
		case e.Action == "skip" && e.Test != "":
			t.Errorf("%s was skipped:\n%s", name, printed[name])
		case e.Action == "pass" && e.Test != "" && !strings.Contains(e.Test, "/"):
			passed++
		}
	}
	if runErr != nil {
		t.Errorf("go test: %v", runErr)
	}
	if passed == 0 {
		t.Error("no test named TestBehaviour… passed")
	}
	t.Logf("%d behaviour tests passed", passed)
}
