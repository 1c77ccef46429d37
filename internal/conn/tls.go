package conn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
)

// explainTLS returns the Mistake behind the failure of a new TLS connection, or nil if it shows none.
func (e endpoint) explainTLS(secured *tls.Conn, err error) error {
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return e.explainCertificate(failed)
	}
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return mistake(TLSUnwanted, header, "%s does not answer in TLS: turn TLS off, or use the port of a TLS listener", e.addr)
	}
	switch alert := alertIn(err); {
	case alert == "", alert == "tls: internal error", alert == "tls: user canceled": // A broker that is stopping may send these.
		return nil
	case secured.ConnectionState().CipherSuite == 0: // The broker refused before it could ask for a certificate.
		return mistake(TLSMismatch, err, "%s refuses the TLS handshake (%s): allow a version and a cipher suite that it has, and check the TLS server name", e.addr, alert)
	case len(e.cfg.TLS.Certificates) == 0 && e.cfg.TLS.GetClientCertificate == nil:
		return mistake(TLSRefused, err, "%s refuses the TLS handshake (%s): it probably requires a client certificate, and none is set", e.addr, alert)
	default:
		return mistake(TLSRefused, err, "%s refuses the TLS handshake (%s): the client certificate must be in date, and signed by a CA that the broker trusts", e.addr, alert)
	}
}

func (e endpoint) explainCertificate(failed *tls.CertificateVerificationError) error {
	if mismatch, ok := errors.AsType[x509.HostnameError](failed); ok {
		if leaf := mismatch.Certificate; len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 {
			return mistake(NoName, failed, "the TLS certificate of %s has no subject alternative name, and its common name (%.200q) does not count: "+
				"issue it again with %.200q as a subject alternative name", e.addr, leaf.Subject.CommonName, mismatch.Host)
		}
		return mistake(WrongName, failed, "the TLS certificate of %s is for another name (%v): connect by a name that it has, or set the TLS server name", e.addr, failed.Err)
	}
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](failed)
	chain := failed.UnverifiedCertificates
	switch {
	case isInvalid && invalid.Reason == x509.Expired:
		return mistake(OutOfDate, failed, "the TLS certificate of %s is not valid now (%v): renew it, or check this machine's clock", e.addr, failed.Err)
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return mistake(BadCertificate, failed, "the TLS certificate of %s is not for a server (%v): issue it again with the extended key usage serverAuth", e.addr, failed.Err)
	case isInvalid || errors.As(failed, new(x509.UnhandledCriticalExtension)) || len(chain) == 0:
		return mistake(BadCertificate, failed, "the TLS certificate of %s is not valid (%v): issue it again without that fault", e.addr, failed.Err)
	case slices.Contains([]x509.SignatureAlgorithm{x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1}, chain[0].SignatureAlgorithm):
		return mistake(BadCertificate, failed, "the TLS certificate of %s is signed with %v, which is not safe: issue it again with SHA-256", e.addr, chain[0].SignatureAlgorithm)
	}
	return mistake(UnknownCA, failed, "the TLS certificate of %s is not trusted (%v): add the CA that issued it, %.200q, to those that the client trusts",
		e.addr, failed.Err, chain[len(chain)-1].Issuer)
}

// alertIn returns the text of the TLS alert that the peer sent, or "". Package tls does not export its type.
func alertIn(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error()
	}
	return ""
}
