package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/protocol"
)

func (n *node) saslHandshake(ctx context.Context, from *caller, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
	l := &from.login
	resp.SupportedMechanisms = from.listener.sasl.enabled
	m, offered := from.listener.mechanisms[req.Mechanism]
	if req.Mechanism == auth.NodeMechanism && from.listener.interNode {
		m, offered = mechanism{&mechanismSettings{}, n.beginNodeLogin}, true
	}
	switch renewal := l.mechanismName != ""; {
	case !offered && !from.listener.hasSASL():
		resp.ErrorCode = int16(protocol.ErrIllegalSASLState)
	case l.conversation != nil || renewal && req.Version == 0:
		resp.ErrorCode, l.failure = int16(protocol.ErrIllegalSASLState), errors.New("SaslHandshake came out of turn")
	case !offered || renewal && req.Mechanism != l.mechanismName:
		resp.ErrorCode = int16(protocol.ErrUnsupportedSASLMechanism)
		l.failure = fmt.Errorf("the client asks for the mechanism %.40q, which it cannot have", req.Mechanism)
	default:
		// The conversation outlasts this request, but ctx is the connection's.
		l.mechanismName, l.maxLifetime, l.conversation, l.bare = req.Mechanism, m.maxLifetime, m.begin(ctx), req.Version == 0
	}
	return resp
}
