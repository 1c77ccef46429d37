package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/ottla/ottla/protocol"
)

// A broker hangs up on a client that has the wrong idea of its port, and so does
// one that is stopping. The first must be reported at once and the second waited
// out, so a hang-up alone proves nothing: a probe, on a connection of its own and
// with no credentials, has to find the other protocol there.

// ErrMisconfigured is matched by every Mistake.
var ErrMisconfigured = errors.New("the client's and the broker's settings do not agree")

// MistakeKind says which setting is wrong.
type MistakeKind int

// The kinds of Mistake.
const (
	TLSNeeded MistakeKind = iota + 1
	TLSUnwanted
	TLSMismatch
	TLSRefused
	UnknownCA
	WrongName
	NoName
	BadCertificate
	OutOfDate
	SASLNeeded
	SASLUnwanted
	SASLWithoutTLS
	MechanismOff
	BadAdvertisement
)

// Mistake is a failure to connect that lasts until somebody changes a setting.
type Mistake struct {
	Kind  MistakeKind
	Text  string // Text says what is wrong, and how to mend it.
	Cause error  // Cause may be nil.
}

func (m *Mistake) Error() string { return m.Text }
func (m *Mistake) Unwrap() error { return m.Cause }

// Is matches ErrMisconfigured.
func (m *Mistake) Is(target error) bool { return target == ErrMisconfigured }

func mistake(kind MistakeKind, cause error, format string, args ...any) error {
	return &Mistake{kind, fmt.Sprintf(format, args...), cause}
}

// endpoint is an address with the settings that it was dialled with. Its methods look for a Mistake in them.
type endpoint struct {
	addr string
	cfg  Config
}

// explainHandshake says why a connection failed before the broker's first reply. secured is nil without TLS.
func (e endpoint) explainHandshake(ctx context.Context, secured *tls.Conn, err error) error {
	if e.cfg.TLS != nil {
		if found := e.explainTLS(secured, err); found != nil {
			return found
		}
	}
	hungUp := isHangUp(err)
	switch {
	case e.cfg.TLS == nil && (metTLS(err) || hungUp && e.findsTLS(ctx)):
		return mistake(TLSNeeded, err, "%s speaks TLS, and the client is not set to: turn TLS on, or use the port of a plain listener", e.addr)
	case e.cfg.TLS != nil && hungUp && !secured.ConnectionState().HandshakeComplete && e.findsPlainKafka(ctx):
		return mistake(TLSUnwanted, err, "%s speaks Kafka's protocol without TLS, and the client is set to use TLS: turn TLS off, or use the port of a TLS listener", e.addr)
	case hungUp && e.cfg.TLS != nil:
		return fmt.Errorf("%w before its first reply; it may be stopping, refuse the client's certificate, or not be a Kafka broker", err)
	case hungUp:
		return fmt.Errorf("%w before its first reply; it may be stopping, expect TLS, or not be a Kafka broker", err)
	}
	return err
}

// explainMissingLogin returns a Mistake if the port requires SASL, and otherwise err.
func (e endpoint) explainMissingLogin(ctx context.Context, err error) error {
	ctx, cancel := context.WithTimeout(ctx, e.cfg.connectTimeout())
	defer cancel()
	probe, probeErr := e.probe(ctx, e.cfg.TLS)
	if probeErr != nil {
		return err
	}
	defer probe.Close()
	// Where SASL is off, the answer is ILLEGAL_SASL_STATE.
	if code, offered, _ := probe.proposeMechanism(ctx, "NONE"); code == protocol.ErrUnsupportedSASLMechanism {
		return mistake(SASLNeeded, err, "%s requires SASL authentication, and the client has none set: give it credentials for a mechanism that the broker offers (%s)", e.addr, offered)
	}
	return err
}

func (e endpoint) findsTLS(ctx context.Context) bool {
	errSeen := errors.New("a certificate came")
	_, err := e.probe(ctx, &tls.Config{VerifyConnection: func(tls.ConnectionState) error { return errSeen }})
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || errors.Is(err, errSeen) || alertIn(err) != ""
}

func (e endpoint) findsPlainKafka(ctx context.Context) bool {
	probe, err := e.probe(ctx, nil)
	if err == nil {
		probe.Close()
	}
	return err == nil
}

func (e endpoint) probe(ctx context.Context, secure *tls.Config) (*Conn, error) {
	probe, err := open(ctx, e.addr, Config{Dial: e.cfg.Dial, TLS: secure, ClientID: softwareName, Timeout: e.cfg.Timeout})
	if err != nil {
		return nil, err
	}
	if err := probe.handshake(ctx); err != nil {
		return nil, err
	}
	return probe, nil
}

// isHangUp reports whether the peer ended the connection. With unread bytes on
// its side that shows as a reset, which each system names differently.
func isHangUp(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "read" || op.Op == "write") {
		return !op.Timeout() && !errors.Is(err, net.ErrClosed)
	}
	return errors.Is(err, errHungUp) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe)
}

// metTLS reports whether err is of a TLS record where a frame should have begun.
func metTLS(err error) bool {
	var record interface{ SpeaksTLS() }
	return errors.As(err, &record)
}
