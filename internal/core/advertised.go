package core

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

// A node that cannot be reached may be restarting, or may advertise an address
// that is no use from here, as one in a container tends to. Only the second is
// worth failing calls for, and it is certain enough when all of this holds:
//
//   - the client has never reached any node at its advertised address;
//   - no broker answers there now;
//   - just before and just after that, the seed, which is one of those nodes
//     under another name, takes a new connection and lists the same addresses.

const (
	advertisedPatience = 2 * time.Second // The addresses are not doubted until a dial has had this long.
	advertisedDialTime = 2 * time.Second
)

// advertised is what a client knows of the nodes' advertised addresses.
type advertised struct {
	client    *Client
	state     atomic.Int32
	firstDial atomic.Pointer[time.Time]
}

// The states of advertised only move forwards.
const (
	neverReached = iota
	// reached means that a broker has answered at one of the addresses.
	reached
	// confirmed means that one of them has led to the seed's own cluster.
	confirmed
)

func (a *advertised) noteReached()      { a.state.CompareAndSwap(neverReached, reached) }
func (a *advertised) noteConfirmed()    { a.state.Store(confirmed) }
func (a *advertised) isReached() bool   { return a.state.Load() >= reached }
func (a *advertised) isConfirmed() bool { return a.state.Load() == confirmed }

// dialNode is conn.Dial with an error that says where the address came from.
func (a *advertised) dialNode(ctx context.Context, node metadata.Node, cfg conn.Config) (*conn.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	seedIfWrong := func() string { return "" }
	if !a.isReached() {
		seedIfWrong = a.doubt(ctx, cancel)
	}
	to, err := conn.Dial(ctx, node.Addr(), cfg)
	if err == nil {
		a.noteReached()
		cancel()
	}
	seed := seedIfWrong()
	switch source := a.client.source.Load(); {
	case err == nil:
		return to, nil
	case seed != "":
		return nil, wrongAdvertisement(node, seed, err)
	case source != nil && *source != node.Addr() && !conn.IsFatal(err):
		return nil, fmt.Errorf("node %d: %w (%s advertises that address; if the node is up, check its advertised.listeners)", node.ID, err, *source)
	}
	return nil, fmt.Errorf("node %d: %w", node.ID, err)
}

func wrongAdvertisement(node metadata.Node, seed string, cause error) error {
	if errors.Is(cause, context.Canceled) {
		cause = fmt.Errorf("connect to %s: no answer", node.Addr())
	}
	return &conn.Mistake{Kind: conn.BadAdvertisement, Cause: cause, Text: fmt.Sprintf(
		"node %d: %v (%s answers and advertises that address, but no node can be reached where it advertises: set advertised.listeners to addresses that work from here)",
		node.ID, cause, seed)}
}

// doubt runs beside a dial, which may hang, and calls giveUp if the
// addresses prove wrong. Call the result once, after the dial, for that of seedOfWrongAddresses.
func (a *advertised) doubt(ctx context.Context, giveUp func()) func() string {
	a.firstDial.CompareAndSwap(nil, new(time.Now()))
	due := a.firstDial.Load().Add(advertisedPatience)
	verdict := make(chan string, 1)
	timer := time.AfterFunc(time.Until(due), func() {
		seed := a.seedOfWrongAddresses(ctx)
		if seed != "" {
			giveUp()
		}
		verdict <- seed
	})
	return func() string {
		switch {
		case !timer.Stop():
			return <-verdict
		case time.Now().Before(due):
			return ""
		}
		return a.seedOfWrongAddresses(ctx)
	}
}

// seedOfWrongAddresses returns the seed if the addresses that it advertises are wrong, and otherwise "".
func (a *advertised) seedOfWrongAddresses(ctx context.Context) string {
	source := a.client.source.Load()
	if source == nil || a.isReached() || ctx.Err() != nil {
		return ""
	}
	if a.includes(*source) {
		a.noteReached()
		return ""
	}
	addrs := a.addrsListedBy(ctx, *source)
	if len(addrs) == 0 || a.reachesAny(ctx, addrs) || !slices.Equal(addrs, a.addrsListedBy(ctx, *source)) {
		return ""
	}
	return *source
}

func (a *advertised) includes(addr string) bool {
	return slices.ContainsFunc(a.client.Cluster().Nodes(), func(node metadata.Node) bool { return node.Addr() == addr })
}

// unconfirmedSeed returns the seed while nothing shows that its advertised addresses lead to
// its own cluster, and otherwise "". A container's localhost:9092 may be another broker's here.
func (a *advertised) unconfirmedSeed(dialled string) string {
	source := a.client.source.Load()
	if source == nil || a.isConfirmed() || a.includes(*source) || slices.Contains(a.client.cfg.Seeds, dialled) {
		return ""
	}
	return *source
}

// addrsListedBy asks on a new connection, since a broker that is stopping still answers on its old ones.
func (a *advertised) addrsListedBy(ctx context.Context, seed string) (addrs []string) {
	ctx, cancel := context.WithTimeout(ctx, firstTimeout)
	defer cancel()
	to, err := conn.Dial(ctx, seed, a.client.connConfig(a.client.cfg.ClientID))
	if err != nil {
		return nil
	}
	defer to.Close()
	_, nodes, _ := ListNodes(ctx, to) // After an error the list is empty, which proves nothing.
	for _, node := range nodes {
		addrs = append(addrs, node.Addr())
	}
	slices.Sort(addrs)
	return addrs
}

// ListNodes asks one broker for the cluster's id and nodes.
func ListNodes(ctx context.Context, to *conn.Conn) (clusterID string, nodes []metadata.Node, err error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{} // A nil list would mean all topics.
	reply, err := to.Do(ctx, req, conn.Options{})
	if err != nil {
		return "", nil, err
	}
	resp := reply.(*kmsg.MetadataResponse)
	for _, broker := range resp.Brokers {
		nodes = append(nodes, metadata.Node{ID: broker.NodeID, Host: broker.Host, Port: broker.Port})
	}
	return wire.Text(resp.ClusterID), nodes, nil
}

func (a *advertised) reachesAny(ctx context.Context, addrs []string) bool {
	ctx, cancel := context.WithTimeout(ctx, advertisedDialTime)
	defer cancel()
	var dials sync.WaitGroup
	for _, addr := range addrs {
		dials.Go(func() {
			if a.mayBeBroker(ctx, addr) {
				a.noteReached()
				cancel()
			}
		})
	}
	dials.Wait()
	return a.isReached()
}

// mayBeBroker is not content with a connection, which a port forwarder with nothing
// behind it takes too. What takes one and then is silent may be a busy broker.
func (a *advertised) mayBeBroker(ctx context.Context, addr string) bool {
	var accepted bool
	to, err := conn.Dial(ctx, addr, conn.Config{
		TLS: a.client.cfg.TLS, UpdateTLS: a.client.cfg.UpdateTLS, ClientID: defaultClientID, Timeout: 2 * advertisedDialTime,
		Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			socket, err := a.client.cfg.Dial(ctx, network, addr)
			accepted = accepted || err == nil
			return socket, err
		},
	})
	if err == nil {
		to.Close()
	}
	return err == nil || conn.IsFatal(err) || accepted && ctx.Err() != nil
}
