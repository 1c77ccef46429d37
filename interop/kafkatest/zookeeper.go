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
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla/interop/child"
)

//go:embed zookeeper.pom.xml
var zooKeeperPOM []byte

// A short tick lets sessions be short, and expires them on time.
const zooKeeperSettings = `tickTime=100
initLimit=300
syncLimit=100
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

// StartZooKeeper returns once a lone server serves. The context bounds only the start.
func StartZooKeeper(ctx context.Context) (*ZooKeeper, error) {
	servers, err := StartEnsemble(ctx, 1)
	if err != nil {
		return nil, err
	}
	return servers[0], nil
}

// StartEnsemble is StartZooKeeper for servers that replicate. Close each of them.
func StartEnsemble(ctx context.Context, size int) ([]*ZooKeeper, error) {
	if _, err := ZooKeeperJars(ctx); err != nil { // once, rather than by every server at once
		return nil, err
	}
	addrs, err := FreeAddrs(3 * size) // for clients, for followers and for elections
	if err != nil {
		return nil, err
	}
	settings := zooKeeperSettings
	for i := 0; i < size && size > 1; i++ {
		settings += fmt.Sprintf("server.%d=%s:%s\n", i, addrs[size+i], portOf(addrs[2*size+i]))
	}
	servers, errs := make([]*ZooKeeper, size), make([]error, size)
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var starting sync.WaitGroup
	for i := range servers {
		servers[i] = &ZooKeeper{addr: addrs[i]}
		starting.Go(func() {
			errs[i] = servers[i].install(i, settings)
			if errs[i] == nil {
				errs[i] = servers[i].Start(ctx)
			}
			if errs[i] != nil {
				giveUp()
			}
		})
	}
	starting.Wait()
	if err := errors.Join(errs...); err != nil {
		for _, z := range servers {
			z.Close()
		}
		return nil, err
	}
	return servers, nil
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

func (z *ZooKeeper) install(id int, settings string) (err error) {
	z.dir, err = os.MkdirTemp("", "ottla-zookeeper-")
	if err != nil {
		return err
	}
	settings += fmt.Sprintf("clientPort=%s\ndataDir=%s\n", portOf(z.addr), filepath.ToSlash(z.dir))
	return errors.Join(
		os.WriteFile(filepath.Join(z.dir, "zoo.cfg"), []byte(settings), 0o644),
		os.WriteFile(filepath.Join(z.dir, "myid"), fmt.Append(nil, id), 0o644),
	)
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
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", filepath.Join(z.dir, "zoo.cfg"))...)
	cmd.Stdout, cmd.Stderr = output, output
	z.process, err = child.Start(cmd)
	if err != nil {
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
	return bytes.Contains(answer, []byte("Mode: "))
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
