package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/protocol"
)

// A connection to a listener with SASL may ask for versions, and must then go through
// a handshake and the mechanism's tokens before anything else, in small frames and within
// loginTimeout. It may repeat the handshake and the tokens to renew its login (KIP-368).
//
//	awaitingHandshake -> exchangingTokens or exchangingBareTokens -> loggedIn -> exchangingTokens -> ...
//
// A connection without SASL goes straight to loggedIn. Any state can lead to loginFailed.

const (
	// loginTimeout is how long a new connection has for TLS and SASL together.
	loginTimeout = 30 * time.Second
	// maxGreetingBytes bounds what comes before the tokens. It fits the longest client id.
	maxGreetingBytes = 64 << 10

	anonymous = "User:ANONYMOUS"
)

type loginState int

const (
	awaitingHandshake loginState = iota
	exchangingTokens
	exchangingBareTokens // Each token comes in a frame of its own, with no request around it.
	loggedIn
	loginFailed // The client has been told why, and the connection closes next.
)

// Login is how far a connection has got with proving who it is. The connection's goroutine owns it.
type Login struct {
	client         *Client
	listener       *Listener
	access         *config.Access
	beginNodeLogin func() auth.Conversation

	state   loginState
	due     time.Time // The first login must be over by then. It is zero once that is so.
	expires time.Time // Zero means never.

	mechanism    string
	maxLifetime  time.Duration
	conversation auth.Conversation // It is set while tokens are exchanged.
	failure      error             // It is set in the state loginFailed.
}

func newLogin(client *Client, l *Listener, access *config.Access, beginNodeLogin func() auth.Conversation) Login {
	login := Login{client: client, listener: l, access: access, beginNodeLogin: beginNodeLogin, due: time.Now().Add(loginTimeout)}
	login.identify(anonymous, false)
	return login
}

// identify records whom the connection has proved itself to be.
func (l *Login) identify(principal string, isNode bool) {
	l.client.Principal = principal
	l.client.Unrestricted = isNode || l.access.IsSuperUser(principal)
}

func (l *Login) complete(expires time.Time) {
	l.state = loggedIn
	l.due = time.Time{}
	l.expires = expires
	l.conversation = nil
}

func (l *Login) fail(cause error) {
	l.state = loginFailed
	l.failure = cause
}

func (l *Login) frameLimit(onceLoggedIn int) int {
	if l.state == loggedIn {
		return onceLoggedIn
	}
	return max(maxGreetingBytes, l.access.MaxTokenBytes)
}

// allow refuses a request that may not come at this point.
func (l *Login) allow(api *API, size int) error {
	switch {
	case l.state == loggedIn:
		if !l.expires.IsZero() && !api.Login.isPartOfLogin() && time.Now().After(l.expires) {
			return fmt.Errorf("%w: the session of %.200q has expired, and the client did not authenticate again", ErrRefused, l.client.Principal)
		}
	case api.Login == AfterLogin:
		return fmt.Errorf("%w: a %s request came before authentication; the listener %s needs SASL", ErrRefused, api.Key.Name(), l.listener.Name)
	case api.Login != ContinuesLogin && size > maxGreetingBytes:
		return fmt.Errorf("%w: before authentication, a %s request is at most %d bytes, not %d", ErrRefused, api.Key.Name(), maxGreetingBytes, size)
	}
	if limit := l.access.MaxTokenBytes; api.Login.isPartOfLogin() && size > limit {
		return fmt.Errorf("%w: a SASL message of %d bytes is over sasl.server.max.receive.size (%d)", ErrRefused, size, limit)
	}
	return nil
}

// Mechanisms returns those that clients may ask for.
func (l *Login) Mechanisms() []string { return l.listener.SASL.Enabled }

// Handshake starts a login, or the renewal of one. It returns 0 or the code for the client.
func (l *Login) Handshake(name string, bareTokens bool) protocol.Error {
	m, offered := l.listener.mechanisms[name]
	if name == auth.NodeMechanism && l.listener.InterBroker {
		m, offered = mechanism{begin: l.beginNodeLogin}, true
	}
	switch renewal := l.mechanism != ""; {
	case !offered && !l.listener.HasSASL():
		return protocol.ErrIllegalSASLState
	case l.state == exchangingTokens || renewal && bareTokens:
		l.fail(errors.New("SaslHandshake came out of turn"))
		return protocol.ErrIllegalSASLState
	case !offered || renewal && name != l.mechanism:
		l.fail(fmt.Errorf("the client asks for the mechanism %.40q, which it cannot have", name))
		return protocol.ErrUnsupportedSASLMechanism
	}
	l.mechanism = name
	l.maxLifetime = m.maxLifetime
	l.conversation = m.begin()
	l.state = exchangingTokens
	if bareTokens {
		l.state = exchangingBareTokens
	}
	return 0
}

// ErrNoHandshake is the error of a token that follows no handshake.
var ErrNoHandshake = errors.New("SaslAuthenticate must follow SaslHandshake, on a listener with SASL")

// Authenticate answers one token. The time is when the login ends, if this token has completed one that does.
func (l *Login) Authenticate(ctx context.Context, token []byte) (answer []byte, expires time.Time, err error) {
	if l.state != exchangingTokens {
		if l.state != loggedIn {
			l.fail(ErrNoHandshake)
		}
		return nil, time.Time{}, ErrNoHandshake
	}
	answer = l.step(ctx, token)
	if l.state == loggedIn {
		expires = l.expires
	}
	return answer, expires, l.failure
}

// step answers one token, or makes the login fail.
func (l *Login) step(ctx context.Context, token []byte) []byte {
	answer, proved, err := l.conversation.Step(token)
	if proved != nil && err == nil {
		err = l.accept(proved)
	}
	if err == nil {
		return answer
	}
	l.fail(fmt.Errorf("authentication with %s failed: %w", l.mechanism, err))
	select {
	case <-time.After(l.access.FailureDelay): // This slows the guessing of passwords.
	case <-ctx.Done():
	}
	return nil
}

func (l *Login) accept(proved *auth.Identity) error {
	principal := "User:" + proved.User
	if proved.Node {
		principal = "Node:" + proved.User
	} else if l.due.IsZero() && principal != l.client.Principal {
		return errors.New("a session can be renewed only by the same user")
	}
	l.identify(principal, proved.Node)
	expires := proved.Expires
	if limit := time.Now().Add(l.maxLifetime); l.maxLifetime > 0 && (expires.IsZero() || limit.Before(expires)) {
		expires = limit
	}
	l.complete(expires)
	return nil
}
