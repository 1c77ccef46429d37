package interop_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ottla/ottla/interop/child"
)

// The command line's other scripts run on Kafka with the behaviour suite.
func (k *securedKafka) testAccessScripts(t *testing.T) {
	cmd := exec.Command("go", "test", "-vet=off", "-count=1", "-v", "-run=^TestAccessScripts$", "./cmd/ottla")
	cmd.Dir = ".."
	cmd.Env = append(os.Environ(), "OTTLA_TEST_ADMIN_FILE="+k.file(t, "SASL", "security.protocol=SASL_PLAINTEXT\n"+asAlice))
	if out, err := child.Output(testContext(t), cmd); err != nil || !strings.Contains(out, "--- PASS: TestAccessScripts/") {
		t.Fatalf("go test: %v\n%s", err, out)
	}
}
