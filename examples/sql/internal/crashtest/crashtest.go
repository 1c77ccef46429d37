// Package crashtest kills a program just before and just after each of its calls to SQLite.
// The program runs in a child of the test binary, and the kill is SIGKILL.
package crashtest

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
)

// Program runs until its context ends.
type Program func(context.Context, *ottla.Client, *sql.DB) error

const (
	stepEnv      = "CRASHTEST_STEP"
	killedNotice = "crashtest: killed"
)

// Main is TestMain. In a child it runs program until its standard input ends.
func Main(m *testing.M, program Program) {
	fatal, err := strconv.ParseInt(os.Getenv(stepEnv), 10, 64)
	if err != nil {
		m.Run()
		return
	}
	var steps atomic.Int64
	db := Open(os.Args[2], func(string) error {
		if steps.Add(1) == fatal {
			fmt.Print(killedNotice)
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			time.Sleep(time.Hour)
		}
		return nil
	})
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{os.Args[1]}})
	if err == nil {
		err = program(ctx, client, db)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// Trial is a new cluster and a new database.
type Trial struct {
	*testing.T
	Cluster *brokertest.Cluster
	Client  *ottla.Client
	DB      *sql.DB
	File    string
}

// NewTrial creates the topics and the tables.
func NewTrial(t *testing.T, topics map[string]int, schema string) *Trial {
	trial := &Trial{T: t, Cluster: brokertest.Start(t, brokertest.Config{Topics: topics}), File: filepath.Join(t.TempDir(), "db")}
	trial.DB = Open(trial.File, func(string) error { return nil })
	t.Cleanup(func() { _ = trial.DB.Close() })
	_, err := trial.DB.ExecContext(t.Context(), schema)
	trial.Must(err)
	trial.Client, err = ottla.Connect(t.Context(), trial.Cluster.ClientConfig())
	trial.Must(err)
	t.Cleanup(func() { _ = trial.Client.Close() })
	return trial
}

// Must ends the test at an error.
func (t *Trial) Must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Text returns the one value of a query.
func (t *Trial) Text(query string) string {
	t.Helper()
	var text sql.NullString
	t.Must(t.DB.QueryRowContext(t.Context(), query).Scan(&text))
	return text.String
}

// Await returns once done holds.
func (t *Trial) Await(done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if t.Failed() || time.Now().After(deadline) {
			t.Fatal("the program did not finish")
		}
	}
}

func (t *Trial) child(ctx context.Context, step int) *exec.Cmd {
	child := exec.CommandContext(ctx, os.Args[0], t.Cluster.Addrs()[0], t.File)
	child.Env = append(os.Environ(), fmt.Sprint(stepEnv, "=", step), "GORACE=atexit_sleep_ms=0")
	return child
}

// KillAtRequest runs the program in a child, and kills it when its first request
// of an API has arrived. The broker then carries the request out.
func (t *Trial) KillAtRequest(api string) {
	t.Helper()
	ctx, kill := context.WithTimeout(t.Context(), time.Minute)
	defer kill()
	dead := make(chan struct{})
	defer close(dead)
	defer t.Cluster.Intercept(func(call *brokertest.Call) {
		if kmsg.NameForKey(call.Request.Key()) == api {
			kill()
			<-dead
		}
	})()
	child := t.child(ctx, 0)
	_, err := child.StdinPipe()
	t.Must(err)
	if output, err := child.CombinedOutput(); !errors.Is(ctx.Err(), context.Canceled) {
		t.Fatalf("it sent no %s: %v\n%s", api, err, output)
	}
}

// Run runs the program in a child, and stops it once done holds. It reports
// whether the child got as far as the step, counted from 1, and was killed there.
func (t *Trial) Run(step int, done func() bool) (killed bool) {
	t.Helper()
	child := t.child(t.Context(), step)
	stdin, err := child.StdinPipe()
	t.Must(err)
	var output []byte
	ended := make(chan error, 1)
	go func() {
		var err error
		output, err = child.CombinedOutput()
		ended <- err
	}()
	t.Await(func() bool { return len(ended) > 0 || done() })
	_ = stdin.Close() // The child may have gone.
	err = <-ended
	killed = bytes.Contains(output, []byte(killedNotice))
	if err != nil && !killed {
		t.Fatalf("%v\n%s", err, output)
	}
	return killed
}

// AtEveryStep runs trial for the steps 1, 2 and so on, until it reports that
// the program was not killed. That must take more than least steps.
func AtEveryStep(t *testing.T, least int, trial func(t *testing.T, step int) (killed bool)) {
	const most = 300
	killed, step := true, 0
	for killed && step < most && !t.Failed() {
		step++
		t.Run(strconv.Itoa(step), func(t *testing.T) { killed = trial(t, step) })
	}
	if !t.Failed() && (step <= least || killed) {
		t.Errorf("the trials ended at step %d, want more than %d and less than %d", step, least, most)
	}
	t.Logf("it was killed at %d steps", step-1)
}
