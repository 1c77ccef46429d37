package api

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(*Services) row {
		return serves(0, 2, allowAnyone, handleSASLAuthenticate).with(server.Traits{Login: server.ContinuesLogin})
	})
}

func handleSASLAuthenticate(ctx context.Context, from *server.Client, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	answer, expires, err := from.Login().Authenticate(ctx, req.SASLAuthBytes)
	resp.SASLAuthBytes, resp.ErrorMessage = answer, errorMessage(err)
	switch {
	case errors.Is(err, server.ErrNoHandshake):
		resp.ErrorCode = int16(protocol.ErrIllegalSASLState)
	case err != nil:
		resp.ErrorCode = int16(protocol.ErrSASLAuthenticationFailed)
	case !expires.IsZero():
		resp.SessionLifetimeMillis = max(1, time.Until(expires).Milliseconds())
	}
	return resp
}
