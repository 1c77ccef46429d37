package conn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
)

// secure does the TLS handshake on c.socket.
func (c *Conn) secure(ctx context.Context) error {
	cfg := c.cfg.TLS.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(c.addr) // The address has been dialled, so it is well formed.
	}
	cfg.DynamicRecordSizingDisabled = true // A broker can do nothing with part of a request.
	c.tls = tls.Client(c.socket, cfg)
	if err := c.tls.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("TLS handshake with %s: %w", c.addr, err)
	}
	return nil
}

// TLS returns the outcome of the TLS handshake, or nil if there was none.
func (c *Conn) TLS() *tls.ConnectionState {
	if c.tls == nil {
		return nil
	}
	return new(c.tls.ConnectionState())
}

// explainTLS returns the Mistake behind the failure of a new TLS connection, or nil if it shows none.
func (c *Conn) explainTLS(err error) error {
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return c.explainCertificate(failed)
	}
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return mistake(TLSUnwanted, header, "%s does not answer in TLS: turn TLS off, or use the port of a TLS listener", c.addr)
	}
	switch alert := alertIn(err); {
	case alert == "", alert == "tls: internal error", alert == "tls: user canceled": // A broker that is stopping may send these.
		return nil
	case c.tls.ConnectionState().CipherSuite == 0: // The broker refused before it could ask for a certificate.
		return mistake(TLSMismatch, err, "%s refuses the TLS handshake (%s): allow a version and a cipher suite that it has, and check the TLS server name", c.addr, alert)
	case len(c.cfg.TLS.Certificates) == 0 && c.cfg.TLS.GetClientCertificate == nil:
		return mistake(TLSRefused, err, "%s refuses the TLS handshake (%s): it probably requires a client certificate, and none is set", c.addr, alert)
	default:
		return mistake(TLSRefused, err, "%s refuses the TLS handshake (%s): the client certificate must be in date, and signed by a CA that the broker trusts", c.addr, alert)
	}
}

func (c *Conn) explainCertificate(failed *tls.CertificateVerificationError) error {
	if mismatch, ok := errors.AsType[x509.HostnameError](failed); ok {
		if leaf := mismatch.Certificate; len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 {
			return mistake(NoName, failed, "the TLS certificate of %s has no subject alternative name, and its common name (%.200q) does not count: "+
				"issue it again with %.200q as a subject alternative name", c.addr, leaf.Subject.CommonName, mismatch.Host)
		}
		return mistake(WrongName, failed, "the TLS certificate of %s is for another name (%v): connect by a name that it has, or set the TLS server name", c.addr, failed.Err)
	}
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](failed)
	chain := failed.UnverifiedCertificates
	switch {
	case isInvalid && invalid.Reason == x509.Expired:
		return mistake(OutOfDate, failed, "the TLS certificate of %s is not valid now (%v): renew it, or check this machine's clock", c.addr, failed.Err)
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return mistake(BadCertificate, failed, "the TLS certificate of %s is not for a server (%v): issue it again with the extended key usage serverAuth", c.addr, failed.Err)
	case isInvalid || errors.As(failed, new(x509.UnhandledCriticalExtension)) || len(chain) == 0:
		return mistake(BadCertificate, failed, "the TLS certificate of %s is not valid (%v): issue it again without that fault", c.addr, failed.Err)
	case slices.Contains([]x509.SignatureAlgorithm{x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1}, chain[0].SignatureAlgorithm):
		return mistake(BadCertificate, failed, "the TLS certificate of %s is signed with %v, which is not safe: issue it again with SHA-256", c.addr, chain[0].SignatureAlgorithm)
	}
	return mistake(UnknownCA, failed, "the TLS certificate of %s is not trusted (%v): add the CA that issued it, %.200q, to those that the client trusts",
		c.addr, failed.Err, chain[len(chain)-1].Issuer)
}

// alertIn returns the text of the TLS alert that the peer sent, or "". Package tls does not export its type.
func alertIn(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error()
	}
	return ""
}
