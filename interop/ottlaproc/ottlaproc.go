// Package ottlaproc runs `ottla broker` as a child process, for tests that
// kill it and for benchmarks that must not share a process with it.
package ottlaproc

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/ottla/ottla/interop/child"
)

// Build compiles the ottla command into dir and returns its path. The working
// directory must be inside the repository.
func Build(ctx context.Context, dir string) (string, error) {
	root, err := child.Output(ctx, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/ottla/ottla"))
	if err != nil {
		return "", fmt.Errorf("finding Ottla's source: %w", err)
	}
	binary := filepath.Join(dir, "ottla")
	if runtime.GOOS == "windows" {
		binary += ".exe"
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./cmd/ottla")
	cmd.Dir = strings.TrimSpace(root)
	if _, err := child.Output(ctx, cmd); err != nil {
		return "", fmt.Errorf("building the ottla command: %w", err)
	}
	return binary, nil
}

// Broker is a running `ottla broker`. Stop or Kill it, or call Close.
type Broker struct {
	*child.Process
	addrs []string
	dir   string // its log, and its temporary directory
}

// Start runs `ottla broker` on a free port, unless args have a --listen, and
// returns once it serves. The context bounds only the start.
func Start(ctx context.Context, binary string, args ...string) (*Broker, error) {
	return startCommand(ctx, binary, append([]string{"broker", "--listen", "127.0.0.1:0"}, args...))
}

// StartWeb runs `ottla web` on a free port. Its one address is the page's URL.
func StartWeb(ctx context.Context, binary string, args ...string) (*Broker, error) {
	return startCommand(ctx, binary, append([]string{"web", "--http", "127.0.0.1:0"}, args...))
}

func startCommand(ctx context.Context, binary string, args []string) (*Broker, error) {
	dir, err := os.MkdirTemp("", "ottla-broker-")
	if err != nil {
		return nil, err
	}
	b := &Broker{dir: dir}
	cmd := exec.Command(binary, args...)
	cmd.Env = append(os.Environ(), "TMPDIR="+dir) // a killed broker cannot tidy up
	if err := b.start(ctx, cmd); err != nil {
		err = fmt.Errorf("ottla %s: %w\n%s", strings.Join(args, " "), err, child.Tail(b.Output()))
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Broker) start(ctx context.Context, cmd *exec.Cmd) error {
	log, err := os.Create(filepath.Join(b.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	stdout, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdout.Close()
	cmd.Stdout, cmd.Stderr = childEnd, log
	b.Process, err = child.Start(cmd)
	childEnd.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, b.Kill)()
	line, _ := bufio.NewReader(stdout).ReadString('\n') // an error shows as a bad line
	addrs, ok := strings.CutPrefix(strings.TrimSpace(line), "ready ")
	if !ok {
		return fmt.Errorf("its first line is %q, not \"ready ADDRESS\"", line)
	}
	b.addrs = strings.Split(addrs, ",")
	return nil
}

// Addrs returns the addresses that it printed.
func (b *Broker) Addrs() []string { return b.addrs }

// Output returns what it has logged.
func (b *Broker) Output() []byte {
	out, _ := os.ReadFile(filepath.Join(b.dir, "log")) // missing only if it never started
	return out
}

// Close kills the broker if it still runs, and deletes its temporary files.
func (b *Broker) Close() error {
	if b.Process != nil {
		b.Kill()
	}
	return os.RemoveAll(b.dir)
}
