package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

const (
	softwareName    = "ottla"
	softwareVersion = "0.1"

	newestAPIVersions = 4
	maxDialTime       = 10 * time.Second
)

// DialFunc opens a connection, like net.Dialer's DialContext.
type DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// Config is what a connection needs to know.
type Config struct {
	Dial     DialFunc
	ClientID string
	// Timeout is how long the broker may take over one request.
	Timeout time.Duration
	// OnLoss, if set, is called when the connection fails, but not when it is closed from this side.
	OnLoss func()
}

// Dial connects and agrees on versions, within ten seconds or cfg.Timeout if that is less.
func Dial(ctx context.Context, addr string, cfg Config) (*Conn, error) {
	limit := min(cfg.Timeout, maxDialTime)
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	c, err := dial(limited, addr, cfg)
	if err != nil && ctx.Err() == nil && limited.Err() != nil {
		// The caller must not take this for the end of its own context.
		return nil, fmt.Errorf("connect to %s: no answer within %v", addr, limit)
	}
	return c, err
}

func dial(ctx context.Context, addr string, cfg Config) (*Conn, error) {
	socket, err := cfg.Dial(ctx, "tcp", addr)
	if err != nil {
		if op := (*net.OpError)(nil); errors.As(err, &op) && op.Error() == err.Error() {
			err = withoutAddress{op}
		}
		return nil, fmt.Errorf("connect to %s: %w", addr, err)
	}
	c := &Conn{
		addr: addr, cfg: cfg, socket: socket,
		slots: make(chan struct{}, maxPending), turn: make(chan struct{}, 1),
		ended: make(chan struct{}), drained: make(chan struct{}),
	}
	go c.readLoop()
	if err := c.agreeVersions(ctx); err != nil {
		c.Close()
		if errors.Is(err, errHungUp) {
			err = fmt.Errorf("%w before its first reply; it may be stopping, expect TLS, or not be a Kafka broker", err)
		}
		return nil, err
	}
	return c, nil
}

// withoutAddress keeps a dial error from naming the address a second time.
type withoutAddress struct{ op *net.OpError }

func (w withoutAddress) Error() string { return w.op.Err.Error() }
func (w withoutAddress) Unwrap() error { return w.op }

func (c *Conn) agreeVersions(ctx context.Context) error {
	req := kmsg.NewPtrApiVersionsRequest()
	req.Version, req.ClientSoftwareName, req.ClientSoftwareVersion = newestAPIVersions, softwareName, softwareVersion
	for {
		reply, err := c.roundTrip(ctx, req, 0)
		if err != nil {
			return err
		}
		resp := reply.(*kmsg.ApiVersionsResponse)
		c.versions = protocol.NewVersions(resp.ApiKeys)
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
