package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/internal/keystore"
	"github.com/ottla/ottla/internal/properties"
)

// TLSConfig returns the server's side of TLS as the stores are now, or nil for a listener without it. The caller must not modify it.
func (l *Listener) TLSConfig() *tls.Config {
	if watched := l.currentTLS.Load(); watched != nil {
		return watched.Get()
	}
	return nil
}

// NodeTLSConfig is TLSConfig as it was when the node started. The node has registered that
// certificate, and shows it to the others for as long as it runs.
func (l *Listener) NodeTLSConfig() *tls.Config { return l.firstTLS }

// ReloadTLS follows the stores that the listener's new settings name. Connections that are open keep the old ones.
func (l *Listener) ReloadTLS(settings *config.Listener, dryRun bool, logger *slog.Logger) error {
	watched, err := watchTLS(settings, l.accounts, logger)
	if err != nil {
		return fmt.Errorf("the listener %s: %w", l.Name, err)
	}
	if !dryRun {
		l.currentTLS.Store(watched)
	}
	return nil
}

// configFor chooses by the client's hello. To ask for the nodes' certificate gains a client no rights.
func (l *Listener) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	current := l.TLSConfig()
	if l.InterBroker && slices.Contains(hello.SupportedProtos, auth.NodeProtocol) {
		current = current.Clone()
		current.Certificates = l.firstTLS.Certificates
	}
	return current, nil
}

// watchTLS reads a listener's stores, and again whenever they have changed. It returns nil for one without TLS.
func watchTLS(l *config.Listener, accounts Accounts, logger *slog.Logger) (*keystore.Watched[*tls.Config], error) {
	if !l.HasTLS() {
		return nil, nil
	}
	read := func() (*tls.Config, error) { return newTLSConfig(l, accounts, logger) }
	failed := func(err error) {
		logger.Error("a listener's changed store cannot be used, so its earlier content stays", "listener", l.Name, "error", err)
	}
	return keystore.Watch(read, failed, l.TLS.Given["ssl.keystore.location"], l.TLS.Given["ssl.truststore.location"])
}

func newTLSConfig(l *config.Listener, accounts Accounts, logger *slog.Logger) (_ *tls.Config, err error) {
	get := func(name string) string { return l.TLS.Given[name] }
	identity, err := keystore.KeyStore(get).Identity()
	if err != nil {
		return nil, fmt.Errorf("its key store (ssl.keystore.*): %w", err)
	}
	// Without tickets, a connection cannot outlive the trust in its certificate.
	server := &tls.Config{Certificates: []tls.Certificate{identity}, SessionTicketsDisabled: true}
	server.MinVersion, server.MaxVersion, err = keystore.Versions(l.TLS.Versions)
	if err != nil {
		return nil, fmt.Errorf("ssl.enabled.protocols: %w", err)
	}
	if suites := properties.List(get("ssl.cipher.suites")); suites != nil {
		if err := keystore.RestrictCiphers(server, suites); err != nil {
			return nil, fmt.Errorf("ssl.cipher.suites: %w", err)
		}
	}
	if leaf := identity.Leaf; leaf != nil && time.Now().After(leaf.NotAfter) {
		logger.Warn("a listener's certificate has expired, and clients will refuse it", "listener", l.Name, "expired", leaf.NotAfter)
	}
	if l.TLS.ClientAuth == "none" {
		return server, nil
	}
	server.ClientCAs, err = keystore.TrustStore(get).Roots()
	if err != nil {
		return nil, fmt.Errorf("its trust store (ssl.truststore.*): %w", err)
	}
	// crypto/tls would check every certificate against ClientCAs, a node's too.
	server.ClientAuth = tls.RequestClientCert
	if l.TLS.ClientAuth == "required" {
		server.ClientAuth = tls.RequireAnyClientCert
	}
	server.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		if len(chain) == 0 || l.InterBroker && accounts.IsNodeCertificate(chain[0]) {
			return nil
		}
		options := x509.VerifyOptions{Roots: server.ClientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
		for _, issuer := range chain[1:] {
			options.Intermediates.AddCert(issuer)
		}
		_, err := chain[0].Verify(options)
		return err
	}
	return server, nil
}

// startTLS puts TLS on the connection, and takes the client's name from its certificate.
func (c *connection) startTLS() error {
	l, secured := c.listener, tls.Server(c.socket, &tls.Config{GetConfigForClient: c.listener.configFor})
	_ = c.socket.SetDeadline(c.deadline())
	if err := secured.Handshake(); err != nil {
		return c.refuseTLS(err)
	}
	c.socket = secured
	if chain := secured.ConnectionState().PeerCertificates; len(chain) > 0 && !l.HasSASL() {
		user, err := l.TLS.Names.User(chain[0].RawSubject)
		if err != nil && (!l.InterBroker || !l.accounts.IsNodeCertificate(chain[0])) {
			return fmt.Errorf("%w: %w", ErrRefused, err)
		} else if err == nil {
			c.login.identify("User:"+user, false)
		}
	}
	return nil
}

// refuseTLS sees to it that the client learns why.
func (c *connection) refuseTLS(cause error) error {
	if errors.Is(cause, io.EOF) || c.ctx.Err() != nil {
		return cause // It was only a probe of the port.
	}
	const lingerTime, lingerBytes = time.Second, 64 << 10
	_ = c.socket.SetDeadline(time.Now().Add(lingerTime))
	if header, ok := errors.AsType[tls.RecordHeaderError](cause); ok && header.Conn != nil {
		// Clients know this fatal alert from Java, and say "the broker expects TLS". Go sends none.
		_, _ = c.socket.Write([]byte{21, 3, 3, 0, 2, 2, 80})
		cause = errors.New("the client does not speak TLS")
	}
	// Closing with bytes unread would reset the connection, and take the alert with it.
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_, _ = io.CopyN(io.Discard, c.socket, lingerBytes)
	}
	return fmt.Errorf("%w: TLS on the listener %s: %w", ErrRefused, c.listener.Name, cause)
}
