package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/metadata"
)

// Pool is one connection to each node, dialled when needed. A broker answers a
// connection's requests in order, so users that must not wait for each other take a pool each.
type Pool struct {
	client *Client
	cfg    conn.Config
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex // It guards byNode.
	byNode map[int32]*redialer
}

// NewPool returns a pool whose requests carry clientID, or the default if that is "".
func (c *Client) NewPool(clientID string) *Pool {
	p := &Pool{client: c, cfg: c.connConfig(clientID), byNode: map[int32]*redialer{}}
	p.ctx, p.cancel = context.WithCancel(c.ctx)
	return p
}

func (c *Client) connConfig(clientID string) conn.Config {
	return conn.Config{
		Dial: c.cfg.Dial, TLS: c.cfg.TLS, UpdateTLS: c.cfg.UpdateTLS, SASL: c.cfg.SASL, AllowSASLPlaintext: c.cfg.AllowSASLPlaintext, LoggedIn: &c.loggedIn,
		ClientID: cmp.Or(clientID, defaultClientID), Timeout: c.cfg.RequestTimeout, ConnectTimeout: c.cfg.ConnectTimeout,
		OnLoss: c.connLost, OnThrottle: c.report.Throttled,
	}
}

// Route returns what it takes to reach the cluster without the client.
func (c *Client) Route() (seeds []string, cfg conn.Config) {
	return c.cfg.Seeds, c.connConfig(c.cfg.ClientID)
}

// Conn returns a working connection to node.
func (p *Pool) Conn(ctx context.Context, node metadata.Node) (*conn.Conn, error) {
	p.mu.Lock()
	r := p.byNode[node.ID]
	if r == nil {
		r = newRedialer(p.ctx, &p.client.silence)
		p.byNode[node.ID] = r
	}
	p.mu.Unlock()
	addr := node.Addr()
	usable := func(c *conn.Conn) bool { return c.Addr() == addr }
	return r.get(ctx, usable, func(ctx context.Context) (*conn.Conn, error) { return p.dial(ctx, node) })
}

func (p *Pool) dial(ctx context.Context, node metadata.Node) (*conn.Conn, error) {
	c, err := p.client.advertised.dialNode(ctx, node, p.cfg)
	if err != nil {
		return nil, err
	}
	if err := p.client.checkCluster(ctx, c); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// checkCluster keeps a connection from writing to another cluster: one that has taken over the
// address before a refresh has noticed, or one that was there all along. Brokers before 2.8 cannot be asked.
func (c *Client) checkCluster(ctx context.Context, to *conn.Conn) error {
	known := c.Cluster().ID()
	seed := c.advertised.unconfirmedSeed(to.Addr())
	reconnecting := c.lostConn.Load()
	if _, err := to.Version(kmsg.DescribeCluster); err != nil || seed == "" && (known == "" || !reconnecting) {
		return nil
	}
	if known == "" {
		var err error
		known, err = c.any.askClusterID(ctx)
		if err != nil || known == "" {
			return err
		}
	}
	resp, err := c.Do(ctx, to, kmsg.NewPtrDescribeClusterRequest(), conn.Options{})
	if err != nil {
		return err
	}
	id := resp.(*kmsg.DescribeClusterResponse).ClusterID
	if id == "" || id == known {
		c.advertised.noteConfirmed()
		return nil
	}
	c.RequestRefresh()
	if reconnecting {
		return fmt.Errorf("%s: cluster id was %q and is now %q: %w", to.Addr(), known, id, metadata.ErrClusterChanged)
	}
	return &conn.Mistake{Kind: conn.BadAdvertisement, Cause: metadata.ErrClusterChanged, Text: fmt.Sprintf(
		"%s, of the cluster %q, advertises %s, which from here leads to the cluster %q: set advertised.listeners to addresses that work from here",
		seed, known, to.Addr(), id)}
}

// Do sends one request to node. It never sends it twice.
func (p *Pool) Do(ctx context.Context, node metadata.Node, req kmsg.Request, opts conn.Options) (kmsg.Response, error) {
	resp, err := p.do(ctx, node, req, opts)
	if errors.Is(err, conn.ErrNotSent) && ctx.Err() == nil { // This happens when the broker will not renew the login.
		return p.do(ctx, node, req, opts)
	}
	return resp, err
}

func (p *Pool) do(ctx context.Context, node metadata.Node, req kmsg.Request, opts conn.Options) (kmsg.Response, error) {
	c, err := p.Conn(ctx, node)
	if err != nil {
		return nil, err
	}
	return p.client.Do(ctx, c, req, opts)
}

// Close fails the calls under way and closes every connection.
func (p *Pool) Close() {
	p.cancel()
	p.mu.Lock()
	redialers := slices.Collect(maps.Values(p.byNode))
	p.mu.Unlock()
	for _, r := range redialers {
		r.drop()
	}
}
