package clientconfig

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/keystore"
	"github.com/ottla/ottla/internal/properties"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

const (
	endpointSetting = "sasl.oauthbearer.token.endpoint.url"
	maxTokenSize    = 512 << 10 // Kafka reads no more before authentication
)

type oauthSettings struct {
	grant      clientcredentials.Config
	extensions map[string]string
	roots      keystore.Store
}

func (l *loader) takeOAuth() oauthSettings {
	// These classes of Java's do what this file does.
	for _, name := range []string{"sasl.login.callback.handler.class", "sasl.oauthbearer.jwt.retriever.class"} {
		known := []string{"", "OAuthBearerLoginCallbackHandler", "DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever"}
		if s, _ := l.take(name); !slices.Contains(known, className(s.value)) {
			l.refuse(s, "Ottla cannot run a Java class: remove it, and set ottla.Config.SASL in code")
		}
	}
	o := oauthSettings{
		grant: clientcredentials.Config{
			TokenURL: l.text(endpointSetting), Scopes: strings.Fields(l.text("sasl.oauthbearer.scope")),
			ClientID: l.text("sasl.oauthbearer.client.id"), ClientSecret: l.text("sasl.oauthbearer.client.secret"),
		},
		extensions: map[string]string{},
		roots:      keystore.Store{Location: l.text("https.ca.location"), Password: l.text(providerCAPassword)},
	}
	for _, extension := range properties.List(l.text("sasl.oauthbearer.extensions")) {
		name, value, _ := strings.Cut(extension, "=")
		o.extensions[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return o
}

func (l *loader) oauthBearer(o oauthSettings) sasl.Mechanism {
	if host, _, err := net.SplitHostPort(o.grant.TokenURL); err == nil && (host == "localhost" || net.ParseIP(host).IsLoopback()) {
		o.grant.TokenURL = "http://" + o.grant.TokenURL // So librdkafka reads it, and Google's guide relies on that.
	}
	endpoint, err := url.Parse(o.grant.TokenURL)
	switch {
	case err == nil && endpoint.Scheme == "file":
		return sasl.OAuthBearer(tokenFromFile(filePath(endpoint)), o.extensions)
	case err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http":
		l.fail(endpointSetting, "OAUTHBEARER needs it, as the https: URL of an identity provider or the file: URL of a token")
		return nil
	case o.grant.ClientID == "" || o.grant.ClientSecret == "":
		l.fail(endpointSetting, "it needs sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, or clientId and clientSecret in sasl.jaas.config")
		return nil
	case endpoint.Scheme == "http":
		l.warn(endpointSetting, "without https, the client secret is sent for anyone on the network to read")
	}
	// Tokens are fetched minutes apart, and nothing would close an idle connection.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: new(tls.Config)}
	if o.roots.IsSet() {
		transport.TLSClientConfig.RootCAs, err = o.roots.Roots()
		if err != nil {
			l.fail("the identity provider's trust store", "%w", err)
		}
	}
	p := &provider{grant: &o.grant, client: &http.Client{Transport: wholeSeconds{transport}}, turn: core.NewLock()}
	return sasl.OAuthBearer(p.token, o.extensions)
}

func filePath(u *url.URL) string {
	path := cmp.Or(u.Opaque, u.Path)
	if len(path) > 2 && path[0] == '/' && path[2] == ':' { // file:///C:/token
		return path[1:]
	}
	return path
}

// tokenFromFile reads the file each time, since whoever wrote it replaces it.
func tokenFromFile(path string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) {
		f, err := os.Open(path)
		if err != nil {
			return "", fmt.Errorf("%w: %w", protocol.ErrSASLAuthenticationFailed, err)
		}
		defer f.Close()
		token, err := io.ReadAll(io.LimitReader(f, maxTokenSize+1))
		switch {
		case err == nil && len(token) == 0:
			err = fmt.Errorf("%s is empty", path) // perhaps for a moment, while it is rewritten
		case len(token) > maxTokenSize:
			err = fmt.Errorf("%w: %s is over %d bytes, too large for a token", protocol.ErrSASLAuthenticationFailed, path, maxTokenSize)
		}
		return string(token), err
	}
}

// provider fetches tokens by OAuth's client credentials grant, one for all connections.
type provider struct {
	grant  *clientcredentials.Config
	client *http.Client

	turn      core.Lock // Its holder owns the fields below.
	current   *oauth2.Token
	refreshAt time.Time
}

func (p *provider) token(ctx context.Context) (string, error) {
	if err := p.turn.Lock(ctx); err != nil {
		return "", err
	}
	defer p.turn.Unlock()
	if time.Now().Before(p.refreshAt) {
		return p.current.AccessToken, nil
	}
	fresh, err := p.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, p.client))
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
