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
	tlsConfig  atomic.Pointer[tls.Config] // It is nil without TLS.
	mechanisms map[string]mechanism       // It is empty without SASL.
}

// mechanism is a SASL mechanism as one listener offers it.
type mechanism struct {
	begin       func() auth.Conversation
	maxLifetime time.Duration
}

// Listen reads a listener's stores and keys, and then opens its port with bind. ctx lasts as long as the listener.
func Listen(ctx context.Context, settings *config.Listener, accounts Accounts, bind func() (net.Listener, error), logger *slog.Logger) (*Listener, error) {
	tlsConfig, err := newTLSConfig(settings, accounts, logger)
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
	l.tlsConfig.Store(tlsConfig)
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

// TLSConfig returns the server's side of TLS, or nil for a listener without it. The caller must not modify it.
func (l *Listener) TLSConfig() *tls.Config { return l.tlsConfig.Load() }

// ReloadTLS reads the listener's stores again, from where its new settings say. Connections that are open keep the old ones.
func (l *Listener) ReloadTLS(settings *config.Listener, dryRun bool, logger *slog.Logger) error {
	reloaded, err := newTLSConfig(settings, l.accounts, logger)
	if err != nil {
		return fmt.Errorf("the listener %s: %w", l.Name, err)
	}
	if !dryRun {
		l.tlsConfig.Store(reloaded)
	}
	return nil
}

// Fingerprint returns the digest of the listener's certificate, or nil without TLS.
func (l *Listener) Fingerprint() []byte {
	own := l.TLSConfig()
	if own == nil {
		return nil
	}
	return auth.Fingerprint(own.Certificates[0].Certificate[0])
}
