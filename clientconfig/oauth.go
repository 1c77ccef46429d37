package clientconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/ottla/ottla/internal/keystore"
	"github.com/ottla/ottla/internal/properties"
	"github.com/ottla/ottla/sasl"
	"github.com/ottla/ottla/sasl/oauth"
)

const (
	endpointSetting = "sasl.oauthbearer.token.endpoint.url"
	providerCAFile  = "https.ca.location"
	providerCAText  = "https.ca.pem"
)

type oauthSettings struct {
	// endpointName and rootsName are as the settings were written, for messages.
	endpointName, rootsName string

	// accessToken, if set, needs no identity provider.
	accessToken oauth.Source
	config      oauth.Config
	jwtBearer   bool
	assertion   assertionSettings
	extensions  map[string]string
	roots       keystore.Store
}

func takeOAuth(l *loader, classes javaClasses) oauthSettings {
	o := oauthSettings{
		endpointName: l.nameOf(endpointSetting),
		rootsName:    cmp.Or(l.settings[providerCAFile].name, l.settings[providerCAText].name),
		extensions:   map[string]string{},
	}
	o.config = oauth.Config{
		TokenURL: l.text(endpointSetting), Scopes: strings.Fields(l.text("sasl.oauthbearer.scope")),
		ClientID: l.text("sasl.oauthbearer.client.id"), ClientSecret: l.text("sasl.oauthbearer.client.secret"),
		Parameters: map[string]oauth.Source{},
	}
	o.jwtBearer, _ = choose(l, "sasl.oauthbearer.grant.type", map[string]bool{"client_credentials": false, "urn:ietf:params:oauth:grant-type:jwt-bearer": true})
	o.jwtBearer = o.jwtBearer || classes.has(jwtBearerRetriever)
	o.assertion = takeAssertion(l)
	o.roots = keystore.Store{Location: l.text(providerCAFile), Certificates: l.text(providerCAText), Password: l.text(providerCAPassword)}
	for _, extension := range properties.List(l.text("sasl.oauthbearer.extensions")) {
		name, value, _ := strings.Cut(extension, "=")
		o.extensions[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	takeStrimziGrant(l, &o)
	return o
}

func oauthBearer(l *loader, o oauthSettings) sasl.Mechanism {
	tokens := o.tokens(l)
	if tokens == nil {
		return nil
	}
	return sasl.OAuthBearer(tokens, o.extensions)
}

// tokens returns nil after a failure.
func (o oauthSettings) tokens(l *loader) oauth.Source {
	if o.accessToken != nil {
		return o.accessToken
	}
	cfg := o.config
	if host, _, err := net.SplitHostPort(cfg.TokenURL); err == nil && (host == "localhost" || net.ParseIP(host).IsLoopback()) {
		cfg.TokenURL = "http://" + cfg.TokenURL // So librdkafka reads it, and Google's guide relies on that.
	}
	endpoint, err := url.Parse(cfg.TokenURL)
	switch {
	case err == nil && endpoint.Scheme == "file":
		return oauth.File(filePath(endpoint))
	case err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http":
		l.fail(o.endpointName, "OAUTHBEARER needs a token endpoint, as the https: URL of an identity provider or the file: URL of a token")
		return nil
	case !o.addProof(l, &cfg):
		return nil
	case endpoint.Scheme == "http":
		l.warnOfSecurity(o.endpointName, "without https, the client secret or assertion is sent for anyone on the network to read")
	}
	cfg.Transport = o.transport(l)
	tokens, err := oauth.Tokens(cfg)
	if err != nil {
		l.fail(o.endpointName, "%w", err)
	}
	return tokens
}

// addProof chooses how the client proves who it is, in the order of Java's client, and reports whether there is a way.
func (o oauthSettings) addProof(l *loader, cfg *oauth.Config) bool {
	switch a := o.assertion; {
	case o.jwtBearer:
		cfg.ClientID, cfg.ClientSecret = "", "" // Java's client sends the assertion alone.
		cfg.GrantAssertion = a.source(l)
		return cfg.GrantAssertion != nil
	case a.file != "" || a.signed.Issuer != "" || a.hasKey() && cfg.ClientSecret == "":
		cfg.ClientSecret, cfg.ClientAssertion = "", a.source(l)
		return cfg.ClientAssertion != nil
	case a.hasKey():
		l.warn(a.keyName, "it is ignored and the client secret is used, as in Java, since %sclaim.iss is not set", assertionPrefix)
	}
	if cfg.ClientID == "" || cfg.ClientSecret == "" && !hasStrimziSecret(cfg) {
		l.fail(o.endpointName, "the token endpoint needs sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, "+
			"or the same as options of sasl.jaas.config, or a key in %s", assertionKeyFile)
		return false
	}
	return true
}

// transport returns nil if the system's CAs are the ones to trust.
func (o oauthSettings) transport(l *loader) http.RoundTripper {
	roots := watchRoots(l, o.rootsName, o.roots)
	if roots == nil {
		return nil
	}
	return trusting(roots)
}

// trusting sends each request on a connection of its own, which trusts the CAs of that moment.
type trusting func() *x509.CertPool

func (roots trusting) RoundTrip(req *http.Request) (*http.Response, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots()}}
	return transport.RoundTrip(req)
}

func filePath(u *url.URL) string {
	path := cmp.Or(u.Opaque, u.Path)
	if len(path) > 2 && path[0] == '/' && path[2] == ':' { // Windows writes file:///C:/token.
		return path[1:]
	}
	return path
}
