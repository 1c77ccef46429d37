package interop_test

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// background is a process that runs beside a test, and is killed when it ends.
type background struct {
	*child.Process
	Stdin          io.WriteCloser
	stdout, stderr *transcript
}

// startJava is runJava for a program that keeps running.
func startJava(t *testing.T, main string, args ...string) *background {
	t.Helper()
	cmd, err := kafkatest.JVM{}.Command(testContext(t), main, args...)
	if err != nil {
		t.Fatal(err)
	}
	return startBackground(t, cmd)
}

func startBackground(t *testing.T, cmd *exec.Cmd) *background {
	t.Helper()
	childEnd, stdin, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer childEnd.Close()
	t.Cleanup(func() { stdin.Close() })
	b := &background{Stdin: stdin, stdout: newTranscript(), stderr: newTranscript()}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = childEnd, b.stdout, b.stderr
	if b.Process, err = child.Start(cmd); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		b.Kill()
		if t.Failed() {
			t.Logf("standard error of process %d:\n%s", b.PID(), child.Tail([]byte(b.stderr.String())))
		}
	})
	return b
}

// Lines returns the whole lines that the process has printed so far.
func (b *background) Lines() []string {
	lines := strings.Split(b.stdout.String(), "\n")
	return lines[:len(lines)-1]
}

// Await waits until the lines printed so far satisfy done, and returns them.
func (b *background) Await(t *testing.T, what string, done func(lines []string) bool) []string {
	t.Helper()
	ctx := testContext(t)
	for ended := false; ; {
		if lines := b.Lines(); done(lines) {
			return lines
		}
		if ended {
			t.Fatalf("waiting in vain for %s; output:\n%s", what, child.Tail([]byte(b.stdout.String())))
		}
		select {
		case <-b.stdout.grew:
		case <-b.Done():
			ended = true
		case <-ctx.Done():
			ended = true
		}
	}
}

// transcript is output that one goroutine reads while another writes it.
type transcript struct {
	grew chan struct{}
	mu   sync.Mutex
	text bytes.Buffer
}

func newTranscript() *transcript { return &transcript{grew: make(chan struct{}, 1)} }

func (w *transcript) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case w.grew <- struct{}{}:
	default:
	}
	return w.text.Write(p)
}

func (w *transcript) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}
