package ottlaproc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/ottla/ottla/interop/kafkatest"
)

// Cluster is several `ottla broker` processes that a ZooKeeper joins together.
// Its methods are not for concurrent use.
type Cluster struct {
	Members []*Member
	dir     string
}

// Member is one node of a Cluster. It keeps its address and data across restarts.
type Member struct {
	*Broker // the latest process
	Addr    string
	DataDir string

	binary  string
	args    []string
	earlier []byte // what its earlier processes logged
}

// StartCluster starts its nodes at the same time, each with these further
// arguments, and returns once all serve. The context bounds only the start.
func StartCluster(ctx context.Context, binary, zookeeper string, nodes int, args ...string) (*Cluster, error) {
	addrs, err := kafkatest.FreeAddrs(nodes)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "ottla-cluster-")
	if err != nil {
		return nil, err
	}
	c, errs := &Cluster{dir: dir}, make([]error, nodes)
	var starting sync.WaitGroup
	for i, addr := range addrs {
		m := &Member{Addr: addr, DataDir: filepath.Join(dir, fmt.Sprint("member-", i)), binary: binary}
		m.args = append([]string{"--zookeeper", zookeeper, "--listen", addr, "--data", m.DataDir}, args...)
		c.Members = append(c.Members, m)
		starting.Go(func() { errs[i] = m.Restart(ctx) })
	}
	starting.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Addrs returns the members' addresses.
func (c *Cluster) Addrs() (addrs []string) {
	for _, m := range c.Members {
		addrs = append(addrs, m.Addr)
	}
	return addrs
}

// At returns the member that serves on this port, or nil.
func (c *Cluster) At(port int32) *Member {
	for _, m := range c.Members {
		if m.Addr == fmt.Sprint("127.0.0.1:", port) {
			return m
		}
	}
	return nil
}

// Close kills every member and deletes the data.
func (c *Cluster) Close() error {
	for _, m := range c.Members {
		m.retire()
	}
	return os.RemoveAll(c.dir)
}

// Restart kills the member if it still runs, and returns once it serves again.
func (m *Member) Restart(ctx context.Context) (err error) {
	m.retire()
	m.Broker, err = Start(ctx, m.binary, m.args...)
	return err
}

// History returns what all of the member's processes have logged.
func (m *Member) History() []byte {
	if m.Broker == nil {
		return m.earlier
	}
	return append(m.earlier[:len(m.earlier):len(m.earlier)], m.Output()...)
}

func (m *Member) retire() {
	if m.Broker != nil {
		m.earlier = m.History()
		m.Close()
		m.Broker = nil
	}
}
