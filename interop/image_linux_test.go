package interop_test

// No container engine is needed here. The test puts the image's files in an empty root, and runs its
// entry point there as its user, in a network namespace that has only loopback. Root can do that by
// its own rights, and anybody else needs user namespaces.

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// imageBinaryEnv names the image's binary to the copy of this test that runs inside the namespaces.
const imageBinaryEnv = "OTTLA_TEST_IMAGE_BINARY"

// imageUser owns what the Dockerfile makes writable.
const imageUser = 1000

func TestTheImageInAnEmptyRoot(t *testing.T) {
	if os.Getenv(imageBinaryEnv) == "" {
		runInNamespaces(t)
		return
	}
	syscall.Umask(0o022) // The image's user must be able to read what this process writes.
	bringUpLoopback(t)
	t.Run("with the example's compose file", testComposeExample)
	t.Run("with nothing set", func(t *testing.T) {
		c := newContainer(t)
		c.start(nil)
		roundTripWithKcat(t, "localhost:9092")
	})
	t.Run("with the variables of a file for Kafka", func(t *testing.T) {
		c := newContainer(t)
		c.start(map[string]string{
			"KAFKA_NODE_ID": "1", "KAFKA_PROCESS_ROLES": "broker,controller", "KAFKA_CONTROLLER_QUORUM_VOTERS": "1@kafka:29093",
			"KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER", "KAFKA_INTER_BROKER_LISTENER_NAME": "PLAINTEXT", "CLUSTER_ID": "MkU3OEVBNTcwNTJENDM2Qk",
			"KAFKA_LISTENERS":                        "PLAINTEXT://kafka:29092,CONTROLLER://kafka:29093,PLAINTEXT_HOST://0.0.0.0:9092",
			"KAFKA_ADVERTISED_LISTENERS":             "PLAINTEXT://kafka:29092,PLAINTEXT_HOST://localhost:9092",
			"KAFKA_LISTENER_SECURITY_PROTOCOL_MAP":   "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT",
			"KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1", "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1", "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
			"KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR": "1", "KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR": "1",
			"KAFKA_LOG_DIRS": "/tmp/kraft-combined-logs", "KAFKA_JMX_PORT": "9101", "KAFKA_CONFLUENT_LICENSE_TOPIC_REPLICATION_FACTOR": "1",
		})
		roundTripWithKcat(t, "localhost:9092")
		c.exec("MkU3OEVBNTcwNTJENDM2Qk", "ottla", "cluster", "describe", "--brokers", "kafka:29092")
	})
	t.Run("with secrets and a JAAS file", func(t *testing.T) {
		c := newContainer(t)
		stores := os.Getenv(imageBinaryEnv + "_STORES")
		keys, err := os.ReadFile(filepath.Join(stores, "server.p12"))
		c.must(err)
		c.write("etc/kafka/secrets/server.p12", string(keys))
		c.write("etc/kafka/secrets/creds", kafkatest.StorePassword+"\n")
		c.write("etc/kafka/secrets/jaas.conf", "KafkaServer {\n  org.apache.kafka.common.security.plain.PlainLoginModule required\n  user_bob=\"bob-secret\";\n};\n")
		c.start(map[string]string{
			"KAFKA_ADVERTISED_LISTENERS": "SASL_SSL://127.0.0.1:9093", "KAFKA_SASL_ENABLED_MECHANISMS": "PLAIN",
			"KAFKA_SSL_KEYSTORE_FILENAME": "server.p12", "KAFKA_SSL_KEYSTORE_CREDENTIALS": "creds", "KAFKA_SSL_KEY_CREDENTIALS": "creds",
			"KAFKA_OPTS": "-Djava.security.auth.login.config=/etc/kafka/secrets/jaas.conf",
		}, "--topic", "orders:2")
		roundTripWithKcat(t, "127.0.0.1:9093", "-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location="+filepath.Join(stores, "ca.pem"),
			"-X", "sasl.mechanism=PLAIN", "-X", "sasl.username=bob", "-X", "sasl.password=bob-secret")
	})
}

func testComposeExample(t *testing.T) {
	c := newContainer(t)
	var compose struct {
		Services map[string]struct {
			Environment         map[string]string
			Command, Entrypoint []string
		}
	}
	text, err := os.ReadFile("../examples/compose/compose.yaml")
	c.must(err)
	c.must(yaml.Unmarshal(text, &compose))
	kafka := compose.Services["kafka"]
	first := c.start(kafka.Environment, kafka.Command...)
	c.exec("compact", "ottla", "config", "get", "--topic", "prices", "--brokers", "kafka:29092")
	roundTripWithKcat(t, "localhost:9092")
	c.exec("tea", append(compose.Services["app"].Entrypoint, "--count=1")...)
	c.get("kafka:8080", "/metrics", `ottla_topic_partitions{topic="orders"} 6`)
	c.get("localhost:8080", "/", "<title>Ottla")
	c.get("kafka:8081", "/subjects", "[]")
	c.must(first.Stop(testContext(t)))
	if out, err := c.command(nil, c.instruction("HEALTHCHECK")...).CombinedOutput(); err == nil {
		t.Errorf("the health check passes with no broker: %s", out)
	}

	// Here nothing in the container can reach what the broker advertises, as behind a mapping to other ports.
	kafka.Environment["KAFKA_ADVERTISED_LISTENERS"] = "CONTAINERS://kafka:39092,HOST://localhost:19092"
	c.start(kafka.Environment, kafka.Command...)
	c.get("localhost:8080", "/metrics", `ottla_group_lag{group="app",topic="orders",partition="0"} 0`)
	c.get("localhost:8081", "/subjects", "[]")
}

func runInNamespaces(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "ottla")
	// Without cgo, as the Dockerfile builds it, most packages would be compiled again. A static link of those at hand takes seconds.
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -linkmode=external -extldflags=-static", "-o", binary, "./cmd/ottla")
	if os.Getenv("OTTLA_TEST_IMAGE_WITHOUT_CGO") != "" {
		build = exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", binary, "./cmd/ottla")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	build.Dir = ".."
	if _, err := child.Output(t.Context(), build); err != nil {
		t.Fatal(err)
	}
	requireNoError(t, os.Chmod(binary, 0o755))
	inner := exec.CommandContext(testContext(t), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	inner.Env = append(os.Environ(), imageBinaryEnv+"="+binary, imageBinaryEnv+"_STORES="+keytoolStores.copy(t))
	inner.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if !hasRootsRights() {
		inner.SysProcAttr = inUserNamespace(0)
	}
	inner.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNET
	if out, err := inner.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("%v (it needs root's right to make a network namespace, or else user namespaces)\n%s", err, out)
	}
}

// hasRootsRights reports whether this process may make a network namespace and become the image's user.
// The root of a container may lack the first right, and that of a user namespace the second.
var hasRootsRights = sync.OnceValue(func() bool {
	probe := exec.Command("true")
	probe.Dir = "/"
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Credential: &syscall.Credential{Uid: imageUser, Gid: imageUser}}
	return probe.Run() == nil
})

func asUser(id int) *syscall.SysProcAttr {
	if hasRootsRights() {
		return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Credential: &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}}
	}
	return inUserNamespace(id)
}

// inUserNamespace gives this process's own user another number.
func inUserNamespace(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Pdeathsig: syscall.SIGKILL,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getgid(), Size: 1}},
	}
}

func bringUpLoopback(t *testing.T) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(socket)
	request, _ := unix.NewIfreq("lo") // It fails only for a long name.
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request); err != nil {
		t.Fatal(err)
	}
}

func roundTripWithKcat(t *testing.T, addr string, login ...string) {
	t.Helper()
	cluster := testcluster.At([]string{addr})
	runKcat(t, cluster, "tea\n", append(login, "-P", "-t", "orders")...)
	if got := runKcat(t, cluster, "", append(login, "-C", "-t", "orders", "-q", "-c", "1")...); got != "tea\n" {
		t.Errorf("kcat reads %q", got)
	}
}

type container struct {
	*testing.T
	root, dockerfile string
}

// newContainer leaves writable only what the Dockerfile gives to the image's user.
func newContainer(t *testing.T) *container {
	c := &container{T: t, root: t.TempDir()}
	text, err := os.ReadFile("../Dockerfile")
	c.must(err)
	c.dockerfile = string(text)
	c.write("etc/hosts", "127.0.0.1 localhost kafka\n") // The engine supplies this one.
	c.must(os.MkdirAll(filepath.Join(c.root, "usr/local/bin"), 0o755))
	c.must(os.Link(os.Getenv(imageBinaryEnv), filepath.Join(c.root, c.instruction("COPY --from=build /out/ottla")[0])))
	for _, owned := range regexp.MustCompile(`--chown=1000:1000 \S+ (\S+)`).FindAllStringSubmatch(c.dockerfile, -1) {
		c.must(os.MkdirAll(filepath.Join(c.root, owned[1]), 0o755))
		if hasRootsRights() {
			c.must(os.Chown(filepath.Join(c.root, owned[1]), imageUser, imageUser))
		}
	}
	for _, dir := range []string{".", "var", "var/lib", "var/lib/kafka"} {
		c.must(os.Chmod(filepath.Join(c.root, dir), 0o555))
	}
	return c
}

func (c *container) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *container) write(name, text string) {
	c.must(os.MkdirAll(filepath.Dir(filepath.Join(c.root, name)), 0o755))
	c.must(os.WriteFile(filepath.Join(c.root, name), []byte(text), 0o444))
}

// instruction returns the words of the Dockerfile's line that begins so, or its list if it has one.
func (c *container) instruction(start string) (words []string) {
	_, line, _ := strings.Cut(c.dockerfile, "\n"+start+" ")
	line, _, _ = strings.Cut(line, "\n")
	if list := strings.Index(line, "["); list >= 0 {
		c.must(json.Unmarshal([]byte(line[list:]), &words))
		return words
	}
	return strings.Fields(line)
}

func (c *container) command(env map[string]string, args ...string) *exec.Cmd {
	var user int
	_, err := fmt.Sscanf(c.instruction("USER")[0], "%d:", &user)
	if c.must(err); user == 0 {
		c.Fatal("the image runs as root")
	}
	cmd := &exec.Cmd{Args: args, Dir: "/", Env: c.instruction("ENV"), SysProcAttr: asUser(user)}
	cmd.Path = filepath.Join(strings.TrimPrefix(cmd.Env[0], "PATH="), args[0])
	cmd.SysProcAttr.Chroot = c.root
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

// start returns once the image's health check passes, as an engine's does.
func (c *container) start(env map[string]string, command ...string) *child.Process {
	log, err := os.Create(filepath.Join(c.TempDir(), "log"))
	c.must(err)
	defer log.Close()
	cmd := c.command(env, slices.Concat(c.instruction("ENTRYPOINT"), command)...)
	cmd.Stderr = log
	process, err := child.Start(cmd)
	c.must(err)
	c.Cleanup(func() {
		process.Kill()
		if text, _ := os.ReadFile(log.Name()); c.Failed() {
			c.Logf("%s", text)
		}
	})
	for ctx := testContext(c.T); c.command(env, c.instruction("HEALTHCHECK")...).Run() != nil; {
		select {
		case <-process.Done():
			c.Fatal("the container has stopped")
		case <-ctx.Done():
			c.Fatal("the container never became healthy")
		case <-time.After(50 * time.Millisecond):
		}
	}
	return process
}

func (c *container) exec(want string, args ...string) {
	c.Helper()
	if out, err := child.Output(testContext(c.T), c.command(nil, args...)); err != nil || !strings.Contains(out, want) {
		c.Errorf("%q: got %q (%v), want %q", args, out, err, want)
	}
}

func (c *container) get(host, path, want string) {
	c.Helper()
	_, port, _ := net.SplitHostPort(host)
	req, err := http.NewRequestWithContext(testContext(c.T), http.MethodGet, "http://127.0.0.1:"+port+path, nil)
	c.must(err)
	req.Host, req.Close = host, true
	resp, err := http.DefaultClient.Do(req)
	c.must(err)
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK || !strings.Contains(string(body), want) {
		c.Errorf("%s%s: got %d %.2000s, want %q", host, path, resp.StatusCode, body, want)
	}
}
