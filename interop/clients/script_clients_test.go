package clients_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// installKafkaPython returns the directory that has the package. It installs it once on a machine.
func installKafkaPython(ctx context.Context) (string, error) {
	const requirements = "testdata/python/requirements.txt"
	pinned, err := os.ReadFile(requirements)
	if err != nil {
		return "", err
	}
	return kafkatest.Cached("kafka-python", pinned, func(dir string) error {
		_, err := child.Output(ctx, exec.Command("python3", "-m", "pip", "install", "--quiet", "--require-hashes", "--target", dir, "--requirement", requirements))
		return err
	})
}

// installKafkaJS is installKafkaPython for a directory that has node_modules.
func installKafkaJS(ctx context.Context) (string, error) {
	const source = "testdata/javascript"
	lock, err := os.ReadFile(filepath.Join(source, "package-lock.json"))
	if err != nil {
		return "", err
	}
	return kafkatest.Cached("kafkajs", lock, func(dir string) error {
		if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
			return err
		}
		cmd := exec.Command("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
		cmd.Dir = dir
		_, err := child.Output(ctx, cmd)
		return err
	})
}

func kafkaPython(t *testing.T, ctx context.Context, j job) []string {
	dir, err := installKafkaPython(ctx)
	check(t, err)
	return runScript(t, ctx, j, "PYTHONPATH="+dir, "python3", "testdata/python/round_trip.py")
}

func kafkaJS(t *testing.T, ctx context.Context, j job) []string {
	dir, err := installKafkaJS(ctx)
	check(t, err)
	return runScript(t, ctx, j, "NODE_PATH="+filepath.Join(dir, "node_modules"), "node", "testdata/javascript/round_trip.js")
}

func runScript(t *testing.T, ctx context.Context, j job, variable, interpreter, script string) []string {
	fields := map[string]any{"brokers": j.Addrs(), "topic": j.topic, "group": j.group, "values": j.values, "count": j.count, "user": ""}
	if j.tls != nil {
		fields["user"], fields["password"] = j.User, j.Password
		fields["caFile"], fields["mechanism"] = j.CAFile, mechanism
	}
	input, err := json.Marshal(fields)
	check(t, err)
	cmd := exec.Command(interpreter, script)
	cmd.Env = append(os.Environ(), variable)
	cmd.Stdin = bytes.NewReader(input)
	out, err := child.Output(ctx, cmd)
	check(t, err)
	return strings.Fields(out)
}
