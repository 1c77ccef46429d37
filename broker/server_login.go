package broker

// A connection to a listener with SASL goes through ApiVersions, SaslHandshake
// and the mechanism's messages before anything else, in small frames and within
// loginTimeout. It may repeat the last two to renew its session (KIP-368).

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/internal/wire"
)

const (
	// loginTimeout is how long a new connection has for TLS and SASL together.
	loginTimeout = 30 * time.Second
	// maxGreetingBytes is for ApiVersions and SaslHandshake. It fits the longest client id.
	maxGreetingBytes = 64 << 10

	anonymous = "User:ANONYMOUS"
)

type conversation = auth.Conversation

// mechanism is a SASL mechanism as one listener offers it.
type mechanism struct {
	*mechanismSettings
	begin func(context.Context) conversation
}

// login is how far a connection has got with proving who it is. The connection's goroutine owns it.
type login struct {
	due     time.Time // when the first login must be over; zero once it is
	expires time.Time // zero for never

	mechanismName string
	maxLifetime   time.Duration
	conversation  conversation // under way
	bare          bool         // its messages come in frames of their own, after SaslHandshake v0
	failure       error        // has been answered, and now closes the connection
}

func (l *login) isPending() bool { return !l.due.IsZero() || l.conversation != nil }

func (n *node) serverSASL(l *listener) (map[string]mechanism, error) {
	offered := map[string]mechanism{}
	for name, settings := range l.sasl.mechanisms {
		m := mechanism{mechanismSettings: settings}
		switch name {
		case auth.Plain:
			m.begin = func(context.Context) conversation { return settings.passwords }
		case auth.OAuthBearer:
			tokens := settings.tokens
			if settings.validator != unsignedValidator {
				var err error
				tokens.Keys, err = auth.LoadKeySet(n.ctx, settings.keySource, settings.keyMaxAge, n.logger)
				if err != nil {
					return nil, err
				}
			}
			// Not the connection's context: a client that hangs up must not cancel the reading of keys that others need.
			m.begin = func(context.Context) conversation { return tokens.Begin(n.ctx) }
		default:
			scram := auth.NewSCRAM(name, func(user string) (auth.Credential, bool) {
				credential, ok := n.view.Access().User(user).Credentials[name]
				return credential, ok
			})
			m.begin = func(context.Context) conversation { return scram.Begin() }
		}
		offered[name] = m
	}
	return offered, nil
}

// open does what comes before a connection's first request.
func (c *connection) open() error {
	c.node.identify(&c.from, anonymous, false)
	c.from.login.due = time.Now().Add(loginTimeout)
	if c.from.listener.hasTLS() {
		if err := c.startTLS(); err != nil {
			return err
		}
	}
	if !c.from.listener.hasSASL() {
		c.from.login.due = time.Time{}
	}
	c.reader = bufio.NewReaderSize(c.socket, readAhead)
	return nil
}

func (c *connection) frameLimit() int {
	if c.from.login.isPending() {
		return max(maxGreetingBytes, c.node.settings.access.maxTokenBytes)
	}
	return c.node.settings.maxRequestBytes
}

// checkSession refuses a request that the connection's login does not allow.
func (c *connection) checkSession(key kmsg.Key, size int) error {
	l := &c.from.login
	isLogin := key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
	switch {
	case !l.isPending():
		if !l.expires.IsZero() && !isLogin && time.Now().After(l.expires) {
			return fmt.Errorf("%w: the session of %.200q has expired, and the client did not authenticate again", errRefused, c.from.Principal)
		}
	case !isLogin && key != kmsg.ApiVersions:
		return fmt.Errorf("%w: a %s request came before authentication; the listener %s needs SASL", errRefused, key.Name(), c.from.listener.name)
	case key != kmsg.SASLAuthenticate && size > maxGreetingBytes:
		return fmt.Errorf("%w: before authentication, a %s request is at most %d bytes, not %d", errRefused, key.Name(), maxGreetingBytes, size)
	}
	if limit := c.node.settings.access.maxTokenBytes; isLogin && size > limit {
		return fmt.Errorf("%w: a SASL message of %d bytes is over sasl.server.max.receive.size (%d)", errRefused, size, limit)
	}
	return nil
}

// stepLogin answers one message of the conversation, or sets the login's failure.
func (n *node) stepLogin(ctx context.Context, from *caller, message []byte) []byte {
	l := &from.login
	reply, proved, err := l.conversation.Step(message)
	if proved != nil {
		principal := "User:" + proved.User
		if proved.Node {
			principal = "Node:" + proved.User
		} else if l.due.IsZero() && principal != from.Principal {
			err = errors.New("a session can be renewed only by the same user")
		}
		if err == nil {
			n.identify(from, principal, proved.Node)
			l.due = time.Time{}
			l.conversation = nil
			l.bare = false
			l.expires = proved.Expires
			if limit := time.Now().Add(l.maxLifetime); l.maxLifetime > 0 && (l.expires.IsZero() || limit.Before(l.expires)) {
				l.expires = limit
			}
		}
	}
	if err != nil {
		reply, l.failure = nil, fmt.Errorf("authentication with %s failed: %w", l.mechanismName, err)
		select { // slows the guessing of passwords
		case <-time.After(n.settings.access.failureDelay):
		case <-ctx.Done():
		}
	}
	return reply
}

// serveBareMessage is saslAuthenticate for the clients of Kafka 0.10, and those that copy them.
func (c *connection) serveBareMessage() error {
	_ = c.socket.SetDeadline(c.deadline())
	message, err := wire.ReadFrame(c.reader, nil, c.node.settings.access.maxTokenBytes)
	if err != nil {
		return err
	}
	reply := c.node.stepLogin(c.ctx, &c.from, message)
	if c.from.login.failure == nil {
		_, err = c.socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(reply))), reply...))
	}
	return err
}

// serveNext serves what the connection's login has it expect.
func (c *connection) serveNext() error {
	switch l := &c.from.login; {
	case l.failure != nil:
		return fmt.Errorf("%w: %w", errRefused, l.failure)
	case l.bare:
		return c.serveBareMessage()
	}
	return c.serveRequest()
}

// identify records whom a connection has proved itself to be.
func (n *node) identify(from *caller, principal string, isNode bool) {
	from.Principal = principal
	from.unrestricted = isNode || slices.Contains(n.settings.access.superPrincipals(), principal)
}
