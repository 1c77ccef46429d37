package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/internal/keystore"
)

// Accounts is what the cluster knows of those who may connect. It changes while the listeners are open.
type Accounts interface {
	// Credential returns a SCRAM user's for a mechanism.
	Credential(user, mechanism string) (auth.Credential, bool)
	// IsNodeCertificate reports whether a live node has registered a certificate.
	IsNodeCertificate(*x509.Certificate) bool
}

// Listener is one of a node's open ports.
type Listener struct {
	*config.Listener
	socket     net.Listener
	accounts   Accounts
	mechanisms map[string]mechanism // It is empty without SASL.

	// Both are nil without TLS. firstTLS has the certificate that the node started with, by which the others know it.
	currentTLS atomic.Pointer[keystore.Watched[*tls.Config]]
	firstTLS   *tls.Config
}

// mechanism is a SASL mechanism as one listener offers it.
type mechanism struct {
	begin       func() auth.Conversation
	maxLifetime time.Duration
}

// Listen reads a listener's stores and keys, and then opens its port with bind. ctx lasts as long as the listener.
func Listen(ctx context.Context, settings *config.Listener, accounts Accounts, bind func() (net.Listener, error), logger *slog.Logger) (*Listener, error) {
	watched, err := watchTLS(settings, accounts, logger)
	if err != nil {
		return nil, fmt.Errorf("the listener %s: %w", settings.Name, err)
	}
	mechanisms, err := newMechanisms(ctx, &settings.SASL, accounts, logger)
	if err != nil {
		return nil, fmt.Errorf("the listener %s: %w", settings.Name, err)
	}
	socket, err := bind()
	if err != nil {
		return nil, err
	}
	l := &Listener{Listener: settings, socket: socket, accounts: accounts, mechanisms: mechanisms}
	l.currentTLS.Store(watched)
	l.firstTLS = l.TLSConfig()
	return l, nil
}

func newMechanisms(ctx context.Context, sasl *config.SASL, accounts Accounts, logger *slog.Logger) (map[string]mechanism, error) {
	offered := map[string]mechanism{}
	for name, settings := range sasl.Mechanisms {
		m := mechanism{maxLifetime: settings.MaxLifetime}
		switch name {
		case auth.Plain:
			m.begin = func() auth.Conversation { return settings.Passwords }
		case auth.OAuthBearer:
			tokens := settings.Tokens
			if settings.KeySource != nil {
				keys, err := auth.LoadKeySet(ctx, settings.KeySource, settings.KeyMaxAge, logger)
				if err != nil {
					return nil, err
				}
				tokens.Keys = keys
			}
			// The context is not the connection's, since a client that hangs up must not cancel the reading of keys that others need.
			m.begin = func() auth.Conversation { return tokens.Begin(ctx) }
		default:
			scram := auth.NewSCRAM(name, func(user string) (auth.Credential, bool) { return accounts.Credential(user, name) })
			m.begin = func() auth.Conversation { return scram.Begin() }
		}
		offered[name] = m
	}
	return offered, nil
}

// Close frees the port. It may be called again.
func (l *Listener) Close() { _ = l.socket.Close() }

// BoundAddress returns the address that the port was opened on.
func (l *Listener) BoundAddress() string { return l.socket.Addr().String() }

// AdvertisedEndpoint returns the address to give to clients, with a real port and a real host.
func (l *Listener) AdvertisedEndpoint() (config.Endpoint, error) {
	at := l.Advertised
	if at.Port == 0 {
		bound, err := config.ParseAddress(l.BoundAddress())
		if err != nil {
			return at, err
		}
		at.Port = bound.Port
	}
	var err error
	if at.Host == "" || net.ParseIP(at.Host).IsUnspecified() {
		at.Host, err = os.Hostname()
	}
	return at, err
}
