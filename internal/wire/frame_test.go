package wire_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func TestRequestsMatchKmsgAndParseBack(t *testing.T) {
	for _, version := range []int16{4, 13} {
		req := &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{{Topic: kmsg.StringPtr("orders")}}}
		framed, err := wire.AppendRequest(nil, req, 7, "me")
		if want := kmsg.NewRequestFormatter(kmsg.FormatterClientID("me")).AppendRequest(nil, req, 7); err != nil || !bytes.Equal(framed, want) {
			t.Fatalf("v%d: got % x, %v, want % x", version, framed, err, want)
		}
		frame, err := wire.ReadFrame(iotest.OneByteReader(bytes.NewReader(framed)), nil, 100)
		if err != nil {
			t.Fatal(err)
		}
		header, parsed, body, err := wire.ParseRequestHeader(frame)
		if err != nil || header != (wire.RequestHeader{Key: 3, Version: version, CorrelationID: 7, ClientID: "me"}) ||
			parsed.GetVersion() != version || !bytes.Equal(body, req.AppendTo(nil)) {
			t.Errorf("v%d: got %+v, % x, %v", version, header, body, err)
		}
		for cut := range len(frame) - len(body) {
			if _, _, _, err := wire.ParseRequestHeader(frame[:cut]); !errors.Is(err, protocol.ErrMalformed) {
				t.Errorf("v%d cut at %d: got %v", version, cut, err)
			}
		}
	}
}

func TestResponseHeaders(t *testing.T) {
	for headerSize, resps := range map[int][]kmsg.Response{
		4: {&kmsg.HeartbeatResponse{Version: 3}, &kmsg.ApiVersionsResponse{Version: 3}},
		5: {&kmsg.HeartbeatResponse{Version: 4}},
	} {
		for _, resp := range resps {
			framed, err := wire.AppendResponse(nil, resp, 7)
			if err != nil || len(framed) != 4+headerSize+len(resp.AppendTo(nil)) || wire.ParseResponse(framed[4:], resp, 7) != nil {
				t.Errorf("%T: got % x, %v", resp, framed, err)
			}
			if err := wire.ParseResponse(framed[4:], resp, 8); !errors.Is(err, protocol.ErrMalformed) {
				t.Errorf("%T under another id: got %v", resp, err)
			}
			for cut := 4; cut < len(framed); cut++ {
				if err := wire.ParseResponse(framed[4:cut], resp, 7); !errors.Is(err, protocol.ErrMalformed) {
					t.Errorf("%T cut at %d: got %v", resp, cut, err)
				}
			}
		}
	}
}

func TestAStringTooLongForTheWireIsAnError(t *testing.T) {
	long := strings.Repeat("x", math.MaxInt16+1)
	for clientID, group := range map[string]string{long: "g", "me": long} {
		if _, err := wire.AppendRequest(nil, &kmsg.HeartbeatRequest{Group: group}, 0, clientID); !errors.Is(err, protocol.ErrInvalidRequest) {
			t.Errorf("got %v", err)
		}
	}
}

func TestALargeFrameArrivesWhole(t *testing.T) {
	body := bytes.Repeat([]byte("0123456789"), 500_001)
	framed := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	for _, buf := range [][]byte{nil, make([]byte, 100), make([]byte, 1<<20), make([]byte, 6<<20)} {
		if got, err := wire.ReadFrame(bytes.NewReader(framed), buf, len(body)); err != nil || !bytes.Equal(got, body) {
			t.Errorf("over %d bytes: got %d, %v", len(buf), len(got), err)
		}
	}
}

func TestAFrameShowsNoByteThatWasNotRead(t *testing.T) {
	for _, size := range []int{1, 1000, 256<<10 + 1, 5_000_001} {
		body := bytes.Repeat([]byte{7}, size)
		got, err := wire.ReadFrameBody(bytes.NewReader(body), nil, size)
		if err != nil || !bytes.Equal(got[:cap(got)], body) {
			t.Errorf("%d bytes: got a capacity of %d, %v", size, cap(got), err)
		}
		if got, err := wire.ReadFrameBody(bytes.NewReader(body[1:]), nil, size); err == nil || got != nil {
			t.Errorf("%d bytes less one: got a capacity of %d, %v", size, cap(got), err)
		}
	}
}

func TestAFramesStatedSizeIsNotBelieved(t *testing.T) {
	for input, want := range map[string]string{
		"\x06\x00\x00\x00short":        "after 5 of 100663296 bytes",
		"\xff\xff\xff\xff":             "states -1 bytes",
		"HTTP/1.1 400 Bad Request":     `"HTTP"`,
		"\x15\x03\x03\x00\x02\x02\x50": "TLS",
		"\x00\x00":                     io.ErrUnexpectedEOF.Error(),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := wire.ReadFrame(strings.NewReader(input), nil, 100<<20)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), want) || allocated > 1<<20 {
			t.Errorf("%q: got %v after allocating %d bytes, want %q", input, err, allocated, want)
		}
	}
}

func TestVersionsComeFromOurOwnTable(t *testing.T) {
	versions := wire.NewVersions([]kmsg.ApiVersionsResponseApiKey{
		{ApiKey: int16(kmsg.Produce), MaxVersion: 99},
		{ApiKey: int16(kmsg.Fetch), MaxVersion: 11},
		{ApiKey: int16(kmsg.Metadata), MaxVersion: 2},
		{ApiKey: int16(kmsg.Heartbeat), MinVersion: 50, MaxVersion: 51},
		{ApiKey: int16(kmsg.Vote), MaxVersion: 1},
	})
	for _, c := range []struct {
		key           kmsg.Key
		ceiling, want int16
	}{{kmsg.Produce, 99, 13}, {kmsg.Produce, 8, 8}, {kmsg.Fetch, 99, 11}} {
		if got, err := versions.Choose(c.key, c.ceiling); got != c.want || err != nil {
			t.Errorf("%s up to v%d: got v%d, %v", c.key.Name(), c.ceiling, got, err)
		}
	}
	for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.Heartbeat, kmsg.Vote, kmsg.JoinGroup} {
		if _, err := versions.Choose(key, 99); !errors.Is(err, protocol.ErrUnsupportedVersion) || !strings.Contains(err.Error(), key.Name()) {
			t.Errorf("%s: got %v", key.Name(), err)
		}
	}
}
