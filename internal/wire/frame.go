package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// tlsRecordError reports a TLS record where a frame should begin. A connection
// knows it by SpeaksTLS, and tells its user which setting to change.
type tlsRecordError struct{}

func (tlsRecordError) Error() string {
	return protocol.ErrMalformed.Error() + ": the peer speaks TLS, and this side does not"
}
func (tlsRecordError) Unwrap() error { return protocol.ErrMalformed }
func (tlsRecordError) SpeaksTLS()    {}

const (
	// A frame's stated size is believed up to trustedSize, and beyond that up
	// to growthFactor times what has arrived.
	trustedSize  = 256 << 10
	growthFactor = 16

	tlsAlert        = 0x15
	tlsHandshake    = 0x16
	tlsMajorVersion = 0x03
)

// ReadFrameSize reads the four bytes that begin a frame, and fails if they
// promise more than limit. It returns io.EOF if r ends between frames.
func ReadFrameSize(r io.Reader, limit int) (int, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return 0, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix[:])))
	switch {
	case (prefix[0] == tlsAlert || prefix[0] == tlsHandshake) && prefix[1] == tlsMajorVersion:
		return 0, tlsRecordError{}
	case size < 0 || size > limit:
		return 0, fmt.Errorf("%w: a frame that starts %q states %d bytes and the limit is %d; the peer may not speak Kafka's protocol",
			protocol.ErrMalformed, string(prefix[:]), size, limit)
	}
	return size, nil
}

// ReadFrameBody reads the size bytes that follow ReadFrameSize, over buf if
// they fit. Memory grows with the bytes that arrive, not with the stated size.
func ReadFrameBody(r io.Reader, buf []byte, size int) ([]byte, error) {
	buf = buf[:0]
	for len(buf) < size {
		have, step := len(buf), size
		if step > cap(buf) {
			for step > trustedSize && step/growthFactor > have {
				step /= growthFactor
			}
		}
		if step > cap(buf) {
			grown := unwritten(step)
			copy(grown, buf)
			buf = grown
		}
		buf = buf[:step]
		if n, err := io.ReadFull(r, buf[have:]); err != nil {
			if err == io.EOF {
				err = io.ErrUnexpectedEOF
			}
			return nil, fmt.Errorf("frame ended after %d of %d bytes: %w", have+n, size, err)
		}
	}
	return buf, nil
}

// ReadFrame is ReadFrameSize and then ReadFrameBody.
func ReadFrame(r io.Reader, buf []byte, limit int) ([]byte, error) {
	size, err := ReadFrameSize(r, limit)
	if err != nil {
		return nil, err
	}
	return ReadFrameBody(r, buf, size)
}

// RequestHeader is what precedes the body of every request.
type RequestHeader struct {
	Key, Version  int16
	CorrelationID int32
	ClientID      string
}

// AppendRequest appends a whole frame that holds req, at the version set in it.
func AppendRequest(dst []byte, req kmsg.Request, correlationID int32, clientID string) ([]byte, error) {
	if len(clientID) > math.MaxInt16 {
		return nil, errTooLong("client id")
	}
	start := len(dst)
	header := RequestHeader{Key: req.Key(), Version: req.GetVersion(), CorrelationID: correlationID, ClientID: clientID}
	return finishFrame(req.AppendTo(header.AppendTo(dst, req.IsFlexible())), start, req.Key())
}

// AppendTo appends room for the frame's size, and the header. It is for callers
// that encode the body themselves, and then write the size over the first four bytes.
func (h RequestHeader) AppendTo(dst []byte, flexible bool) []byte {
	be := binary.BigEndian
	dst = be.AppendUint32(dst, 0)
	dst = be.AppendUint16(dst, uint16(h.Key))
	dst = be.AppendUint16(dst, uint16(h.Version))
	dst = be.AppendUint32(dst, uint32(h.CorrelationID))
	dst = append(be.AppendUint16(dst, uint16(len(h.ClientID))), h.ClientID...)
	if flexible {
		dst = append(dst, 0) // The header has no tagged fields.
	}
	return dst
}

// ParseRequestHeader splits a frame into its header and body, and returns an empty
// request of the header's key and version, on which to call ReadFrom(body). That is
// nil for an unknown key. Whether it serves the version is for the caller to check.
func ParseRequestHeader(frame []byte) (header RequestHeader, req kmsg.Request, body []byte, err error) {
	const fixedSize = 10
	if len(frame) < fixedSize {
		return header, nil, nil, fmt.Errorf("%w: a request of %d bytes has no room for a header", protocol.ErrMalformed, len(frame))
	}
	be := binary.BigEndian
	header = RequestHeader{Key: int16(be.Uint16(frame)), Version: int16(be.Uint16(frame[2:])), CorrelationID: int32(be.Uint32(frame[4:]))}
	idLength, body := max(int(int16(be.Uint16(frame[8:]))), 0), frame[fixedSize:]
	if idLength > len(body) {
		return header, nil, nil, fmt.Errorf("%w: the client id runs past the end of the request", protocol.ErrMalformed)
	}
	header.ClientID, body = string(body[:idLength]), body[idLength:]
	req = kmsg.RequestForKey(header.Key)
	if req == nil {
		return header, nil, body, nil
	}
	req.SetVersion(header.Version)
	if req.IsFlexible() {
		body, err = skipTags(body)
	}
	return header, req, body, err
}

// AppendResponse appends a whole frame that holds resp, at the version set in it.
func AppendResponse(dst []byte, resp kmsg.Response, correlationID int32) ([]byte, error) {
	return finishFrame(resp.AppendTo(AppendResponseHeader(dst, resp, correlationID)), len(dst), resp.Key())
}

// AppendResponseHeader is RequestHeader.AppendTo for a response of resp's key and version.
func AppendResponseHeader(dst []byte, resp kmsg.Response, correlationID int32) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, 0, 0, 0, 0), uint32(correlationID))
	if hasHeaderTags(resp) {
		dst = append(dst, 0)
	}
	return dst
}

// ParseResponse decodes a frame into resp, whose version must be set, and checks
// that it answers correlationID. The []byte fields of resp point into frame.
func ParseResponse(frame []byte, resp kmsg.Response, correlationID int32) (err error) {
	name := kmsg.NameForKey(resp.Key())
	if len(frame) < 4 {
		return fmt.Errorf("%w: a %s response of %d bytes has no room for a header", protocol.ErrMalformed, name, len(frame))
	}
	if got := int32(binary.BigEndian.Uint32(frame)); got != correlationID {
		return fmt.Errorf("%w: the response to %s request %d carries id %d", protocol.ErrMalformed, name, correlationID, got)
	}
	body := frame[4:]
	if hasHeaderTags(resp) {
		body, err = skipTags(body)
		if err != nil {
			return err
		}
	}
	// A broker refuses a version of ApiVersions in the only one that it is sure we can read.
	if kmsg.Key(resp.Key()) == kmsg.ApiVersions && len(body) >= 2 && protocol.Error(binary.BigEndian.Uint16(body)) == protocol.ErrUnsupportedVersion {
		resp.SetVersion(0)
	}
	if err := resp.ReadFrom(body); err != nil {
		return fmt.Errorf("%w: %s response v%d: %w", protocol.ErrMalformed, name, resp.GetVersion(), err)
	}
	return nil
}

// ApiVersions is read before versions are agreed, so its header never changes.
func hasHeaderTags(resp kmsg.Response) bool {
	return resp.IsFlexible() && kmsg.Key(resp.Key()) != kmsg.ApiVersions
}

func finishFrame(encoded []byte, start int, key int16) ([]byte, error) {
	if encoded == nil || int64(len(encoded)-start-4) > math.MaxInt32 {
		return nil, errTooLong("field of " + kmsg.NameForKey(key))
	}
	binary.BigEndian.PutUint32(encoded[start:], uint32(len(encoded)-start-4))
	return encoded, nil
}

func errTooLong(what string) error {
	return fmt.Errorf("a %s is too long for Kafka's protocol, whose strings hold %d bytes: %w", what, math.MaxInt16, protocol.ErrInvalidRequest)
}

var errTagsCut = fmt.Errorf("%w: the header's tagged fields run past the end", protocol.ErrMalformed)

func skipTags(data []byte) ([]byte, error) {
	ok := true
	next := func() uint64 {
		value, n := binary.Uvarint(data)
		ok = ok && n > 0
		data = data[max(n, 0):]
		return value
	}
	for count := next(); ok && count > 0; count-- {
		_, size := next(), next()
		if size > uint64(len(data)) {
			return nil, errTagsCut
		}
		data = data[size:]
	}
	if !ok {
		return nil, errTagsCut
	}
	return data, nil
}
