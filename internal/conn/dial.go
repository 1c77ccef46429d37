package conn

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

const (
	// Version 4 only adds a detail of supported features, which the client does not
	// read, and Azure Event Hubs has reset connections that asked for it.
	newestAPIVersions     = 3
	defaultConnectTimeout = 10 * time.Second
)

// DialFunc opens a connection, like net.Dialer's DialContext.
type DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// Config is what a connection needs to know.
type Config struct {
	Dial     DialFunc
	ClientID string
	// TLS, unless nil, secures the connection. An empty ServerName stands for the host that is dialled.
	TLS *tls.Config
	// UpdateTLS, unless nil, may change the connection's copy of TLS.
	UpdateTLS func(*tls.Config)
	// SASL, unless nil, authenticates the connection, and again before each login expires.
	SASL sasl.Mechanism
	// AllowSASLPlaintext permits SASL without TLS to an address beyond loopback.
	AllowSASLPlaintext bool
	// LoggedIn, unless nil, is set by the first login of any connection that shares
	// it. From then on a refused login is not fatal.
	LoggedIn *atomic.Bool
	// Timeout is how long a request may go without progress.
	Timeout time.Duration
	// ConnectTimeout bounds Dial. Zero means ten seconds, or Timeout if that is less.
	ConnectTimeout time.Duration
	// OnLoss, if set, is called when the connection fails, but not when it is closed from this side.
	OnLoss func(error)
	// OnThrottle, if set, hears of each throttle that a broker reports. It must not block.
	OnThrottle func(time.Duration)
}

func (cfg Config) connectTimeout() time.Duration {
	return cmp.Or(cfg.ConnectTimeout, min(cfg.Timeout, defaultConnectTimeout))
}

// handshakeOptions lets one step of connecting or logging in take all the time that the whole may.
func (c *Conn) handshakeOptions() Options {
	return Options{Timeout: max(c.cfg.Timeout, c.cfg.ConnectTimeout)}
}

// Dial connects, agrees on versions and authenticates.
func Dial(ctx context.Context, addr string, cfg Config) (*Conn, error) {
	limit := cfg.connectTimeout()
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	c, err := dial(limited, addr, cfg)
	if err != nil && ctx.Err() == nil && limited.Err() != nil && !isHangUp(err) { // After a hang-up, only a probe has timed out.
		// The caller must not take this for the end of its own context.
		if slow, ok := errors.AsType[startError](err); ok {
			return nil, fmt.Errorf("%s: gave up after %v; if that is too short, raise ConnectTimeout", slow.Error(), limit)
		}
		if _, ok := errors.AsType[loginError](err); ok {
			return nil, fmt.Errorf("log in to %s: no answer within %v; if that is too short, raise ConnectTimeout", addr, limit)
		}
		return nil, fmt.Errorf("connect to %s: no answer within %v", addr, limit)
	}
	return c, err
}

func dial(ctx context.Context, addr string, cfg Config) (*Conn, error) {
	if cfg.TLS != nil && cfg.UpdateTLS != nil {
		cfg.TLS = cfg.TLS.Clone()
		cfg.UpdateTLS(cfg.TLS)
	}
	c, err := open(ctx, addr, cfg)
	if err != nil {
		return nil, err
	}
	if err := c.handshake(ctx); err != nil {
		return nil, endpoint{addr, cfg}.explainHandshake(ctx, c.tls, err)
	}
	if cfg.SASL != nil {
		if err := c.logIn(ctx); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func open(ctx context.Context, addr string, cfg Config) (*Conn, error) {
	socket, err := cfg.Dial(ctx, "tcp", addr)
	if err != nil {
		if op := (*net.OpError)(nil); errors.As(err, &op) && op.Error() == err.Error() {
			err = withoutAddress{op}
		}
		return nil, fmt.Errorf("connect to %s: %w", addr, err)
	}
	return &Conn{
		addr: addr, cfg: cfg, socket: socket,
		slots: make(chan struct{}, maxPending), turn: make(chan struct{}, 1), replied: make(chan struct{}, 1),
		ended: make(chan struct{}), drained: make(chan struct{}),
	}, nil
}

// handshake does the TLS handshake, if any, and agrees on versions. If it fails, c is closed.
func (c *Conn) handshake(ctx context.Context) error {
	var in io.Reader = c.socket
	if c.cfg.TLS != nil {
		if err := c.secure(ctx); err != nil {
			_ = c.socket.Close() // The connection has already failed.
			return err
		}
		in = c.tls
	}
	go c.readLoop(in)
	if err := c.agreeVersions(ctx); err != nil {
		c.Close()
		return err
	}
	c.handshakeReplies = c.replies.Load()
	return nil
}

// withoutAddress keeps a dial error from naming the address a second time.
type withoutAddress struct{ op *net.OpError }

func (w withoutAddress) Error() string { return w.op.Err.Error() }
func (w withoutAddress) Unwrap() error { return w.op }

func (c *Conn) agreeVersions(ctx context.Context) error {
	req := kmsg.NewPtrApiVersionsRequest()
	req.Version = newestAPIVersions
	NameSoftware(req)
	for {
		reply, err := c.roundTrip(ctx, req, c.handshakeOptions(), c.send)
		if err != nil {
			return err
		}
		resp := reply.(*kmsg.ApiVersionsResponse)
		c.versions, c.features = wire.NewVersions(resp.ApiKeys), resp.FinalizedFeatures
		switch code := protocol.Error(resp.ErrorCode); {
		case code == 0:
			return nil
		case code != protocol.ErrUnsupportedVersion || req.Version == 0:
			return fmt.Errorf("ApiVersions to %s: %w", c.addr, code)
		}
		// The refusal names the versions that would do. One that names none gets v0.
		req.Version, _ = c.versions.Choose(kmsg.ApiVersions, req.Version-1)
	}
}

// secure does the TLS handshake on c.socket.
func (c *Conn) secure(ctx context.Context) error {
	cfg := c.cfg.TLS.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(c.addr) // The address has been dialled, so it is well formed.
	}
	cfg.DynamicRecordSizingDisabled = true // A broker can do nothing with part of a request.
	c.tls = tls.Client(c.socket, cfg)
	if err := c.tls.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("TLS handshake with %s: %w", c.addr, err)
	}
	return nil
}
