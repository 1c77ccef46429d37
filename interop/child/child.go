// Package child runs processes that do not outlive their parent. On Linux the
// kernel kills them even when the parent panics or is killed itself.
package child

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

// Process is a started command.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

// Start starts cmd. Do not call cmd.Wait, and take its output with an io.Pipe
// or a writer rather than cmd.StdoutPipe, which closes when the process ends.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	dieWithParent(cmd)
	cmd.WaitDelay = 5 * time.Second // a grandchild may hold the output open
	started := make(chan error)
	go func() {
		// Linux ties the child to the thread that started it, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process has ended and its output is written.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the process to end, and kills it if ctx ends first.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		p.Kill()
		return fmt.Errorf("killed: %w", context.Cause(ctx))
	}
}

// Stop sends SIGTERM and then behaves as Wait.
func (p *Process) Stop(ctx context.Context) error {
	if p.cmd.Process.Signal(syscall.SIGTERM) != nil {
		p.Kill() // it has ended already, or this is Windows
	}
	return p.Wait(ctx)
}

// Kill sends SIGKILL and waits for the process to end. It may be called twice.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// Output runs cmd to its end and returns its standard output. An error carries
// the end of its standard error.
func Output(ctx context.Context, cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := Start(cmd)
	if err != nil {
		return "", err
	}
	if err := p.Wait(ctx); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, Tail(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// Tail returns as much of the end of a log as suits an error message.
func Tail(log []byte) []byte {
	const keep = 6 << 10
	return log[max(0, len(log)-keep):]
}
