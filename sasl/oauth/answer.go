package oauth

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"strconv"
)

// tolerant rewrites the answers that Java's client takes and package oauth2 does not.
// Google's servers give both kinds: a fraction in expires_in, and an id_token alone.
type tolerant struct{ next http.RoundTripper }

func (t tolerant) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 2*maxTokenSize))
	if err != nil {
		return nil, err
	}
	body = rewriteAnswer(body)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return resp, nil
}

// rewriteAnswer leaves what it cannot read to package oauth2, which has the better error.
func rewriteAnswer(body []byte) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(body, &fields) != nil {
		return body
	}
	if fields["access_token"] == nil && fields["id_token"] != nil {
		fields["access_token"] = fields["id_token"]
	}
	if seconds, ok := wholeSeconds(fields["expires_in"]); ok {
		fields["expires_in"] = strconv.AppendFloat(nil, seconds, 'f', 0, 64)
	}
	rewritten, _ := json.Marshal(fields) // It has just been read as JSON.
	return rewritten
}

func wholeSeconds(field json.RawMessage) (seconds float64, ok bool) {
	var number json.Number
	if json.Unmarshal(field, &number) != nil {
		return 0, false
	}
	seconds, err := number.Float64()
	if seconds != 0 && math.Floor(seconds) == 0 {
		seconds = -1 // Zero would mean that the token never expires.
	}
	return math.Floor(seconds), err == nil
}
