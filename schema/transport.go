package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

// maxResponse leaves room for a list of some hundred thousand subjects.
const maxResponse = 32 << 20

// transport sends a request to each of the registry's addresses until one answers.
type transport struct {
	addresses []address
	// preferred is the index of the address that answered last.
	preferred atomic.Int32
	http      *connections
}

type address struct {
	name   string // The name has no login in it.
	client *sr.Client
}

func newTransport(c Config) (*transport, error) {
	urls, err := c.urls()
	if err != nil {
		return nil, err
	}
	t := &transport{http: newConnections(c)}
	httpClient := &http.Client{
		Transport: boundedResponses{t.http},
		Timeout:   cmp.Or(c.RequestTimeout, 10*time.Second),
		// A redirect would take the login and the request to a place that the user did not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	for _, u := range urls {
		name := withoutLogins([]*url.URL{u})
		client, err := sr.NewClient(sr.URLs(name), sr.HTTPClient(httpClient), sr.UserAgent("ottla"), sr.PreReq(c.authorizer(u.User)))
		if err != nil {
			return nil, err
		}
		t.addresses = append(t.addresses, address{name, client})
	}
	return t, nil
}

// authorizer returns what adds the login to a request. The Config's own goes before one in the URL.
func (c Config) authorizer(inURL *url.Userinfo) func(*http.Request) error {
	header := c.Header.Clone()
	return func(r *http.Request) error {
		for name, values := range header {
			r.Header[http.CanonicalHeaderKey(name)] = values
		}
		switch {
		case c.Token != nil:
			token, err := c.Token(r.Context())
			if err != nil {
				return fmt.Errorf("get a bearer token: %w", err)
			}
			r.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
		case c.Username != "":
			r.SetBasicAuth(c.Username, c.Password)
		case inURL != nil:
			password, _ := inURL.Password()
			r.SetBasicAuth(inURL.Username(), password)
		}
		return nil
	}
}

type boundedResponses struct{ next http.RoundTripper }

func (b boundedResponses) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxResponse)
	}
	return response, err
}

// do sends a request. The path may end in a query.
func (t *transport) do(ctx context.Context, method, path string, body, into any) error {
	path, rawQuery, _ := strings.Cut(path, "?")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return err
	}
	first := int(t.preferred.Load())
	for i := range t.addresses {
		index := (first + i) % len(t.addresses)
		to := t.addresses[index]
		err = to.client.Do(sr.WithParams(ctx, sr.RawParams(query)), method, path, body, into)
		if err != nil && ctx.Err() != nil {
			return fmt.Errorf("wait for the registry at %s: %w", to.name, ctx.Err())
		}
		err = to.classify(err)
		if !errors.Is(err, ErrUnavailable) {
			t.preferred.Store(int32(index))
			break
		}
	}
	return err
}

func (a address) classify(err error) error {
	if err == nil {
		return nil
	}
	response, answered := errors.AsType[*sr.ResponseError](err)
	if !answered {
		if cause, ok := errors.AsType[*url.Error](err); ok {
			err = cause.Err
		}
		// The cause is not wrapped: a request's timeout would pass for the end of the caller's context.
		return fmt.Errorf("%w at %s: %s", ErrUnavailable, a.name, err.Error())
	}
	refusal := &Error{Status: response.StatusCode, Code: response.ErrorCode, Message: fmt.Sprintf("%.4000s", response.Message)}
	if refusal.Code == 0 {
		refusal.Message = fmt.Sprintf("%.200q", response.Raw)
	}
	if errors.Is(refusal, ErrUnavailable) {
		return fmt.Errorf("%w at %s: %w", ErrUnavailable, a.name, refusal)
	}
	return refusal
}
