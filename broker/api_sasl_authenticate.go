package broker

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func (n *node) saslAuthenticate(ctx context.Context, from *caller, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	l := &from.login
	if l.conversation == nil {
		err := errors.New("SaslAuthenticate must follow SaslHandshake, on a listener with SASL")
		resp.ErrorCode, resp.ErrorMessage = int16(protocol.ErrIllegalSASLState), errorMessage(err)
		if l.isPending() {
			l.failure = err
		}
		return resp
	}
	resp.SASLAuthBytes = n.stepLogin(ctx, from, req.SASLAuthBytes)
	if l.failure != nil {
		resp.ErrorCode, resp.ErrorMessage = int16(protocol.ErrSASLAuthenticationFailed), errorMessage(l.failure)
	} else if l.conversation == nil && !l.expires.IsZero() {
		resp.SessionLifetimeMillis = max(1, time.Until(l.expires).Milliseconds())
	}
	return resp
}
