package kafkatest

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ottla/ottla/interop/child"
)

//go:embed zookeeper.pom.xml
var zooKeeperPOM []byte

// A short tick lets sessions be short, and expires them on time.
const zooKeeperSettings = `tickTime=100
minSessionTimeout=500
maxSessionTimeout=60000
maxClientCnxns=0
clientPortAddress=127.0.0.1
admin.enableServer=false
4lw.commands.whitelist=srvr
preAllocSize=1024
`

// ZooKeeperJars is [Jars] for Apache ZooKeeper.
func ZooKeeperJars(ctx context.Context) (string, error) {
	return fetchJars(ctx, "zookeeper", zooKeeperPOM)
}

// ZooKeeper is one Apache ZooKeeper server. It keeps its address and data
// across restarts, and grants session timeouts from 0.5 to 60 seconds.
type ZooKeeper struct {
	addr, dir string
	process   *child.Process // the latest one
}

// StartZooKeeper returns once the server serves. The context bounds only the start.
func StartZooKeeper(ctx context.Context) (*ZooKeeper, error) {
	addrs, err := FreeAddrs(1)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "ottla-zookeeper-")
	if err != nil {
		return nil, err
	}
	z := &ZooKeeper{addr: addrs[0], dir: dir}
	_, port, _ := net.SplitHostPort(z.addr)
	settings := fmt.Sprintf("%sclientPort=%s\ndataDir=%s\n", zooKeeperSettings, port, filepath.ToSlash(filepath.Join(dir, "data")))
	if err = os.WriteFile(filepath.Join(dir, "zoo.cfg"), []byte(settings), 0o644); err == nil {
		err = z.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, z.Close())
	}
	return z, nil
}

// Addr returns the address that clients connect to.
func (z *ZooKeeper) Addr() string { return z.addr }

// Start starts a killed server, and returns once it serves.
func (z *ZooKeeper) Start(ctx context.Context) error {
	jars, err := ZooKeeperJars(ctx)
	if err != nil {
		return err
	}
	output, err := os.Create(filepath.Join(z.dir, "server.log"))
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command("java", append(JVM{}.flags(), "-Dzookeeper.jmx.log4j.disable=true", "-cp", filepath.Join(jars, "*"),
		"org.apache.zookeeper.server.ZooKeeperServerMain", filepath.Join(z.dir, "zoo.cfg"))...)
	cmd.Stdout, cmd.Stderr = output, output
	if z.process, err = child.Start(cmd); err != nil {
		return fmt.Errorf("starting ZooKeeper: %w", err)
	}
	for !z.serves() {
		select {
		case <-z.process.Done():
			log, _ := os.ReadFile(output.Name())
			return fmt.Errorf("ZooKeeper at %s ended while starting:\n%s", z.addr, child.Tail(log))
		case <-ctx.Done():
			z.Kill()
			return fmt.Errorf("waiting for ZooKeeper at %s: %w", z.addr, context.Cause(ctx))
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

func (z *ZooKeeper) serves() bool {
	conn, err := net.Dial("tcp", z.addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	// Any failure shows as a missing answer.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "srvr")
	answer, _ := io.ReadAll(conn)
	return bytes.Contains(answer, []byte("Mode: standalone"))
}

// Kill ends the server with SIGKILL.
func (z *ZooKeeper) Kill() {
	if z.process != nil {
		z.process.Kill()
	}
}

// Close kills the server and deletes its data.
func (z *ZooKeeper) Close() error {
	z.Kill()
	return os.RemoveAll(z.dir)
}
