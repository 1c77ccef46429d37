package server

import (
	"time"

	"github.com/ottla/ottla/broker/internal/acl"
)

// Client is the other end of a connection, as handlers see it. The connection's goroutine owns it.
type Client struct {
	// ID is the client id of the latest request.
	ID string
	// RequestSize is the size of that request in bytes.
	RequestSize int
	Host        string
	acl.Subject
	// Unrestricted says that ACLs do not apply, because it is a super user or a node.
	Unrestricted bool

	conn   *connection // It is nil for a request that came by Server.Ask.
	states []any
}

// Park must be called before a wait that should end if the client goes.
func (c *Client) Park() {
	if c.conn != nil {
		c.conn.watchForHangUp()
	}
}

// NextRequest returns a channel that receives, after Park, once the client has begun to send another request.
func (c *Client) NextRequest() <-chan struct{} {
	if c.conn == nil {
		return nil
	}
	return c.conn.nextRequest
}

// Mute keeps the connection's next request from being read for a time.
func (c *Client) Mute(duration time.Duration) {
	if c.conn != nil && duration > 0 {
		c.conn.mutedUntil = time.Now().Add(duration)
	}
}

// Login returns the connection's login.
func (c *Client) Login() *Login { return &c.conn.login }

// State returns the connection's value of type T, which starts as zero. It is how an API remembers something from
// one request to the next. If *T has the method Close(), that is called when the connection ends.
func State[T any](c *Client) *T {
	for _, state := range c.states {
		if found, ok := state.(*T); ok {
			return found
		}
	}
	made := new(T)
	c.states = append(c.states, made)
	return made
}

func (c *Client) closeStates() {
	for _, state := range c.states {
		if closer, ok := state.(interface{ Close() }); ok {
			closer.Close()
		}
	}
}
