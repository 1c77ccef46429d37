package interop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla/internal/testkit/testcluster"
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
	runBehaviourTests(t, cluster, behaviourPackages(t), nil)
}

// behaviourPackages returns those with behaviour tests, which spares linking the tests of all the others.
func behaviourPackages(t *testing.T) (packages []string) {
	root := os.DirFS("..")
	err := fs.WalkDir(root, ".", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(file, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(root, file)
		if dir := "./" + path.Dir(file); bytes.Contains(source, []byte("\nfunc TestBehaviour")) && !slices.Contains(packages, dir) {
			packages = append(packages, dir)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return packages
}

// runBehaviourTests lets a test skip only for want of a feature that the cluster is known to lack.
func runBehaviourTests(t *testing.T, cluster *testcluster.Cluster, packages []string, lacking []testcluster.Feature) {
	cmd := exec.Command("go", append([]string{"test", "-json", "-vet=off", "-count=1", "-timeout=8m", "-run=^TestBehaviour"}, packages...)...)
	cmd.Dir = ".."
	cmd.Env = append(os.Environ(), testcluster.BrokersEnv+"="+bootstrap(cluster))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	out, runErr := child.Output(ctx, cmd)

	passed, skipped := 0, 0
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
			skipped++
			if !slices.ContainsFunc(lacking, func(f testcluster.Feature) bool { return strings.Contains(printed[name], testcluster.Lacks+string(f)) }) {
				t.Errorf("%s was skipped:\n%s", name, printed[name])
			}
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
	t.Logf("%d behaviour tests passed; %d tests and subtests were skipped", passed, skipped)
}
