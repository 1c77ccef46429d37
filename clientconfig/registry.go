package clientconfig

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ottla/ottla/schema"
)

const (
	registryPrefix = "schema.registry."
	userInfo       = "basic.auth.user.info"
	bearerEndpoint = "bearer.auth.issuer.endpoint.url"
)

// loadRegistry comes before the brokers' login is taken, which the registry's may inherit.
//
// Many files have these settings for programs that use no registry, some with their
// placeholders still in. So a bad one is only a warning here, and fails each request.
func loadRegistry(l *loader) schema.Config {
	names := &loader{}
	readRegistry(names, names)
	own := &loader{settings: map[string]setting{}, logger: l.logger}
	for _, name := range registryNames(names.asked) {
		usual := usualName(strings.TrimPrefix(name, registryPrefix))
		_, stated := l.settings[name]
		if s, _ := l.take(name); stated {
			own.put(own.settings, usual, s)
		}
	}
	cfg := readRegistry(own, &loader{settings: maps.Clone(l.settings), logger: l.logger})
	for name := range unsafeToIgnore {
		if s := l.settings[registryPrefix+name]; s.value != "" {
			delete(l.settings, registryPrefix+name)
			own.fail(s.name, "Ottla does not implement this, and to ignore it would be unsafe")
		}
	}
	l.warnings = append(l.warnings, own.warnings...)
	l.securityWarnings = append(l.securityWarnings, own.securityWarnings...)
	for _, problem := range own.problems {
		l.warnings = append(l.warnings, problem.Error()+"; until then the schema registry cannot be used")
	}
	if err := errors.Join(own.problems...); err != nil {
		return schema.Config{URL: cfg.URL, Token: func(context.Context) (string, error) { return "", err }}
	}
	return cfg
}

// registryNames returns each way to write the registry's settings. Only those of its logins can do without the prefix.
func registryNames(usual []string) (names []string) {
	for _, name := range usual {
		names = append(names, registryPrefix+name)
		if strings.Contains(name, ".auth.") {
			names = append(names, name)
		}
	}
	for alias, name := range aliases {
		if slices.Contains(usual, name) {
			names = append(names, registryPrefix+alias)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// readRegistry takes the settings, which are without their prefix. Brokers has those that it may inherit.
func readRegistry(l, brokers *loader) (cfg schema.Config) {
	cfg.URL = l.text("url")
	cfg.RequestTimeout = max(l.millis("request.timeout.ms", 0), l.millis("http.read.timeout.ms", 0))
	readBasicLogin(l, brokers, &cfg)
	readBearerLogin(l, brokers, &cfg)
	if cfg.Username != "" && cfg.Token != nil {
		l.fail("schema.registry.url", "it has both a basic and a bearer login: keep one")
	}
	plain := strings.Contains(strings.ToLower(cfg.URL), "http://")
	if plain && (cfg.Username != "" || cfg.Token != nil) {
		l.warnOfSecurity("schema.registry.url", "without https, the login is sent for anyone on the network to read")
	}

	// What is left is for TLS.
	stated := len(l.settings) > 0
	earlier := len(l.securityWarnings)
	secure, update := loadTLS(l)
	for _, warnings := range [][]string{l.securityWarnings[earlier:], l.warnings} {
		for i := range warnings {
			warnings[i] = strings.NewReplacer("the brokers'", "the registry's", "a broker", "the registry").Replace(warnings[i])
		}
	}
	switch {
	case stated && plain:
		l.warnOfSecurity("schema.registry.url", "it starts with http://, so the registry's TLS settings are ignored")
	case stated:
		cfg.TLS, cfg.UpdateTLS = secure, update
	}
	return cfg
}

func readBasicLogin(l, brokers *loader, cfg *schema.Config) {
	name := l.nameOf(userInfo)
	info := l.text(userInfo)
	source, _ := choose(l, "basic.auth.credentials.source", map[string]string{"URL": "URL", "USER_INFO": "USER_INFO", "SASL_INHERIT": "SASL_INHERIT"})
	switch {
	case source == "URL" || source == "" && info == "":
	case source == "SASL_INHERIT":
		cfg.Username, cfg.Password = brokers.text("sasl.username"), brokers.text("sasl.password")
		if cfg.Username == "" {
			l.fail("basic.auth.credentials.source", "SASL_INHERIT needs a SASL user name and password")
		}
	default:
		var found bool
		cfg.Username, cfg.Password, found = strings.Cut(info, ":")
		if !found || cfg.Username == "" {
			l.fail(name, "write it as USER:PASSWORD, or KEY:SECRET")
		}
	}
}

func readBearerLogin(l, brokers *loader, cfg *schema.Config) {
	const (
		static    = "STATIC_TOKEN"
		fetched   = "OAUTHBEARER"
		inherited = "SASL_OAUTHBEARER_INHERIT"
	)
	source, _ := choose(l, "bearer.auth.credentials.source", map[string]string{static: static, fetched: fetched, inherited: inherited})
	token := l.text("bearer.auth.token")
	o := oauthSettings{endpointName: l.nameOf(bearerEndpoint)}
	o.config.TokenURL, o.config.Scopes = l.text(bearerEndpoint), strings.Fields(l.text("bearer.auth.scope"))
	o.config.ClientID, o.config.ClientSecret = l.text("bearer.auth.client.id"), l.text("bearer.auth.client.secret")
	switch {
	case source == static && token == "":
		l.fail("bearer.auth.token", "STATIC_TOKEN needs it")
	case source == static || source == "" && token != "":
		cfg.Token = func(context.Context) (string, error) { return token, nil }
	case source == inherited:
		o = takeSASL(brokers).oauth
		cfg.Token = o.tokens(l)
	case source == "" && o.config.TokenURL == "":
	case o.config.ClientID == "" || o.config.ClientSecret == "":
		l.fail(o.endpointName, "it needs bearer.auth.client.id and bearer.auth.client.secret")
	default:
		cfg.Token = o.tokens(l)
	}
	// Confluent Cloud wants these two beside a token.
	for header, value := range map[string]string{
		"Target-Sr-Cluster":          cmp.Or(l.text("bearer.auth.logical.cluster"), o.extensions["logicalCluster"]),
		"Confluent-Identity-Pool-Id": cmp.Or(l.text("bearer.auth.identity.pool.id"), o.extensions["identityPoolId"]),
	} {
		if value == "" {
			continue
		}
		if cfg.Header == nil {
			cfg.Header = http.Header{}
		}
		cfg.Header.Set(header, value)
	}
}
