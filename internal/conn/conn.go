// Package conn is one pipelined connection to a broker.
//
// Any goroutine may write a request; they take turns. A broker answers in
// order, so one goroutine reads and gives each reply to the oldest call. It
// reads while the connection is idle too, and so sees at once when the broker
// hangs up. The first error of any kind ends the connection and every call on it.
//
// A timeout measures a lack of progress and not the length of a request, so a
// slow link is never taken for a dead one. The rules are in progress.go.
package conn

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	maxResponseSize  = 256 << 20
	maxHandshakeSize = 64 << 10
	maxPending       = 128
	// A broker's throttle is obeyed up to this, which bounds the harm of a garbled one.
	maxThrottle = 5 * time.Minute
)

var (
	// ErrClosed reports the use of something after its Close.
	ErrClosed = errors.New("use after Close")
	// ErrNotSent marks a failure that came before any byte of the request was written.
	ErrNotSent = errors.New("request not sent")

	errHungUp    = errors.New("the broker closed the connection")
	errAbandoned = errors.New("the connection was given up")
)

// IsFatal reports whether trying again cannot mend err.
func IsFatal(err error) bool {
	return errors.Is(err, ErrClosed) || errors.Is(err, protocol.ErrUnsupportedVersion) || errors.Is(err, protocol.ErrInvalidRequest) ||
		isFirstRefusal(err) || errors.Is(err, ErrMisconfigured)
}

// Conn is a connection whose versions have been agreed.
type Conn struct {
	addr     string
	cfg      Config
	socket   net.Conn
	tls      *tls.Conn // It runs on top of socket, and is nil without TLS.
	versions wire.Versions
	features []kmsg.ApiVersionsResponseFinalizedFeature
	slots    chan struct{} // It holds a token for each pending call.
	turn     chan struct{} // It is held across a write, and is a channel so that a wait can be cancelled.
	ended    chan struct{} // It is closed at the first error.
	drained  chan struct{} // It is closed when the reader has answered every call.
	replied  chan struct{} // It is signalled after each reply.

	replies          atomic.Int64
	handshakeReplies int64 // So many of the replies went to agreeing on versions.

	// These belong to whoever has the turn.
	renewAt time.Time     // The login is renewed from then on, unless that is zero.
	gather  *bufio.Writer // It buffers the writes to tls.
	// piece is the part of a frame that is being written, in the memory of pieceParts.
	piece, pieceParts net.Buffers

	// firstUnanswered is the id after that of the last reply. It belongs to the reader.
	firstUnanswered int32

	mu             sync.Mutex // It guards the fields below.
	pending        []call
	nextID         int32
	throttledUntil time.Time
	progress       progress
	err            error
}

type call struct {
	id       int32
	wait     time.Duration // The broker may park the request for this long.
	timeout  time.Duration // The call fails if nothing moves for this long, on top of wait.
	onReply  func(size int, took time.Duration)
	resp     kmsg.Response
	done     func(error)
	slotless bool
	lend     func() *[]byte // Unless it is nil, it gives the memory for the reply.
}

// Options adjusts one request.
type Options struct {
	// MaxVersion, unless 0, caps the version.
	MaxVersion int16
	// KeepVersion sends the request at the version that is set in it, which the caller has from NewestOffered.
	KeepVersion bool
	// Wait is how long the broker may park the request, on top of the usual timeout.
	Wait time.Duration
	// Timeout, unless 0, replaces Config.Timeout.
	Timeout time.Duration
	// CloseOnCancel ends the connection if the context ends before the reply has
	// come, so that no request queues behind this one. Wait implies it.
	CloseOnCancel bool
	// OnReply, if set, is told the size of the reply, and the time from its first byte to its last. It must not block.
	OnReply func(size int, took time.Duration)
}

// Addr returns the address that was dialled.
func (c *Conn) Addr() string { return c.addr }

// Version returns the version at which Do sends an API.
func (c *Conn) Version(key kmsg.Key) (int16, error) { return c.choose(key, math.MaxInt16) }

// NewestOffered returns the newest version of an API, up to ceiling, that the broker offers, whether or not the SDK speaks it.
func (c *Conn) NewestOffered(key kmsg.Key, ceiling int16) (int16, error) {
	version, err := c.versions.NewestOffered(key, ceiling)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", c.addr, err)
	}
	return version, nil
}

// Feature returns the level at which the cluster had finalized a feature when the connection was made, or 0.
func (c *Conn) Feature(name string) int16 {
	for _, feature := range c.features {
		if feature.Name == name {
			return feature.MaxVersionLevel
		}
	}
	return 0
}

func (c *Conn) choose(key kmsg.Key, ceiling int16) (int16, error) {
	version, err := c.versions.Choose(key, ceiling)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", c.addr, err)
	}
	return version, nil
}

// Do sets the version of req, sends it and waits for the reply, whose []byte
// fields point into one buffer that is never reused. Topics go by id where req has
// every id and the broker takes them, and the reply has their names all the same.
func (c *Conn) Do(ctx context.Context, req kmsg.Request, opts Options) (kmsg.Response, error) {
	if !opts.KeepVersion {
		version, err := c.choose(kmsg.Key(req.Key()), min(cmp.Or(opts.MaxVersion, math.MaxInt16), wire.LastVersionFor(req)))
		if err != nil {
			return nil, err
		}
		req.SetVersion(version)
	}
	resp, err := c.roundTrip(ctx, req, opts, c.send)
	if err != nil {
		return nil, c.explainFirstRequest(ctx, err)
	}
	wire.CompleteTopics(req, resp)
	return resp, nil
}

func (c *Conn) roundTrip(ctx context.Context, req kmsg.Request, opts Options, send func(context.Context, net.Buffers, call) error) (kmsg.Response, error) {
	frame, err := wire.AppendRequest(make([]byte, 0, 256), req, 0, c.cfg.ClientID)
	if err != nil {
		return nil, err
	}
	resp, result := req.ResponseKind(), make(chan error, 1)
	err = send(ctx, net.Buffers{frame}, call{
		wait: opts.Wait, timeout: cmp.Or(opts.Timeout, c.cfg.Timeout), onReply: opts.OnReply,
		resp: resp, done: func(err error) { result <- err },
	})
	if err == nil {
		select {
		case err = <-result:
		case <-ctx.Done():
			if opts.Wait > 0 || opts.CloseOnCancel {
				c.abandon()
			}
			err = fmt.Errorf("%s: no answer: %w", c.addr, ctx.Err())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s to %w", kmsg.NameForKey(req.Key()), err)
	}
	return resp, nil
}

// AppendHeader begins a frame for Send, at the version set in req.
func (c *Conn) AppendHeader(dst []byte, req kmsg.Request) []byte {
	return wire.RequestHeader{Key: req.Key(), Version: req.GetVersion(), ClientID: c.cfg.ClientID}.AppendTo(dst, req.IsFlexible())
}

// Send writes a frame that the caller has encoded in parts, the first of which
// begins with AppendHeader. It is done with their bytes when it returns; ctx
// bounds only the write.
//
// If it returns an error, that matches ErrNotSent. Otherwise done is called once,
// with resp decoded or with an error, perhaps before Send returns, and must not
// block. With a nil resp no reply is expected, and done reports on the write.
func (c *Conn) Send(ctx context.Context, parts net.Buffers, resp kmsg.Response, done func(error)) error {
	return c.send(ctx, parts, call{timeout: c.cfg.Timeout, resp: resp, done: done})
}

// SendLending is Send for a caller that reuses memory. The reply is read over, and
// points into, what lend returns once it begins to arrive. That is the caller's again at done.
func (c *Conn) SendLending(ctx context.Context, parts net.Buffers, resp kmsg.Response, lend func() *[]byte, done func(error)) error {
	return c.send(ctx, parts, call{timeout: c.cfg.Timeout, resp: resp, done: done, lend: lend})
}

// end closes the socket, and returns the first cause that it was given.
func (c *Conn) end(cause error) error {
	c.mu.Lock()
	first := c.err == nil
	if first {
		c.err = fmt.Errorf("%s: %w", c.addr, cause)
		c.stopWatchdog()
	}
	err := c.err
	c.mu.Unlock()
	if first {
		if !errors.Is(cause, errAbandoned) && c.cfg.OnLoss != nil {
			c.cfg.OnLoss(err)
		}
		close(c.ended)
		_ = c.socket.Close() // The connection has already failed.
	}
	return err
}

// Done returns a channel that is closed when the connection ends.
func (c *Conn) Done() <-chan struct{} { return c.ended }

// Err returns why the connection ended, or nil while it works.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close ends the connection, and returns once every call has been answered.
func (c *Conn) Close() {
	c.abandon()
	<-c.drained
}

// CloseIfIdle ends the connection unless a call is under way, and reports whether it did.
func (c *Conn) CloseIfIdle() bool {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	default:
		return false
	}
	idle := c.isIdle()
	if idle {
		c.Close()
	}
	return idle
}

func (c *Conn) isIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.pending) == 0
}

func (c *Conn) abandon() { _ = c.end(errAbandoned) }

// TLS returns the outcome of the TLS handshake, or nil if there was none.
func (c *Conn) TLS() *tls.ConnectionState {
	if c.tls == nil {
		return nil
	}
	return new(c.tls.ConnectionState())
}
