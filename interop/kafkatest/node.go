package kafkatest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla/interop/child"
)

// Node is one Kafka server. It keeps its address and data across restarts.
type Node struct {
	id       int
	addr     string
	dir      string
	jvm      JVM
	settings map[string]string

	mu      sync.Mutex
	process *child.Process // the latest one; nil before the first start
}

// Addr returns the address that clients connect to.
func (n *Node) Addr() string { return n.addr }

// LogDir returns the directory that holds the node's partitions.
func (n *Node) LogDir() string { return filepath.Join(n.dir, "data") }

// Output returns what the server has logged since it last started.
func (n *Node) Output() []byte {
	out, _ := os.ReadFile(n.outputFile()) // missing only before the first start
	return out
}

// PID returns the JVM's process id, or 0 if the node is not running.
func (n *Node) PID() int {
	if p := n.running(); p != nil {
		return p.PID()
	}
	return 0
}

// Kill ends the node with SIGKILL, as a crash would.
func (n *Node) Kill() {
	if p := n.running(); p != nil {
		p.Kill()
	}
}

// Stop shuts the node down cleanly, after it has handed over its partitions.
func (n *Node) Stop(ctx context.Context) error {
	p := n.running()
	if p == nil {
		return nil
	}
	// Java's exit status after SIGTERM is never zero, so only a timeout counts.
	if err := p.Stop(ctx); err != nil && ctx.Err() != nil {
		return n.failure(err)
	}
	return nil
}

// Start starts a stopped or killed node, and returns once it serves. It does
// nothing to a running one.
func (n *Node) Start(ctx context.Context) error {
	if n.running() != nil {
		return nil
	}
	cmd, err := n.jvm.Command(ctx, "kafka.Kafka", n.settingsFile())
	if err != nil {
		return err
	}
	output, err := os.Create(n.outputFile())
	if err != nil {
		return err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	p, err := child.Start(cmd)
	if err != nil {
		return n.failure(err)
	}
	n.mu.Lock()
	n.process = p
	n.mu.Unlock()
	return n.awaitReady(ctx, p)
}

// awaitReady waits for the line that Kafka logs once the controller has let
// the broker in and its listeners accept requests.
func (n *Node) awaitReady(ctx context.Context, p *child.Process) error {
	for !bytes.Contains(n.Output(), []byte("Kafka Server started")) {
		select {
		case <-p.Done():
			return n.failure(errors.New("it ended while starting"))
		case <-ctx.Done():
			p.Kill()
			return n.failure(fmt.Errorf("waiting for it to start: %w", context.Cause(ctx)))
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

func (n *Node) format(ctx context.Context, clusterID string, flags []string) error {
	var properties strings.Builder
	for key, value := range n.settings {
		fmt.Fprintf(&properties, "%s=%s\n", key, value)
	}
	if err := os.MkdirAll(n.dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(n.settingsFile(), []byte(properties.String()), 0o644); err != nil {
		return err
	}
	_, err := JVM{Version: n.jvm.Version}.Run(ctx, "", "kafka.tools.StorageTool", append([]string{"format", "-t", clusterID, "-c", n.settingsFile()}, flags...)...)
	if err != nil {
		return fmt.Errorf("formatting Kafka node %d: %w", n.id, err)
	}
	return nil
}

func (n *Node) running() *child.Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process == nil {
		return nil
	}
	select {
	case <-n.process.Done():
		return nil
	default:
		return n.process
	}
}

func (n *Node) failure(err error) error {
	return fmt.Errorf("node %d of Kafka at %s: %w\n%s", n.id, n.addr, err, child.Tail(n.Output()))
}

func (n *Node) settingsFile() string { return filepath.Join(n.dir, "server.properties") }
func (n *Node) outputFile() string   { return filepath.Join(n.dir, "server.log") }
