// Package sasl has the ways in which a client proves who it is to a broker:
// PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER. Put one in
// ottla.Config.SASL, or implement [Mechanism] for another.
//
// The mechanisms of this package print, log and marshal as their name alone.
package sasl

import (
	"context"
	"fmt"

	"github.com/ottla/ottla/protocol"
)

// Mechanism is one way to authenticate. Many connections use it at once.
type Mechanism interface {
	// Name is what the broker calls it, such as "SCRAM-SHA-512".
	Name() string
	// Start begins an exchange with the broker at addr, a host:port. It is called
	// for each new connection, and again whenever a login must be renewed.
	//
	// After an error the client tries again on a new connection, unless it has never
	// logged in and the error matches [protocol.ErrSASLAuthenticationFailed], which
	// fails the waiting calls.
	Start(ctx context.Context, addr string) (Exchange, error)
}

// Exchange is the client's side of one authentication. It is called first with
// nil, and then with the broker's answer to each message that it returns, until
// it returns an error or done. A message that comes with done is not sent.
type Exchange func(ctx context.Context, answer []byte) (message []byte, done bool, err error)

// Credentials gives the user name and password for one authentication, so that
// they can rotate. Its error is treated like that of [Mechanism.Start].
type Credentials func(ctx context.Context) (user, password string, err error)

func fixed(user, password string) Credentials {
	return func(context.Context) (string, string, error) { return user, password, nil }
}

func (c Credentials) get(ctx context.Context) (user, password string, err error) {
	if c == nil {
		return "", "", unusable("the function that gives the credentials is nil")
	}
	user, password, err = c(ctx)
	switch {
	case err != nil:
		return "", "", fmt.Errorf("get the credentials: %w", err)
	case user == "":
		return "", "", unusable("the user name is empty")
	case password == "":
		return "", "", unusable("the password is empty")
	}
	return user, password, nil
}

// unusable reports credentials that no broker would accept.
func unusable(why string) error {
	return fmt.Errorf("%w: %s", protocol.ErrSASLAuthenticationFailed, why)
}

// mechanism keeps its secrets inside a closure, where reflection cannot reach them.
type mechanism struct {
	name  string
	start func(ctx context.Context) (Exchange, error)
}

func (m *mechanism) Name() string                 { return m.name }
func (m *mechanism) String() string               { return m.name }
func (m *mechanism) MarshalText() ([]byte, error) { return []byte(m.name), nil }

func (m *mechanism) Start(ctx context.Context, _ string) (Exchange, error) { return m.start(ctx) }
