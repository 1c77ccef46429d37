package broker

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ottla/ottla/internal/keystore"
)

// serverTLS reads a listener's stores. It returns nil for one without TLS.
func (n *node) serverTLS(l *listener) (_ *tls.Config, err error) {
	if !l.hasTLS() {
		return nil, nil
	}
	get := func(name string) string { return l.tls.given[name] }
	identity, err := keystore.KeyStore(get).Identity()
	if err != nil {
		return nil, fmt.Errorf("its key store (ssl.keystore.*): %w", err)
	}
	// Without tickets, a connection cannot outlive the trust in its certificate.
	config := &tls.Config{Certificates: []tls.Certificate{identity}, SessionTicketsDisabled: true}
	config.MinVersion, config.MaxVersion, err = keystore.Versions(splitList(cmp.Or(get("ssl.enabled.protocols"), defaultTLSVersions)))
	if err != nil {
		return nil, fmt.Errorf("ssl.enabled.protocols: %w", err)
	}
	if suites := splitList(get("ssl.cipher.suites")); suites != nil {
		if err := keystore.RestrictCiphers(config, suites); err != nil {
			return nil, fmt.Errorf("ssl.cipher.suites: %w", err)
		}
	}
	if leaf := identity.Leaf; leaf != nil && time.Now().After(leaf.NotAfter) {
		n.logger.Warn("a listener's certificate has expired, and clients will refuse it", "listener", l.name, "expired", leaf.NotAfter)
	}
	if l.tls.clientAuth == "none" {
		return config, nil
	}
	config.ClientCAs, err = keystore.TrustStore(get).Roots()
	if err != nil {
		return nil, fmt.Errorf("its trust store (ssl.truststore.*): %w", err)
	}
	// crypto/tls would check every certificate against ClientCAs, a node's too.
	config.ClientAuth = tls.RequestClientCert
	if l.tls.clientAuth == "required" {
		config.ClientAuth = tls.RequireAnyClientCert
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		if len(chain) == 0 || l.interNode && n.isPeerCertificate(chain[0]) {
			return nil
		}
		options := x509.VerifyOptions{Roots: config.ClientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
		for _, issuer := range chain[1:] {
			options.Intermediates.AddCert(issuer)
		}
		_, err := chain[0].Verify(options)
		return err
	}
	return config, nil
}

// startTLS puts TLS on the connection, and takes the client's name from its certificate.
func (c *connection) startTLS() error {
	l, secured := c.from.listener, tls.Server(c.socket, c.from.listener.tlsConfig)
	_ = c.socket.SetDeadline(c.deadline())
	if err := secured.Handshake(); err != nil {
		return c.refuseTLS(err)
	}
	c.socket = secured
	if chain := secured.ConnectionState().PeerCertificates; len(chain) > 0 && !l.hasSASL() {
		user, err := l.tls.names.User(chain[0].RawSubject)
		if err != nil && (!l.interNode || !c.node.isPeerCertificate(chain[0])) {
			return fmt.Errorf("%w: %w", errRefused, err)
		} else if err == nil {
			c.node.identify(&c.from, "User:"+user, false)
		}
	}
	return nil
}

// refuseTLS sees to it that the client learns why.
func (c *connection) refuseTLS(cause error) error {
	if errors.Is(cause, io.EOF) || c.ctx.Err() != nil {
		return cause // a probe of the port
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
	return fmt.Errorf("%w: TLS on the listener %s: %w", errRefused, c.from.listener.name, cause)
}
