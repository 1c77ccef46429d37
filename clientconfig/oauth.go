package clientconfig

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/keystore"
	"github.com/ottla/ottla/internal/properties"
	"github.com/ottla/ottla/sasl"
)

const (
	endpointSetting = "sasl.oauthbearer.token.endpoint.url"
	providerCAFile  = "https.ca.location"
	providerCAText  = "https.ca.pem"
)

// oauthClasses are the Java classes whose work this file does.
var oauthClasses = []string{
	"OAuthBearerLoginCallbackHandler", "DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever",
	"JaasClientOauthLoginCallbackHandler",
}

type oauthSettings struct {
	// endpointName and rootsName are as the settings were written, for messages.
	endpointName, rootsName string

	// accessToken, if set, needs no identity provider.
	accessToken tokenSource
	grant       clientcredentials.Config
	secrets     map[string]tokenSource
	extensions  map[string]string
	roots       keystore.Store
}

func takeOAuth(l *loader) oauthSettings {
	for _, name := range []string{"sasl.login.callback.handler.class", "sasl.oauthbearer.jwt.retriever.class"} {
		if s, ok := l.take(name); ok && !slices.Contains(oauthClasses, className(s.value)) {
			l.refuse(s, "Ottla cannot run a Java class: "+mechanismInCode)
		}
	}
	o := oauthSettings{
		endpointName: l.nameOf(endpointSetting),
		rootsName:    cmp.Or(l.settings[providerCAFile].name, l.settings[providerCAText].name),
		secrets:      map[string]tokenSource{},
		extensions:   map[string]string{},
	}
	o.grant = clientcredentials.Config{
		TokenURL: l.text(endpointSetting), Scopes: strings.Fields(l.text("sasl.oauthbearer.scope")),
		ClientID: l.text("sasl.oauthbearer.client.id"), ClientSecret: l.text("sasl.oauthbearer.client.secret"),
		EndpointParams: url.Values{},
	}
	o.roots = keystore.Store{Location: l.text(providerCAFile), Certificates: l.text(providerCAText), Password: l.text(providerCAPassword)}
	for _, extension := range properties.List(l.text("sasl.oauthbearer.extensions")) {
		name, value, _ := strings.Cut(extension, "=")
		o.extensions[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	takeStrimziGrant(l, &o)
	return o
}

func oauthBearer(l *loader, o oauthSettings) sasl.Mechanism {
	if o.accessToken != nil {
		return sasl.OAuthBearer(o.accessToken, o.extensions)
	}
	if host, _, err := net.SplitHostPort(o.grant.TokenURL); err == nil && (host == "localhost" || net.ParseIP(host).IsLoopback()) {
		o.grant.TokenURL = "http://" + o.grant.TokenURL // So librdkafka reads it, and Google's guide relies on that.
	}
	endpoint, err := url.Parse(o.grant.TokenURL)
	switch {
	case err == nil && endpoint.Scheme == "file":
		return sasl.OAuthBearer(tokenFromFile(filePath(endpoint)), o.extensions)
	case err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http":
		l.fail(o.endpointName, "OAUTHBEARER needs a token endpoint, as the https: URL of an identity provider or the file: URL of a token")
		return nil
	case o.grant.ClientID == "" || o.grant.ClientSecret == "" && len(o.secrets) == 0:
		l.fail(o.endpointName, "the token endpoint needs sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, or the same as options of sasl.jaas.config")
		return nil
	case endpoint.Scheme == "http":
		l.warnOfSecurity(o.endpointName, "without https, the client secret is sent for anyone on the network to read")
	}
	if o.grant.ClientSecret == "" {
		o.grant.AuthStyle = oauth2.AuthStyleInParams // There is no password for a header to carry.
	}
	p := &provider{grant: &o.grant, secrets: o.secrets, client: providerClient(l, o), lock: core.NewLock()}
	return sasl.OAuthBearer(p.token, o.extensions)
}

func providerClient(l *loader, o oauthSettings) *http.Client {
	// Tokens are fetched minutes apart, and nothing would close an idle connection.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: new(tls.Config)}
	if o.roots.IsSet() && o.roots.Location != systemRoots {
		var err error
		transport.TLSClientConfig.RootCAs, err = o.roots.Roots()
		if err != nil {
			l.fail(o.rootsName, "the identity provider's trust store: %w", err)
		}
	}
	return &http.Client{Transport: wholeSeconds{transport}}
}

func filePath(u *url.URL) string {
	path := cmp.Or(u.Opaque, u.Path)
	if len(path) > 2 && path[0] == '/' && path[2] == ':' { // Windows writes file:///C:/token.
		return path[1:]
	}
	return path
}
