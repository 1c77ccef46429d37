package conn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
)

// secure does the TLS handshake on c.socket.
func (c *Conn) secure(ctx context.Context) error {
	cfg := c.cfg.TLS.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(c.addr) // it has been dialled, so it is well formed
	}
	cfg.DynamicRecordSizingDisabled = true // a broker can do nothing with part of a request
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
	switch alert := alertIn(err); alert {
	case "", "tls: internal error", "tls: user canceled": // a broker that is stopping may send these
		return nil
	case "tls: protocol version not supported", "tls: insufficient security level":
		return mistake(TLSRefused, err, "%s refuses the TLS handshake (%s): allow a version and a cipher suite that it has", c.addr, alert)
	default:
		if len(c.cfg.TLS.Certificates) == 0 && c.cfg.TLS.GetClientCertificate == nil {
			return mistake(TLSRefused, err, "%s refuses the TLS handshake (%s): it probably requires a client certificate, and none is set", c.addr, alert)
		}
		return mistake(TLSRefused, err, "%s refuses the TLS handshake (%s): the client certificate must be in date, and signed by a CA that the broker trusts", c.addr, alert)
	}
}

func (c *Conn) explainCertificate(failed *tls.CertificateVerificationError) error {
	if _, ok := errors.AsType[x509.HostnameError](failed); ok {
		return mistake(WrongName, failed, "the TLS certificate of %s is for another name (%v): connect by a name that it has, or set the TLS server name", c.addr, failed.Err)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](failed); ok && invalid.Reason == x509.Expired {
		return mistake(OutOfDate, failed, "the TLS certificate of %s is not valid now (%v): renew it, or check this machine's clock", c.addr, failed.Err)
	}
	issuer := ""
	if chain := failed.UnverifiedCertificates; len(chain) > 0 {
		issuer = chain[len(chain)-1].Issuer.String()
	}
	return mistake(UnknownCA, failed, "the TLS certificate of %s is not trusted (%v): add the CA that issued it, %.200q, to those that the client trusts", c.addr, failed.Err, issuer)
}

// alertIn returns the text of the TLS alert that the peer sent, or "". Package tls does not export its type.
func alertIn(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error()
	}
	return ""
}
