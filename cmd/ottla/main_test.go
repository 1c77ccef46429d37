package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"ottla": main})
}

// $GONE is the address of a stopped cluster, which keeps its port. That of a
// broker process which has ended may go to another test at once.
func TestScripts(t *testing.T) {
	gone := brokertest.Start(t, brokertest.Config{})
	gone.Stop()
	runScripts(t, "testdata", func(env *testscript.Env) { env.Setenv("GONE", gone.Addrs()[0]) })
}

// These scripts are given a cluster, so the interop module runs them on Apache Kafka too.
// $ADDR is its address, which commands find in the environment. Names start with $N.
func TestBehaviourScripts(t *testing.T) {
	cluster := testcluster.Start(t)
	var conditions []string
	if !cluster.Has(t, testcluster.TransactionAdmin) {
		conditions = append(conditions, "before-kafka-3")
	}
	if !cluster.Has(t, testcluster.ShareGroups) {
		conditions = append(conditions, "no-share-groups")
	}
	runScripts(t, "testdata/behaviour", func(env *testscript.Env) {
		addr := strings.Join(cluster.Addrs(), ",")
		env.Vars = append(env.Vars, "ADDR="+addr, "OTTLA_BOOTSTRAP_SERVERS="+addr, "N="+cluster.Name(t))
	}, conditions...)
}

// These scripts need a cluster that enforces ACLs. $ADMIN is the settings file of a
// super user who logs in with SCRAM-SHA-512. The interop module gives one for Apache Kafka.
func TestAccessScripts(t *testing.T) {
	file := os.Getenv("OTTLA_TEST_ADMIN_FILE")
	if file == "" {
		cluster := brokertest.Start(t, brokertest.Config{SASL: "SCRAM-SHA-512", ACLs: true})
		file = filepath.Join(t.TempDir(), "admin.properties")
		text := fmt.Sprintf("bootstrap.servers=%s\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\nsasl.username=%s\nsasl.password=%s\n",
			cluster.Addrs()[0], brokertest.Admin, cluster.Credentials(brokertest.Admin).Password)
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	runScripts(t, "testdata/access", func(env *testscript.Env) { env.Vars = append(env.Vars, "ADMIN="+file, "N=ann-"+rand.Text()[:10]) })
}

func runScripts(t *testing.T, dir string, setup func(*testscript.Env), conditions ...string) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                 dir,
		RequireExplicitExec: true,
		Condition:           func(name string) (bool, error) { return slices.Contains(conditions, name), nil },
		Setup: func(env *testscript.Env) error {
			env.Values[processesKey{}] = map[string]*process{}
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("XDG_CONFIG_HOME", filepath.Join(env.WorkDir, "config"))
			setup(env)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"start": startProcess, "type": typeLine, "await": awaitLine, "hangup": closeOutput,
			"stop-with": signalProcess, "repeat": appendRepeated, "eventually": retryUntilPrinted, "transact": writeTransaction,
			"http": askPage, "await-match": awaitMatch,
		},
	})
}

// A process runs beside a script. Unlike with `exec … &`, the script can feed
// it and wait for its output, so no script has to sleep.
type process struct {
	cmd    *exec.Cmd
	stdin  io.Writer
	stdout *bufio.Reader
	hangUp func() error
	stderr strings.Builder
}

type processesKey struct{}

func processes(ts *testscript.TestScript) map[string]*process {
	return ts.Value(processesKey{}).(map[string]*process)
}

// start NAME ARGS… runs ottla. For a broker, it waits for the first line and
// puts the address in $ADDR. For `ottla web` that is $URL. The process
// gets the variables that $PASS_ON lists as NAME=VALUE.
func startProcess(ts *testscript.TestScript, _ bool, args []string) {
	p := &process{cmd: exec.Command("ottla", args[1:]...)}
	p.cmd.Dir, p.cmd.Stderr = ts.MkAbs("."), &p.stderr
	p.cmd.Env = append(os.Environ(), "TMPDIR="+ts.Getenv("TMPDIR"), "GORACE="+ts.Getenv("GORACE"), "XDG_CONFIG_HOME="+ts.MkAbs("config"))
	p.cmd.Env = append(p.cmd.Env, strings.Fields(ts.Getenv("PASS_ON"))...)
	stdin, err := p.cmd.StdinPipe()
	ts.Check(err)
	stdout, err := p.cmd.StdoutPipe()
	ts.Check(err)
	p.stdin, p.stdout, p.hangUp = stdin, bufio.NewReader(stdout), stdout.Close
	ts.Check(p.cmd.Start())
	ts.Defer(p.kill)
	processes(ts)[args[0]] = p
	if args[1] == "broker" || args[1] == "web" {
		line := p.readLine(ts)
		addr, ok := strings.CutPrefix(line, "ready ")
		if !ok {
			ts.Fatalf("the broker's first line is %q", line)
		}
		ts.Setenv(map[string]string{"broker": "ADDR", "web": "URL"}[args[1]], addr)
	}
}

// type NAME LINE writes a line to its standard input, which stays open.
func typeLine(ts *testscript.TestScript, _ bool, args []string) {
	_, err := processes(ts)[args[0]].stdin.Write([]byte(args[1] + "\n"))
	ts.Check(err)
}

// await NAME LINE checks the next line of its output.
func awaitLine(ts *testscript.TestScript, _ bool, args []string) {
	if line := processes(ts)[args[0]].readLine(ts); line != args[1] {
		ts.Fatalf("%s printed %q, want %q", args[0], line, args[1])
	}
}

// await-match NAME PATTERN reads its output up to a line that matches.
func awaitMatch(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[1])
	for deadline := time.Now().Add(time.Minute); !pattern.MatchString(processes(ts)[args[0]].readLine(ts)); {
		if time.Now().After(deadline) {
			ts.Fatalf("%s never printed %s", args[0], args[1])
		}
	}
}

// hangup NAME stops reading its output, as head does.
func closeOutput(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(processes(ts)[args[0]].hangUp())
}

// [!] stop-with INT|TERM|KILL|nothing NAME sends a signal and checks how the
// process exits. What it logged becomes the script's stderr.
func signalProcess(ts *testscript.TestScript, wantFailure bool, args []string) {
	p := processes(ts)[args[1]]
	signals := map[string]os.Signal{"INT": os.Interrupt, "TERM": syscall.SIGTERM, "KILL": os.Kill}
	if args[0] != "nothing" {
		ts.Check(p.cmd.Process.Signal(signals[args[0]]))
	}
	err := p.cmd.Wait()
	if (err != nil) != wantFailure {
		ts.Fatalf("%s ended with %v\n%s", args[1], err, &p.stderr)
	}
	_, err = ts.Stderr().Write([]byte(p.stderr.String()))
	ts.Check(err)
}

// repeat FILE COUNT TEXT appends TEXT, which may hold Go escapes, COUNT times.
func appendRepeated(ts *testscript.TestScript, _ bool, args []string) {
	count, countErr := strconv.Atoi(args[1])
	text, textErr := strconv.Unquote(`"` + args[2] + `"`)
	file, fileErr := os.OpenFile(ts.MkAbs(args[0]), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	ts.Check(errors.Join(countErr, textErr, fileErr))
	_, err := file.WriteString(strings.Repeat(text, count))
	ts.Check(errors.Join(err, file.Close()))
}

// eventually PATTERN ARGS… runs ottla until it succeeds and its output matches,
// for what a cluster shows some time after it has agreed to it.
func retryUntilPrinted(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(time.Minute); ts.Exec("ottla", args[1:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")); {
		if time.Now().After(deadline) {
			ts.Fatalf("the output never matched %s", args[0])
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// transact TOPIC commit|abort VALUE writes one record in a transaction whose id is the topic's name.
func writeTransaction(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{ts.Getenv("ADDR")}})
	ts.Check(err)
	defer client.Close()
	p, err := producer.NewTransactional(ctx, client, args[0], producer.Config{})
	ts.Check(err)
	tx, err := p.Begin(ctx)
	ts.Check(err)
	_, err = tx.Send(ctx, ottla.Record{Topic: args[0], Value: []byte(args[2])})
	ts.Check(err)
	ts.Check(map[string]func(context.Context) error{"commit": tx.Commit, "abort": tx.Abort}[args[1]](ctx))
	ts.Check(p.Close(ctx))
}

// http URL [JSON] sends a GET, or a POST of JSON. The status and the body become the script's stdout.
func askPage(ts *testscript.TestScript, _ bool, args []string) {
	method, body := http.MethodGet, ""
	if len(args) > 1 {
		method, body = http.MethodPost, args[1]
	}
	req, err := http.NewRequest(method, args[0], strings.NewReader(body))
	ts.Check(err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	ts.Check(err)
	defer resp.Body.Close()
	fmt.Fprintln(ts.Stdout(), resp.StatusCode)
	_, err = io.Copy(ts.Stdout(), resp.Body)
	ts.Check(err)
}

func (p *process) readLine(ts *testscript.TestScript) string {
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		p.kill()
		ts.Fatalf("reading its output: %v\n%s", err, &p.stderr)
	}
	return strings.TrimSuffix(line, "\n")
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // both fail if it has ended already
	_ = p.cmd.Wait()
}
