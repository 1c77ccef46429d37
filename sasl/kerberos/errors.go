package kerberos

import (
	"errors"
	"fmt"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/messages"

	"github.com/ottla/ottla/protocol"
)

// kdcError is a KDC's refusal, in words that name the cause and the fix.
type kdcError struct {
	reply messages.KRBError
	text  string
}

func (e *kdcError) Error() string { return e.text }

// Unwrap makes a refused login of all but the errors of a KDC that is in trouble itself.
func (e *kdcError) Unwrap() error {
	switch e.reply.ErrorCode {
	case errorcode.KDC_ERR_SVC_UNAVAILABLE, errorcode.KRB_ERR_GENERIC, errorcode.KRB_AP_ERR_REPEAT:
		return nil
	}
	return protocol.ErrSASLAuthenticationFailed
}

func hasCode(err error, code int32) bool {
	refusal, ok := errors.AsType[*kdcError](err)
	return ok && refusal.reply.ErrorCode == code
}

// passOver returns an error for an answer after which another KDC, or the same over TCP, may yet serve the request.
func passOver(addr string, reply []byte) error {
	var refusal messages.KRBError
	switch {
	case parse(refusal.Unmarshal, reply) != nil:
	case refusal.ErrorCode == errorcode.KRB_ERR_RESPONSE_TOO_BIG:
		return fmt.Errorf("the answer of %s is too large for UDP", addr)
	case refusal.ErrorCode == errorcode.KDC_ERR_SVC_UNAVAILABLE:
		return fmt.Errorf("%s says that it is out of service", addr)
	}
	return nil
}

// explain puts into words the KDC's answer to client, which asked for a ticket for server.
func (c conf) explain(reply messages.KRBError, client, server principal) error {
	var text string
	switch code := reply.ErrorCode; {
	case code == errorcode.KDC_ERR_C_PRINCIPAL_UNKNOWN:
		text = fmt.Sprintf("unknown principal: the KDC has no %s; check its name and its realm", client)
	case code == errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN && server.isGranting():
		text = fmt.Sprintf("the KDC has no %s: check the realms' names, and that the one trusts the other", server)
	case code == errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN:
		text = fmt.Sprintf("the KDC has no %s: check the service name %q (sasl.kerberos.service.name), "+
			"and connect by the host name that is in the broker's principal", server, server.name.NameString[0])
	case code == errorcode.KDC_ERR_PREAUTH_REQUIRED:
		text = fmt.Sprintf("the KDC wants %s to prove who it is", client)
	case code == errorcode.KRB_AP_ERR_SKEW || c.isSkewed(reply.STime):
		text = describeSkew(reply.STime) // A wrong clock has other codes too, such as that of an expired ticket.
	case code == errorcode.KDC_ERR_CLIENT_REVOKED, code == errorcode.KDC_ERR_NAME_EXP:
		text = fmt.Sprintf("the account of %s is locked, disabled or expired", client)
	case code == errorcode.KDC_ERR_KEY_EXPIRED:
		text = fmt.Sprintf("the password of %s has expired: change it", client)
	case code == errorcode.KDC_ERR_ETYPE_NOSUPP:
		text = fmt.Sprintf("the KDC has no AES key in common with %s or for %s: give both AES keys, as RC4 and DES are not used", client, server)
	case code == errorcode.KDC_ERR_WRONG_REALM:
		text = fmt.Sprintf("%s is not in that realm: check the part after the @, and default_realm in %s", client, c.name)
	default:
		text = fmt.Sprintf("the KDC refuses %s a ticket for %s: %s %.200q", client, server, errorcode.Lookup(code), reply.EText)
	}
	return &kdcError{reply, text}
}

func (c conf) isSkewed(kdcTime time.Time) bool { return time.Since(kdcTime).Abs() > c.allowedSkew() }

func describeSkew(kdcTime time.Time) string {
	skew, direction := time.Since(kdcTime).Round(time.Second), "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	return fmt.Sprintf("clock skew: this machine's clock is %v %s the KDC's; set both by NTP", skew.Abs(), direction)
}
