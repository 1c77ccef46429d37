package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(*Services) row {
		return serves(0, 1, allowAnyone, handleSASLHandshake).with(server.Traits{Login: server.StartsLogin})
	})
}

func handleSASLHandshake(_ context.Context, from *server.Client, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
	resp.SupportedMechanisms = from.Login().Mechanisms()
	resp.ErrorCode = int16(from.Login().Handshake(req.Mechanism, req.Version == 0)) // After version 0, tokens come with no request around them.
	return resp
}
