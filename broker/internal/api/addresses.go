package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
)

// addresses gives a client the addresses of the listener that it came by.
// Handlers know only those by which nodes reach each other.
type addresses struct {
	view     *controller.View
	listener string
}

// readdress returns the trait that applies edit to an API's plain responses.
func readdress[R kmsg.Response](view *controller.View, edit func(R, addresses)) func(kmsg.Response, string) {
	return func(resp kmsg.Response, listener string) {
		if streamed, ok := resp.(*fetchResponse); ok {
			resp = streamed.FetchResponse
		}
		if plain, ok := resp.(R); ok {
			edit(plain, addresses{view, listener})
		}
	}
}

// locate sets a node's address, and reports whether the node is live and has the listener.
func (a addresses) locate(node int32, host *string, port *int32) bool {
	b, _ := a.view.Broker(node)
	at, ok := b.Listeners[a.listener]
	*host, *port = at.Host, at.Port
	if !ok {
		*port = -1
	}
	return ok
}
