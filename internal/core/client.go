// Package core is the machinery behind ottla.Client: connections, routing, and
// the loop that keeps metadata fresh. The SDK's packages reach it by
// converting: (*core.Client)(client).
package core

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/telemetry"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/sasl"
)

const defaultClientID = "ottla"

var errClientClosed = fmt.Errorf("client: %w", conn.ErrClosed)

// Config is ottla.Config once it has been checked and its defaults filled in.
type Config struct {
	Seeds              []string
	ClientID           string
	Dial               conn.DialFunc
	TLS                *tls.Config
	UpdateTLS          func(*tls.Config)
	SASL               sasl.Mechanism
	RequestTimeout     time.Duration
	ConnectTimeout     time.Duration // It is zero unless the user has set it.
	AllowSASLPlaintext bool
	Logger             *slog.Logger
	Metadata           metadata.Config
	Telemetry          telemetry.Config
}

// Renewer is a SASL mechanism whose credentials must be renewed even while no login is due.
type Renewer interface {
	// KeepRenewed returns when ctx ends, or at once if there is nothing to do.
	KeepRenewed(ctx context.Context)
}

// Client holds what producers and consumers share.
type Client struct {
	cfg     Config
	meta    *metadata.Metadata
	any     *anyNode
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	report  *telemetry.Reporter
	faults  *telemetry.Faults
	unwatch func()

	// source is the address that gave the current list of nodes.
	source atomic.Pointer[string]
	// lostConn is set for good once a connection has failed. From then on, an
	// address may have another cluster behind it.
	lostConn   atomic.Bool
	loggedIn   atomic.Bool
	silence    silence
	advertised *advertised
	// unchanged counts the refreshes since the last with news. It belongs to whoever runs them.
	unchanged int

	mu       sync.Mutex // It guards the fields below.
	attached map[*func()]struct{}
	closed   bool
}

// New returns a client that has done no I/O.
func New(cfg Config) (*Client, error) {
	c, err := newClient(cfg)
	if err == nil {
		c.running.Go(c.refreshLoop)
	}
	return c, err
}

// Connect returns a client that has metadata.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	c, err := newClient(cfg)
	if err != nil {
		return nil, err
	}
	if err := c.bootstrap(ctx); err != nil {
		c.Close()
		return nil, err
	}
	c.running.Go(c.refreshLoop)
	return c, nil
}

func newClient(cfg Config) (*Client, error) {
	meta, err := metadata.New(cfg.Metadata)
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: cfg, meta: meta, attached: map[*func()]struct{}{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.report, c.faults = telemetry.New(cfg.Telemetry), telemetry.NewFaults(cfg.Logger)
	c.unwatch = sync.OnceFunc(c.report.WatchMetadata(func() time.Time { return meta.Status().LastSuccess }))
	c.any = newAnyNode(c)
	c.advertised = &advertised{client: c}
	if renewer, ok := cfg.SASL.(Renewer); ok {
		c.running.Go(func() { renewer.KeepRenewed(c.ctx) })
	}
	return c, nil
}

// Close stops what is attached, closes the connections and waits for the goroutines.
func (c *Client) Close() {
	c.mu.Lock()
	attached := c.attached
	c.attached, c.closed = nil, true
	c.mu.Unlock()
	c.cancel()
	for stop := range attached {
		(*stop)()
	}
	c.any.close()
	c.running.Wait()
	c.unwatch()
}

// Attach has Close call stop, which must end the caller's goroutines and return.
func (c *Client) Attach(stop func()) (detach func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClientClosed
	}
	c.attached[&stop] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.attached, &stop)
	}, nil
}

// Context ends when Close begins.
func (c *Client) Context() context.Context { return c.ctx }

// Logger returns the user's logger.
func (c *Client) Logger() *slog.Logger { return c.cfg.Logger }

// Faults returns the logger for trouble that repeats.
func (c *Client) Faults() *telemetry.Faults { return c.faults }

// Reporter returns the maker of spans and measurements.
func (c *Client) Reporter() *telemetry.Reporter { return c.report }

// ClientID returns the id that the user set, or "".
func (c *Client) ClientID() string { return c.cfg.ClientID }

// RequestTimeout returns how long a broker may take over a request.
func (c *Client) RequestTimeout() time.Duration { return c.cfg.RequestTimeout }

// ConnectTimeout returns the time that the user has allowed for connecting, or 0 if the default holds.
func (c *Client) ConnectTimeout() time.Duration { return c.cfg.ConnectTimeout }

// Metadata returns the state machine, for what the shorthands below leave out.
func (c *Client) Metadata() *metadata.Metadata { return c.meta }

// Cluster returns the current snapshot.
func (c *Client) Cluster() *metadata.Cluster { return c.meta.Cluster() }

// Changed is closed when the next refresh ends, well or badly. It is not closed by Close: see Context.
func (c *Client) Changed() <-chan struct{} { return c.meta.Changed() }

// RequestRefresh asks for a refresh. Requests are merged, and back off.
func (c *Client) RequestRefresh() { c.meta.RequestUpdate() }

// Err returns the error that callers must not wait out, if there is one.
func (c *Client) Err() error {
	if c.ctx.Err() != nil {
		return errClientClosed
	}
	if status := c.meta.Status(); status.Fatal {
		return status.LastErr
	}
	return nil
}

// LastRefreshErr returns why the last refresh failed, or nil if it did not.
func (c *Client) LastRefreshErr() error { return c.meta.Status().LastErr }

// DoAny sends one request that any broker can answer. It never sends it twice.
func (c *Client) DoAny(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	resp, err := c.any.do(ctx, req)
	if errors.Is(err, conn.ErrNotSent) && ctx.Err() == nil { // The connection ended just as it was handed over.
		return c.any.do(ctx, req)
	}
	return resp, err
}
