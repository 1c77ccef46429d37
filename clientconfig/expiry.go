package clientconfig

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"strconv"
)

// wholeSeconds rounds down the expires_in of a token server's answer. Google's
// server for Kafka sends a fraction, on which package oauth2 fails.
type wholeSeconds struct{ next http.RoundTripper }

func (w wholeSeconds) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 2*maxTokenSize))
	if err != nil {
		return nil, err
	}
	body = roundExpiry(body)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return resp, nil
}

// roundExpiry leaves what it cannot read to package oauth2, which has the better error.
func roundExpiry(body []byte) []byte {
	var fields map[string]json.RawMessage
	var expiry json.Number
	if json.Unmarshal(body, &fields) != nil || json.Unmarshal(fields["expires_in"], &expiry) != nil {
		return body
	}
	seconds, err := expiry.Float64()
	if err != nil {
		return body
	}
	if seconds != 0 && math.Floor(seconds) == 0 {
		seconds = -1 // Zero would mean that the token never expires.
	}
	fields["expires_in"] = strconv.AppendFloat(nil, math.Floor(seconds), 'f', 0, 64)
	rounded, _ := json.Marshal(fields) // It has just been read as JSON.
	return rounded
}
