package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// ErrRefused marks the reasons to close a connection that are worth a warning.
var ErrRefused = errors.New("request refused")

// ErrUnanswered closes a connection in place of a response, with no warning.
var ErrUnanswered = errors.New("the request is answered by closing the connection")

// API is one kind of request, at the versions whose behaviour the broker implements.
type API struct {
	Key            kmsg.Key
	Oldest, Newest int16
	Serve          Handler
	Traits
}

// Handler may block until its context ends with the connection. A nil response closes the connection.
type Handler func(context.Context, *Client, kmsg.Request) kmsg.Response

// Traits say how a connection treats an API's requests. The zero value suits most APIs.
type Traits struct {
	// MaxBytes bounds a request, within socket.request.max.bytes. Zero means 8 MiB.
	MaxBytes int
	// CheckBody, if set, bounds the entries of a request before it is decoded. The request is then
	// charged its own size against queued.max.request.bytes, and not 32 times that.
	CheckBody func(body []byte, version int16) error
	// ReusesFrame promises that nothing points into the request's bytes once the handler has returned.
	ReusesFrame bool
	Login       LoginRule
	Parking     Parking

	// Pipelines, if set, reports whether a request may be served while earlier responses are still [Pending].
	Pipelines func(kmsg.Request) bool
	// Silent, if set, reports whether the client expects no response. Its error closes the connection.
	Silent func(kmsg.Request, kmsg.Response) (bool, error)
	// UnsupportedVersion, if set, answers a version that is not served. Otherwise that closes the connection.
	UnsupportedVersion func() kmsg.Response
	// Readdress, if set, gives the nodes in a response the addresses of a listener. Handlers
	// give those of the inter-broker listener, so it is not called for that one.
	Readdress func(resp kmsg.Response, listener string)
	// Intercept, if set, is told of the test's hook for each request, which is mostly nil. It returns the hook to use.
	Intercept func(*Client, kmsg.Request, seam.Interceptor) seam.Interceptor
}

// LoginRule says how an API's requests relate to the login of a connection.
type LoginRule int

const (
	// AfterLogin requests need a login that has not expired.
	AfterLogin LoginRule = iota
	// BeforeLogin requests may also come before the login is over, if they are small.
	BeforeLogin
	// StartsLogin requests may also come after the login has expired.
	StartsLogin
	// ContinuesLogin requests are like those, and may always be as large as sasl.server.max.receive.size.
	ContinuesLogin
)

// Parking says how an API's handler waits. While one does, the connection watches for its client to go.
type Parking int

const (
	// MayPark handlers may wait at any time.
	MayPark Parking = iota
	// ParksForOthers handlers wait for other clients' requests. They give up their memory first, since those may need it.
	ParksForOthers
	// SaysWhenItParks handlers call [Client.Park] before they wait, which spares a goroutine when they do not.
	SaysWhenItParks
	// LongPolls handlers do the same, but wait as long as the client asks. One that holds shared memory gets a minute.
	LongPolls
)

// Pending is a response that has to wait before it is sent.
type Pending interface {
	kmsg.Response
	// Await returns the response to send.
	Await(context.Context) kmsg.Response
}

// Streamed is a response that encodes itself, because parts of it are still in files. One of its methods is called, once.
type Streamed interface {
	kmsg.Response
	// WriteFrame sends the whole frame. It uses buffer for scratch space.
	WriteFrame(socket io.Writer, buffer *[]byte, correlationID int32) error
	// InMemory returns the response as a plain one, for a test's hook.
	InMemory() kmsg.Response
}

func inMemory(resp kmsg.Response) kmsg.Response {
	if streamed, ok := resp.(Streamed); ok {
		return streamed.InMemory()
	}
	return resp
}

func (r LoginRule) isPartOfLogin() bool { return r == StartsLogin || r == ContinuesLogin }

func (a *API) sizeLimit() int { return cmp.Or(a.MaxBytes, 8<<20) }

// amplification is how many times its size a frame of tiny entries takes once kmsg has decoded it.
const amplification = 32

func (a *API) memoryCost(size int) int64 {
	switch {
	case a.Login.isPartOfLogin():
		return 0 // These are small, and a stranger must not hold memory that clients wait for.
	case a.CheckBody != nil:
		return int64(size)
	}
	return int64(size) * amplification
}

func (a *API) decode(frame []byte) (wire.RequestHeader, kmsg.Request, error) {
	header, req, body, err := wire.ParseRequestHeader(frame)
	if req != nil && (header.Version < a.Oldest || header.Version > a.Newest) {
		return header, nil, fmt.Errorf("%w: this broker serves %s v%d to v%d, not v%d; use a newer client: %w",
			ErrRefused, a.Key.Name(), a.Oldest, a.Newest, header.Version, protocol.ErrUnsupportedVersion)
	}
	if err != nil {
		return header, nil, err
	}
	if a.CheckBody != nil {
		err = a.CheckBody(body, header.Version)
	}
	if err == nil {
		err = req.ReadFrom(body)
	}
	if err != nil {
		return header, nil, fmt.Errorf("%w: %s v%d: %w", protocol.ErrMalformed, a.Key.Name(), header.Version, err)
	}
	return header, req, nil
}
