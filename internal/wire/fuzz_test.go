package wire_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// FuzzFrames reads a stream as a broker does, and as a client that awaits a response of some key and version.
func FuzzFrames(f *testing.F) {
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.Fetch, kmsg.Metadata, kmsg.JoinGroup, kmsg.ApiVersions} {
		req := key.Request()
		for _, version := range []int16{0, req.MaxVersion()} {
			req.SetVersion(version)
			request, _ := wire.AppendRequest(nil, req, 1, "client")
			response, _ := wire.AppendResponse(nil, req.ResponseKind(), 1)
			f.Add(request, uint8(key), uint8(version))
			f.Add(response, uint8(key), uint8(version))
		}
	}
	f.Add([]byte("GET / HTTP/1.1\r\n"), uint8(0), uint8(0))
	f.Add([]byte{0x16, 3, 1, 2, 0}, uint8(0), uint8(0))
	f.Fuzz(func(t *testing.T, stream []byte, key, version uint8) {
		frame, err := wire.ReadFrame(bytes.NewReader(stream), nil, 1<<20)
		if err != nil {
			if !errors.Is(err, protocol.ErrMalformed) && !errors.Is(err, io.ErrUnexpectedEOF) && err != io.EOF {
				t.Fatalf("an error of no known kind: %v", err)
			}
			return
		}
		if !bytes.HasPrefix(stream[4:], frame) {
			t.Fatalf("read the frame % x", frame)
		}
		checkRequestHeader(t, frame)
		if resp := kmsg.ResponseForKey(int16(key)); resp != nil {
			resp.SetVersion(int16(version))
			if err := wire.ParseResponse(frame, resp, 1); err != nil && !errors.Is(err, protocol.ErrMalformed) {
				t.Fatalf("an error of no known kind: %v", err)
			}
		}
	})
}

func checkRequestHeader(t *testing.T, frame []byte) {
	header, req, body, err := wire.ParseRequestHeader(frame)
	if err != nil {
		if !errors.Is(err, protocol.ErrMalformed) {
			t.Fatalf("an error of no known kind: %v", err)
		}
		return
	}
	rewritten := append(header.AppendTo(nil, req != nil && req.IsFlexible())[4:], body...)
	again, _, bodyAgain, err := wire.ParseRequestHeader(rewritten)
	if err != nil || again != header || !bytes.Equal(body, bodyAgain) || !bytes.HasSuffix(frame, body) {
		t.Fatalf("%+v and % x came back as %+v and % x: %v", header, body, again, bodyAgain, err)
	}
}
