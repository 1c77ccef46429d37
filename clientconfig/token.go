package clientconfig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/protocol"
)

// maxTokenSize is all that Kafka reads before authentication.
const maxTokenSize = 512 << 10

type tokenSource = func(context.Context) (string, error)

func fixedToken(token string) tokenSource {
	return func(context.Context) (string, error) { return token, nil }
}

// tokenFromFile reads the file each time, since whoever wrote it replaces it.
func tokenFromFile(path string) tokenSource {
	return func(context.Context) (string, error) {
		f, err := os.Open(path)
		if err != nil {
			return "", fmt.Errorf("%w: %w", protocol.ErrSASLAuthenticationFailed, err)
		}
		defer f.Close()
		token, err := io.ReadAll(io.LimitReader(f, maxTokenSize+1))
		switch {
		case err == nil && len(token) == 0:
			err = fmt.Errorf("%s is empty", path) // That may last only while it is rewritten.
		case len(token) > maxTokenSize:
			err = fmt.Errorf("%w: %s is over %d bytes, too large for a token", protocol.ErrSASLAuthenticationFailed, path, maxTokenSize)
		}
		return strings.TrimSpace(string(token)), err
	}
}

// A provider fetches tokens from an identity provider, one for all connections.
type provider struct {
	grant *clientcredentials.Config
	// secrets has the request's further parameters, which may be in files that are replaced.
	secrets map[string]tokenSource
	client  *http.Client

	lock      core.Lock // Its holder owns the fields below, and the grant's parameters.
	current   *oauth2.Token
	refreshAt time.Time
}

func (p *provider) token(ctx context.Context) (string, error) {
	if err := p.lock.Lock(ctx); err != nil {
		return "", err
	}
	defer p.lock.Unlock()
	if time.Now().Before(p.refreshAt) {
		return p.current.AccessToken, nil
	}
	fresh, err := p.fetch(ctx)
	switch {
	case err == nil:
		// Sessions are renewed after three quarters of what was left of their token, and must find a new one.
		p.current, p.refreshAt = fresh, time.Now().Add(time.Minute)
		if !fresh.Expiry.IsZero() {
			p.refreshAt = time.Now().Add(time.Until(fresh.Expiry) / 3 * 2)
		}
	case p.current == nil || !time.Now().Before(p.current.Expiry):
		return "", withoutBody(err)
	}
	return p.current.AccessToken, nil
}

func (p *provider) fetch(ctx context.Context) (*oauth2.Token, error) {
	for name, source := range p.secrets {
		secret, err := source(ctx)
		if err != nil {
			return nil, err
		}
		p.grant.EndpointParams.Set(name, secret)
	}
	return p.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, p.client))
}

// withoutBody drops the text of the provider's answer, which may repeat the request.
func withoutBody(err error) error {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return err
	}
	status := refusal.Response.StatusCode
	err = fmt.Errorf("the identity provider answers %d %s, with the error %.60q", status, http.StatusText(status), refusal.ErrorCode)
	if status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests {
		return fmt.Errorf("%w: %w; check the endpoint, the client id and the secret", protocol.ErrSASLAuthenticationFailed, err)
	}
	return err
}
