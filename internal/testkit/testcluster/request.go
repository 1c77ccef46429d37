package testcluster

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
)

// Do sends one request to the first node that accepts a connection, and leaves
// the error codes in the response to the caller. It uses the version that the
// SDK would, or the newest for an API that the SDK does not speak. A version
// above zero in req is an upper limit. To reach a certain node, use [At].
func (c *Cluster) Do(t testing.TB, req kmsg.Request) kmsg.Response {
	t.Helper()
	resp, err := roundTrip(c.addrs, req)
	if err != nil {
		t.Fatalf("%s: %v", kmsg.NameForKey(req.Key()), err)
	}
	return resp
}

// roundTrip has a connection of its own rather than the SDK's, so that a fault
// in the SDK fails the tests of that fault and not the set-up of all the others.
func roundTrip(addrs []string, req kmsg.Request) (kmsg.Response, error) {
	// A struct literal leaves the timeout at zero, and Kafka's controller drops
	// a request whose time is up before its turn comes.
	if timed, ok := req.(timedRequest); ok && timed.Timeout() == 0 {
		timed.SetTimeout(int32(patience.Milliseconds()))
	}
	conn, err := dialAny(addrs)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return nil, err
	}
	offered, err := exchange(conn, kmsg.NewPtrApiVersionsRequest())
	if err != nil {
		return nil, err
	}
	version, err := chooseVersion(req, offered.(*kmsg.ApiVersionsResponse).ApiKeys)
	if err != nil {
		return nil, err
	}
	defer req.SetVersion(req.GetVersion())
	req.SetVersion(version)
	return exchange(conn, req)
}

type timedRequest interface {
	Timeout() int32
	SetTimeout(millis int32)
}

func dialAny(addrs []string) (net.Conn, error) {
	var errs []error
	for _, addr := range addrs {
		conn, err := net.DialTimeout("tcp", addr, patience)
		if err == nil {
			return conn, nil
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("no broker in %v answers: %w", addrs, errors.Join(errs...))
}

func chooseVersion(req kmsg.Request, offered []kmsg.ApiVersionsResponseApiKey) (int16, error) {
	ceiling := req.GetVersion()
	if ceiling == 0 {
		ceiling = wire.LastVersionFor(req)
	}
	version, err := wire.NewVersions(offered).Choose(kmsg.Key(req.Key()), ceiling)
	if err != nil {
		for _, api := range offered {
			if api.ApiKey == req.Key() && api.MinVersion <= ceiling {
				return min(api.MaxVersion, ceiling), nil
			}
		}
	}
	return version, err
}

func exchange(conn net.Conn, req kmsg.Request) (kmsg.Response, error) {
	const correlationID, responseLimit = 1, 128 << 20
	frame, err := wire.AppendRequest(nil, req, correlationID, "testcluster")
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(frame); err != nil {
		return nil, err
	}
	frame, err = wire.ReadFrame(conn, nil, responseLimit)
	if err != nil {
		return nil, fmt.Errorf("reading from %s: %w", conn.RemoteAddr(), err)
	}
	resp := req.ResponseKind()
	resp.SetVersion(req.GetVersion())
	return resp, wire.ParseResponse(frame, resp, correlationID)
}

func hostPort(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
