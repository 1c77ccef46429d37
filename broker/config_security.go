package broker

// A security setting applies to every listener, unless the listener has its own
// under listener.name.LISTENER.SETTING. One of SASL can also be given for a single
// mechanism, under listener.name.LISTENER.MECHANISM.SETTING.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/internal/properties"
)

const (
	listenerPrefix = "listener.name."
	// initialUserPrefix is followed by a user's name. The value is the password.
	initialUserPrefix = "scram.user."

	defaultTLSVersions = "TLSv1.2,TLSv1.3"

	clientAuthSetting = "ssl.client.auth"
	jaasSetting       = "sasl.jaas.config"

	kafkaOAuth        = "org.apache.kafka.common.security.oauthbearer."
	signedValidator   = kafkaOAuth + "OAuthBearerValidatorCallbackHandler"
	unsignedValidator = kafkaOAuth + "internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler"
)

func allMechanisms() []string {
	return []string{auth.Plain, auth.SCRAMSHA256, auth.SCRAMSHA512, auth.OAuthBearer}
}

// accessSettings apply to the whole node.
type accessSettings struct {
	authorizer    string // "" for none
	superUsers    string
	allowUnruled  bool
	maxTokenBytes int
	failureDelay  time.Duration
	initialUsers  map[string]string // passwords by name
}

func (s *accessSettings) table() []setting {
	return []setting{
		{"authorizer.class.name", "", oneOf(&s.authorizer, "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer")},
		{"super.users", "", text(&s.superUsers)},
		{"allow.everyone.if.no.acl.found", "false", boolean(&s.allowUnruled)},
		{"sasl.server.max.receive.size", "524288", integer(&s.maxTokenBytes, 1024, 8<<20)},
		{"connection.failed.authentication.delay.ms", "100", millis(&s.failureDelay, 0)},
	}
}

type tlsSettings struct {
	given      map[string]string // what package keystore reads
	clientAuth string
	names      auth.NameRules
}

func (s *tlsSettings) table() []setting {
	var unread string
	return []setting{
		{"ssl.keystore.type", "", text(&unread)},
		{"ssl.keystore.location", "", text(&unread)},
		{"ssl.keystore.password", "", secret()},
		{"ssl.keystore.key", "", secret()},
		{"ssl.keystore.certificate.chain", "", secret()},
		{"ssl.key.password", "", secret()},
		{"ssl.truststore.type", "", text(&unread)},
		{"ssl.truststore.location", "", text(&unread)},
		{"ssl.truststore.password", "", secret()},
		{"ssl.truststore.certificates", "", secret()},
		{"ssl.enabled.protocols", defaultTLSVersions, text(&unread)},
		{"ssl.cipher.suites", "", text(&unread)},
		{clientAuthSetting, "none", oneOf(&s.clientAuth, "none", "requested", "required")},
		{"ssl.principal.mapping.rules", "DEFAULT", parser{kmsg.ConfigTypeString, func(value string) (err error) {
			s.names, err = auth.ParseNameRules(cmp.Or(value, "DEFAULT"))
			return err
		}}},
	}
}

type saslSettings struct {
	enabled    []string
	mechanisms map[string]*mechanismSettings
}

func (s *saslSettings) table() []setting {
	return []setting{{"sasl.enabled.mechanisms", "", parser{kmsg.ConfigTypeList, func(value string) error {
		for _, name := range splitList(strings.ToUpper(value)) {
			if !slices.Contains(allMechanisms(), name) {
				return errors.New("this broker's mechanisms are " + strings.Join(allMechanisms(), ", "))
			}
			if !slices.Contains(s.enabled, name) {
				s.enabled = append(s.enabled, name)
			}
		}
		return nil
	}}}}
}

type mechanismSettings struct {
	login       properties.Login
	maxLifetime time.Duration
	validator   string
	passwords   auth.Passwords

	tokens                 auth.Tokens
	keySource              *url.URL
	keyMaxAge              time.Duration
	skewSeconds            int
	anyAudience, anyIssuer bool
}

func (s *mechanismSettings) table() []setting {
	return []setting{
		{jaasSetting, "", parser{kmsg.ConfigTypePassword, func(value string) (err error) {
			s.login, err = properties.JAAS(value)
			return err
		}}},
		{"connections.max.reauth.ms", "0", millis(&s.maxLifetime, 0)},
		{"sasl.server.callback.handler.class", "", oneOf(&s.validator, signedValidator, unsignedValidator, kafkaOAuth+"secured.OAuthBearerValidatorCallbackHandler")},
		{"sasl.oauthbearer.jwks.endpoint.url", "", parser{kmsg.ConfigTypeString, func(value string) (err error) {
			s.keySource, err = auth.ParseKeySource(value)
			return err
		}}},
		{"sasl.oauthbearer.jwks.endpoint.refresh.ms", "3600000", millis(&s.keyMaxAge, 1)},
		{"sasl.oauthbearer.expected.issuer", "", text(&s.tokens.Issuer)},
		{"sasl.oauthbearer.expected.audience", "", list(&s.tokens.Audiences)},
		{"sasl.oauthbearer.allow.unverified.issuer", "false", boolean(&s.anyIssuer)},
		{"sasl.oauthbearer.allow.unverified.audience", "false", boolean(&s.anyAudience)},
		{"sasl.oauthbearer.sub.claim.name", "sub", text(&s.tokens.UserClaim)},
		{"sasl.oauthbearer.clock.skew.seconds", "30", integer(&s.skewSeconds, 0, math.MaxInt32)},
	}
}

// listenerTable has the settings that a listener can have its own value for.
func listenerTable() []setting {
	return slices.Concat(new(tlsSettings).table(), new(saslSettings).table(), new(mechanismSettings).table())
}

func secret() parser { return parser{kmsg.ConfigTypePassword, func(string) error { return nil }} }

// isSecret goes by the name alone, so that it holds under any prefix and for names that the broker lacks.
func isSecret(name string) bool {
	return strings.HasPrefix(name, initialUserPrefix) || slices.ContainsFunc(
		[]string{"password", "secret", "passphrase", "jaas", "store.key", "store.certificate"},
		func(part string) bool { return strings.Contains(strings.ToLower(name), part) })
}

// mayHoldSecret adds URLs, which can carry a password or a key, but which Kafka describes to those who may ask.
func mayHoldSecret(name string) bool { return isSecret(name) || strings.HasSuffix(name, ".url") }

// under returns given, with the settings that have a prefix in place of their namesakes.
func under(given map[string]string, prefix string) map[string]string {
	own := maps.Clone(given)
	for name, value := range given {
		if plain, ok := strings.CutPrefix(name, prefix); ok {
			own[plain] = value
		}
	}
	return own
}

func prefixOf(listener string) string { return listenerPrefix + strings.ToLower(listener) + "." }

// secure fills in a listener's TLS and SASL.
func (s *settings) secure(l *listenerSettings) error {
	s.warnOfUnusedSecurityOn(l)
	given := under(s.given, prefixOf(l.name))
	var problems []error
	if l.hasTLS() {
		problems = append(problems, s.secureWithTLS(l, given))
	}
	if l.hasSASL() {
		problems = append(problems, s.secureWithSASL(l, given))
	}
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("the listener %s: %w", l.name, err)
	}
	return nil
}

func (s *settings) secureWithTLS(l *listenerSettings, given map[string]string) error {
	l.tls.given = given
	if err := parseRows(l.tls.table(), given); err != nil {
		return err
	}
	if own := prefixOf(l.name) + clientAuthSetting; l.hasSASL() && l.tls.clientAuth != "none" && s.given[own] == "" {
		l.tls.clientAuth = "none"
		s.warn("as in Kafka, %s does not apply to the listener %s, which has SASL; set %s to ask for certificates there too", clientAuthSetting, l.name, own)
	}
	switch {
	case given["ssl.keystore.location"] == "" && given["ssl.keystore.key"] == "":
		return errors.New("TLS needs a certificate and its key: set ssl.keystore.location to a PEM, PKCS#12 or JKS file")
	case l.tls.clientAuth != "none" && given["ssl.truststore.location"] == "" && given["ssl.truststore.certificates"] == "":
		// Java would trust the public authorities, and so anyone who has a web site.
		return errors.New("ssl.client.auth needs the authority that signs the clients' certificates: set ssl.truststore.location")
	}
	return nil
}

func (s *settings) secureWithSASL(l *listenerSettings, given map[string]string) error {
	if err := parseRows(l.sasl.table(), given); err != nil {
		return err
	}
	if len(l.sasl.enabled) == 0 {
		return errors.New("SASL needs sasl.enabled.mechanisms: set it to some of " + strings.Join(allMechanisms(), ", "))
	}
	l.sasl.mechanisms = map[string]*mechanismSettings{}
	var problems []error
	for _, name := range l.sasl.enabled {
		m, prefix := &mechanismSettings{}, strings.ToLower(name)+"."
		l.sasl.mechanisms[name] = m
		err := parseRows(m.table(), under(given, prefix))
		switch {
		case err != nil:
		case name == auth.Plain:
			err = m.settlePasswords(prefixOf(l.name) + prefix)
		case name == auth.OAuthBearer:
			err = m.settleTokens()
		case m.login.Options["username"] != "" && strings.HasSuffix(m.login.Module, "ScramLoginModule"):
			// Kafka's nodes log in as this user, so such a file comes from a cluster that has it.
			err = s.access.addInitialUser(m.login.Options["username"], m.login.Options["password"])
		}
		if name == auth.OAuthBearer && m.validator == unsignedValidator {
			s.warn("the listener %s takes unsigned tokens, so anyone can log in as any user; that is for development only", l.name)
		} else if !l.hasTLS() && (name == auth.Plain || name == auth.OAuthBearer) {
			s.warn("the listener %s has no TLS, so %s sends its secrets in the clear", l.name, name)
		}
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

func (s *mechanismSettings) settlePasswords(prefix string) error {
	s.passwords = auth.Passwords{}
	for option, password := range s.login.Options {
		if user, ok := strings.CutPrefix(option, "user_"); ok {
			s.passwords[user] = password
		}
	}
	if len(s.passwords) == 0 {
		return fmt.Errorf(`PLAIN has no users: set %s%s to org.apache.kafka.common.security.plain.PlainLoginModule required user_NAME="PASSWORD";`, prefix, jaasSetting)
	}
	return nil
}

func (s *mechanismSettings) settleTokens() error {
	s.tokens.ClockSkew = time.Duration(s.skewSeconds) * time.Second
	switch {
	case s.validator == unsignedValidator && s.keySource != nil:
		return errors.New("OAUTHBEARER has both keys and the validator for unsigned tokens: remove sasl.server.callback.handler.class")
	case s.validator == unsignedValidator:
		s.tokens.UserClaim = cmp.Or(s.login.Options["unsecuredValidatorPrincipalClaimName"], s.tokens.UserClaim)
	case s.keySource == nil:
		return errors.New("OAUTHBEARER needs the keys that tokens are signed with: set sasl.oauthbearer.jwks.endpoint.url. " +
			"To take unsigned tokens, with which anyone can be any user, set sasl.server.callback.handler.class to " + unsignedValidator)
	case s.tokens.Audiences == nil && !s.anyAudience:
		return errors.New("OAUTHBEARER would take tokens that are meant for other services: set sasl.oauthbearer.expected.audience, or sasl.oauthbearer.allow.unverified.audience=true")
	case s.tokens.Issuer == "" && !s.anyIssuer:
		return errors.New("OAUTHBEARER would take the tokens of any issuer that shares the keys: set sasl.oauthbearer.expected.issuer, or sasl.oauthbearer.allow.unverified.issuer=true")
	}
	return nil
}

func (s *accessSettings) addInitialUser(name, password string) error {
	if err := checkUserName(name); err != nil {
		return fmt.Errorf("a first SCRAM user: %w", err)
	}
	if password == "" {
		return fmt.Errorf("the first SCRAM user %q has no password", name)
	}
	if other, ok := s.initialUsers[name]; ok && other != password {
		return fmt.Errorf("the settings give the SCRAM user %q two passwords", name)
	}
	if s.initialUsers == nil {
		s.initialUsers = map[string]string{}
	}
	s.initialUsers[name] = password
	return nil
}

func (s *accessSettings) superPrincipals() (principals []string) {
	for principal := range strings.SplitSeq(s.superUsers, ";") {
		principal = strings.TrimSpace(principal)
		if principal != "" {
			principals = append(principals, principal)
		}
	}
	return principals
}

func (s *accessSettings) validate() error {
	for _, principal := range s.superPrincipals() {
		if !strings.HasPrefix(principal, "User:") || strings.Contains(principal, ",User:") {
			return fmt.Errorf("super.users has %.200q: write it as User:NAME;User:OTHER", principal)
		}
	}
	return nil
}

// checkListenerSetting judges a name that has listenerPrefix. A wrong listener is
// an error, since the right one would go without the setting.
func (s *settings) checkListenerSetting(name string) error {
	listener, rest, _ := strings.Cut(strings.TrimPrefix(name, listenerPrefix), ".")
	rows := listenerTable()
	for _, mechanism := range append(allMechanisms(), "GSSAPI") {
		if plain, ok := strings.CutPrefix(rest, strings.ToLower(mechanism)+"."); ok {
			rest, rows = plain, new(mechanismSettings).table()
		}
	}
	switch {
	case s.network.isControllers(listener):
		return nil
	case s.network.listen.index(strings.ToUpper(listener)) < 0 || listener != strings.ToLower(listener):
		return fmt.Errorf("%.200q is for no listener: after %s comes the name, in lower case, of one of %s", name, listenerPrefix, s.network.listen)
	case slices.ContainsFunc(rows, func(row setting) bool { return row.name == rest }):
		return nil
	}
	return s.unimplemented(strings.TrimSuffix(name, rest), rest, namesOf(rows))
}

// warnOfUnusedSecurity tells those who may think that they have turned something on.
func (s *settings) warnOfUnusedSecurity() {
	var hasTLS, hasSASL bool
	for _, l := range s.listeners {
		hasTLS, hasSASL = hasTLS || l.hasTLS(), hasSASL || l.hasSASL()
	}
	if !hasTLS && s.given["ssl.keystore.location"]+s.given["ssl.keystore.key"] != "" {
		s.warn("there is a key store, but no listener has TLS; name one SSL or SASL_SSL in listeners")
	}
	if asked := s.given[clientAuthSetting]; !hasTLS && asked != "" && !strings.EqualFold(strings.TrimSpace(asked), "none") {
		s.warn("%s is set, but no listener has TLS, so no client is asked for a certificate; name one SSL in listeners", clientAuthSetting)
	}
	if !hasSASL && (s.given["sasl.enabled.mechanisms"] != "" || s.access.initialUsers != nil) {
		s.warn("there are SASL settings, but no listener asks clients to log in; name one SASL_SSL or SASL_PLAINTEXT in listeners")
	}
	for _, name := range []string{"super.users", "allow.everyone.if.no.acl.found"} {
		if s.access.authorizer == "" && s.given[name] != "" {
			s.warn("%s is set but authorizer.class.name is not, so every user may do everything", name)
		}
	}
}

// warnOfUnusedSecurityOn tells of a listener's own settings for a layer that its protocol lacks.
func (s *settings) warnOfUnusedSecurityOn(l *listenerSettings) {
	for _, name := range slices.Sorted(maps.Keys(s.given)) {
		own, ok := strings.CutPrefix(name, prefixOf(l.name))
		if ok && (!l.hasTLS() && strings.HasPrefix(own, "ssl.") || !l.hasSASL() && strings.Contains(own, "sasl.")) {
			s.warn("%.200s has no effect, since the protocol of the listener %s is %s; see listener.security.protocol.map", name, l.name, l.protocol)
		}
	}
}

func checkUserName(name string) error {
	const limit = 1024
	if name == "" || len(name) > limit || !utf8.ValidString(name) {
		return fmt.Errorf("a user's name is UTF-8 text of 1 to %d bytes", limit)
	}
	return nil
}
