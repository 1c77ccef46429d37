// Package doctor takes the steps of connecting to a cluster one at a time, to
// say which fails and how to mend it.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

const checksAtOnce = 16

// Status is how a step went.
type Status string

// The outcomes of a step.
const (
	OK      Status = "ok"
	Off     Status = "off"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Step is one stage of connecting.
type Step struct {
	Name   string `json:"step"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// A Check has the steps to one address, up to the first that failed.
type Check struct {
	Address string `json:"address"`
	// Node is nil for a seed.
	Node  *int32 `json:"node,omitempty"`
	Steps []Step `json:"steps"`

	clusterID string
	nodes     []metadata.Node
}

// Failure returns the step that failed, or nil.
func (v *Check) Failure() *Step {
	if last := &v.Steps[len(v.Steps)-1]; last.Status == Failed {
		return last
	}
	return nil
}

// Config says what to examine.
type Config struct {
	Client ottla.Config
	// LookupHost resolves names, like net.Resolver's.
	LookupHost func(ctx context.Context, host string) ([]string, error)
	// Timeout bounds each step.
	Timeout time.Duration
}

type doctor struct {
	Config
	conn conn.Config
}

// Run checks each seed, and then each node that the first good seed advertises.
func Run(ctx context.Context, cfg Config) ([]*Check, error) {
	client, err := ottla.New(cfg.Client)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	addrs, connConfig := (*core.Client)(client).Route()
	connConfig.Timeout, connConfig.ConnectTimeout = cfg.Timeout, cfg.Timeout
	d := doctor{cfg, connConfig}

	var seeds, nodes []*Check
	for _, addr := range addrs {
		seeds = append(seeds, &Check{Address: addr})
	}
	d.checkAll(ctx, seeds)
	first := slices.IndexFunc(seeds, func(v *Check) bool { return v.Failure() == nil })
	if first < 0 {
		return seeds, ctx.Err()
	}
	source := seeds[first]
	for _, node := range source.nodes {
		nodes = append(nodes, &Check{Address: node.Addr(), Node: &node.ID})
	}
	slices.SortFunc(nodes, func(a, b *Check) int { return cmp.Compare(*a.Node, *b.Node) })
	d.checkAll(ctx, nodes)
	all := append(seeds, nodes...)
	for _, v := range all {
		v.compareWith(source)
	}
	return all, ctx.Err()
}

func (d doctor) checkAll(ctx context.Context, checks []*Check) {
	var running errgroup.Group
	running.SetLimit(checksAtOnce)
	for _, v := range checks {
		running.Go(func() error { d.check(ctx, v); return nil })
	}
	_ = running.Wait() // Each check keeps its own failure.
}

// compareWith judges an address by what the seed that listed the nodes has said.
func (v *Check) compareWith(source *Check) {
	sharesAddress := func(n metadata.Node) bool { return v.Node != nil && n.ID != *v.Node && n.Addr() == v.Address }
	switch failure, duplicate := v.Failure(), slices.IndexFunc(source.nodes, sharesAddress); {
	case failure != nil && v.Node != nil && (failure.Name == "DNS" || failure.Name == "TCP"):
		failure.Fix = fmt.Sprintf("%s advertises this address for node %d. If the node is running, set its advertised.listeners to an address that works from here.", source.Address, *v.Node)
		if host, _, _ := net.SplitHostPort(v.Address); host == "localhost" || net.ParseIP(host).IsLoopback() {
			failure.Fix += " This one is loopback, which reaches the node only from its own machine or container."
		}
	case failure != nil:
	case v.clusterID != source.clusterID:
		v.add("Cluster", Failed, fmt.Sprintf("this is cluster %q, and %s is in cluster %q", v.clusterID, source.Address, source.clusterID),
			"Keep the brokers of one cluster in --brokers, and check each node's advertised.listeners.")
	case duplicate >= 0:
		v.add("Cluster", Failed, fmt.Sprintf("node %d advertises the same address", source.nodes[duplicate].ID),
			"Give each node an address of its own in advertised.listeners.")
	}
}

func (v *Check) add(name string, status Status, detail, fix string) {
	v.Steps = append(v.Steps, Step{name, status, detail, fix})
}
