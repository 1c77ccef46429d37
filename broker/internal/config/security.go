package config

// A security setting applies to every listener, unless the listener has its own
// under listener.name.LISTENER.SETTING. One of SASL can also be given for a single
// mechanism, under listener.name.LISTENER.MECHANISM.SETTING.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/config/setting"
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

// Access is the security settings that apply to the whole node.
type Access struct {
	AllowIfNoACL  bool
	MaxTokenBytes int
	FailureDelay  time.Duration
	// InitialUsers has the passwords of the first SCRAM users, by name.
	InitialUsers map[string]string

	authorizer string
	superUsers string
}

// HasAuthorizer reports whether ACLs are enforced.
func (s *Access) HasAuthorizer() bool { return s.authorizer != "" }

// IsSuperUser reports whether super.users lists a principal.
func (s *Access) IsSuperUser(principal string) bool {
	return slices.Contains(s.superPrincipals(), principal)
}

func (s *Access) table() setting.Table {
	return setting.Table{
		setting.OneOf("authorizer.class.name", "", &s.authorizer, "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"),
		setting.String("super.users", "", &s.superUsers),
		setting.Bool("allow.everyone.if.no.acl.found", "false", &s.AllowIfNoACL),
		setting.Int("sasl.server.max.receive.size", "524288", &s.MaxTokenBytes, 1024, 8<<20),
		setting.Millis("connection.failed.authentication.delay.ms", "100", &s.FailureDelay, 0, maxLong),
	}
}

// TLS is a listener's settings for it.
type TLS struct {
	// Given is the text that package keystore reads.
	Given map[string]string
	// ClientAuth is none, requested or required.
	ClientAuth string
	Names      auth.NameRules
	Versions   []string
}

func (s *TLS) table() setting.Table {
	var unread string
	return setting.Table{
		setting.String("ssl.keystore.type", "", &unread),
		setting.String("ssl.keystore.location", "", &unread),
		setting.Secret("ssl.keystore.password"),
		setting.Secret("ssl.keystore.key"),
		setting.Secret("ssl.keystore.certificate.chain"),
		setting.Secret("ssl.key.password"),
		setting.String("ssl.truststore.type", "", &unread),
		setting.String("ssl.truststore.location", "", &unread),
		setting.Secret("ssl.truststore.password"),
		setting.Secret("ssl.truststore.certificates"),
		setting.List("ssl.enabled.protocols", defaultTLSVersions, &s.Versions),
		setting.String("ssl.cipher.suites", "", &unread),
		setting.OneOf(clientAuthSetting, "none", &s.ClientAuth, "none", "requested", "required"),
		setting.Func("ssl.principal.mapping.rules", "DEFAULT", kmsg.ConfigTypeString, func(value string) (err error) {
			s.Names, err = auth.ParseNameRules(cmp.Or(value, "DEFAULT"))
			return err
		}, nil),
	}
}

// SASL is a listener's settings for it.
type SASL struct {
	// Enabled has the names of Mechanisms, in the order that they were given.
	Enabled    []string
	Mechanisms map[string]*Mechanism
}

func (s *SASL) table() setting.Table {
	return setting.Table{setting.Func("sasl.enabled.mechanisms", "", kmsg.ConfigTypeList, s.parseEnabled, nil)}
}

func (s *SASL) parseEnabled(text string) error {
	for _, name := range properties.List(strings.ToUpper(text)) {
		if !slices.Contains(allMechanisms(), name) {
			return errors.New("this broker's mechanisms are " + strings.Join(allMechanisms(), ", "))
		}
		if !slices.Contains(s.Enabled, name) {
			s.Enabled = append(s.Enabled, name)
		}
	}
	return nil
}

// Mechanism is the settings of one SASL mechanism on one listener.
type Mechanism struct {
	MaxLifetime time.Duration
	Passwords   auth.Passwords

	Tokens auth.Tokens
	// KeySource is nil if tokens are unsigned.
	KeySource *url.URL
	KeyMaxAge time.Duration

	login                  properties.Login
	validator              string
	anyAudience, anyIssuer bool
}

func (s *Mechanism) table() setting.Table {
	return setting.Table{
		setting.Func(jaasSetting, "", kmsg.ConfigTypePassword, func(value string) (err error) {
			s.login, err = properties.JAAS(value)
			return err
		}, nil),
		setting.Millis("connections.max.reauth.ms", "0", &s.MaxLifetime, 0, maxLong),
		setting.OneOf("sasl.server.callback.handler.class", "", &s.validator, signedValidator, unsignedValidator, kafkaOAuth+"secured.OAuthBearerValidatorCallbackHandler"),
		setting.Func("sasl.oauthbearer.jwks.endpoint.url", "", kmsg.ConfigTypeString, func(value string) (err error) {
			s.KeySource, err = auth.ParseKeySource(value)
			return err
		}, nil),
		setting.Millis("sasl.oauthbearer.jwks.endpoint.refresh.ms", "3600000", &s.KeyMaxAge, 1, maxLong),
		setting.String("sasl.oauthbearer.expected.issuer", "", &s.Tokens.Issuer),
		setting.List("sasl.oauthbearer.expected.audience", "", &s.Tokens.Audiences),
		setting.Bool("sasl.oauthbearer.allow.unverified.issuer", "false", &s.anyIssuer),
		setting.Bool("sasl.oauthbearer.allow.unverified.audience", "false", &s.anyAudience),
		setting.String("sasl.oauthbearer.sub.claim.name", "sub", &s.Tokens.UserClaim),
		setting.Scaled("sasl.oauthbearer.clock.skew.seconds", "30", &s.Tokens.ClockSkew, 0, maxInt, time.Second),
	}
}

// listenerTable has the settings that a listener can have its own value for.
func listenerTable() setting.Table {
	return slices.Concat(new(TLS).table(), new(SASL).table(), new(Mechanism).table())
}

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
func (s *Settings) secure(l *Listener) error {
	s.warnOfUnusedSecurityOn(l)
	given := under(s.Given, prefixOf(l.Name))
	var problems []error
	if l.HasTLS() {
		problems = append(problems, s.secureWithTLS(l, given))
	}
	if l.HasSASL() {
		problems = append(problems, s.secureWithSASL(l, given))
	}
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("the listener %s: %w", l.Name, err)
	}
	return nil
}

func (s *Settings) secureWithTLS(l *Listener, given map[string]string) error {
	l.TLS.Given = given
	if err := l.TLS.table().Parse(given); err != nil {
		return err
	}
	if own := prefixOf(l.Name) + clientAuthSetting; l.HasSASL() && l.TLS.ClientAuth != "none" && s.Given[own] == "" {
		l.TLS.ClientAuth = "none"
		s.warn("as in Kafka, %s does not apply to the listener %s, which has SASL; set %s to ask for certificates there too", clientAuthSetting, l.Name, own)
	}
	if len(l.TLS.Versions) == 0 {
		l.TLS.Versions = properties.List(defaultTLSVersions)
	}
	switch {
	case given["ssl.keystore.location"] == "" && given["ssl.keystore.key"] == "":
		return errors.New("TLS needs a certificate and its key: set ssl.keystore.location to a PEM, PKCS#12 or JKS file")
	case l.TLS.ClientAuth != "none" && given["ssl.truststore.location"] == "" && given["ssl.truststore.certificates"] == "":
		// Java would trust the public authorities, and so anyone who has a web site.
		return errors.New("ssl.client.auth needs the authority that signs the clients' certificates: set ssl.truststore.location")
	}
	return nil
}

func (s *Settings) secureWithSASL(l *Listener, given map[string]string) error {
	if err := l.SASL.table().Parse(given); err != nil {
		return err
	}
	if len(l.SASL.Enabled) == 0 {
		return errors.New("SASL needs sasl.enabled.mechanisms: set it to some of " + strings.Join(allMechanisms(), ", "))
	}
	l.SASL.Mechanisms = map[string]*Mechanism{}
	var problems []error
	for _, name := range l.SASL.Enabled {
		m, prefix := &Mechanism{}, strings.ToLower(name)+"."
		l.SASL.Mechanisms[name] = m
		err := m.table().Parse(under(given, prefix))
		switch {
		case err != nil:
		case name == auth.Plain:
			err = m.readPasswords(prefixOf(l.Name) + prefix)
		case name == auth.OAuthBearer:
			err = m.checkTokens()
		case m.login.Options["username"] != "" && strings.HasSuffix(m.login.Module, "ScramLoginModule"):
			// Kafka's nodes log in as this user, so such a file comes from a cluster that has it.
			err = s.Access.addInitialUser(m.login.Options["username"], m.login.Options["password"])
		}
		if name == auth.OAuthBearer && m.validator == unsignedValidator {
			s.warn("the listener %s takes unsigned tokens, so anyone can log in as any user; that is for development only", l.Name)
		} else if !l.HasTLS() && (name == auth.Plain || name == auth.OAuthBearer) {
			s.warn("the listener %s has no TLS, so %s sends its secrets in the clear", l.Name, name)
		}
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

func (s *Mechanism) readPasswords(prefix string) error {
	s.Passwords = auth.Passwords{}
	for option, password := range s.login.Options {
		if user, ok := strings.CutPrefix(option, "user_"); ok {
			s.Passwords[user] = password
		}
	}
	if len(s.Passwords) == 0 {
		return fmt.Errorf(`PLAIN has no users: set %s%s to org.apache.kafka.common.security.plain.PlainLoginModule required user_NAME="PASSWORD";`, prefix, jaasSetting)
	}
	return nil
}

func (s *Mechanism) checkTokens() error {
	switch {
	case s.validator == unsignedValidator && s.KeySource != nil:
		return errors.New("OAUTHBEARER has both keys and the validator for unsigned tokens: remove sasl.server.callback.handler.class")
	case s.validator == unsignedValidator:
		s.Tokens.UserClaim = cmp.Or(s.login.Options["unsecuredValidatorPrincipalClaimName"], s.Tokens.UserClaim)
	case s.KeySource == nil:
		return errors.New("OAUTHBEARER needs the keys that tokens are signed with: set sasl.oauthbearer.jwks.endpoint.url. " +
			"To take unsigned tokens, with which anyone can be any user, set sasl.server.callback.handler.class to " + unsignedValidator)
	case s.Tokens.Audiences == nil && !s.anyAudience:
		return errors.New("OAUTHBEARER would take tokens that are meant for other services: set sasl.oauthbearer.expected.audience, or sasl.oauthbearer.allow.unverified.audience=true")
	case s.Tokens.Issuer == "" && !s.anyIssuer:
		return errors.New("OAUTHBEARER would take the tokens of any issuer that shares the keys: set sasl.oauthbearer.expected.issuer, or sasl.oauthbearer.allow.unverified.issuer=true")
	}
	return nil
}

func (s *Access) addInitialUser(name, password string) error {
	if err := auth.CheckUserName(name); err != nil {
		return fmt.Errorf("a first SCRAM user: %w", err)
	}
	if password == "" {
		return fmt.Errorf("the first SCRAM user %q has no password", name)
	}
	if other, ok := s.InitialUsers[name]; ok && other != password {
		return fmt.Errorf("the settings give the SCRAM user %q two passwords", name)
	}
	if s.InitialUsers == nil {
		s.InitialUsers = map[string]string{}
	}
	s.InitialUsers[name] = password
	return nil
}

func (s *Access) superPrincipals() (principals []string) {
	for principal := range strings.SplitSeq(s.superUsers, ";") {
		principal = strings.TrimSpace(principal)
		if principal != "" {
			principals = append(principals, principal)
		}
	}
	return principals
}

func (s *Access) validate() error {
	for _, principal := range s.superPrincipals() {
		if !strings.HasPrefix(principal, "User:") || strings.Contains(principal, ",User:") {
			return fmt.Errorf("super.users has %.200q: write it as User:NAME;User:OTHER", principal)
		}
	}
	return nil
}

// checkListenerSetting judges a name that has listenerPrefix. A wrong listener is
// an error, since the right one would go without the setting.
func (s *Settings) checkListenerSetting(name string) error {
	listener, rest, _ := strings.Cut(strings.TrimPrefix(name, listenerPrefix), ".")
	rows := listenerTable()
	for _, mechanism := range append(allMechanisms(), "GSSAPI") {
		if plain, ok := strings.CutPrefix(rest, strings.ToLower(mechanism)+"."); ok {
			rest, rows = plain, new(Mechanism).table()
		}
	}
	switch {
	case s.network.isControllers(listener):
		return nil
	case s.network.listen.index(strings.ToUpper(listener)) < 0 || listener != strings.ToLower(listener):
		return fmt.Errorf("%.200q is for no listener: after %s comes the name, in lower case, of one of %s", name, listenerPrefix, s.network.listen)
	case rows.Has(rest):
		return nil
	}
	return s.unimplemented(strings.TrimSuffix(name, rest), rest, rows.Names())
}

// warnOfUnusedSecurity tells those who may think that they have turned something on.
func (s *Settings) warnOfUnusedSecurity() {
	var hasTLS, hasSASL bool
	for _, l := range s.Listeners {
		hasTLS, hasSASL = hasTLS || l.HasTLS(), hasSASL || l.HasSASL()
	}
	if !hasTLS && s.Given["ssl.keystore.location"]+s.Given["ssl.keystore.key"] != "" {
		s.warn("there is a key store, but no listener has TLS; name one SSL or SASL_SSL in listeners")
	}
	if asked := s.Given[clientAuthSetting]; !hasTLS && asked != "" && !strings.EqualFold(strings.TrimSpace(asked), "none") {
		s.warn("%s is set, but no listener has TLS, so no client is asked for a certificate; name one SSL in listeners", clientAuthSetting)
	}
	if !hasSASL && (s.Given["sasl.enabled.mechanisms"] != "" || s.Access.InitialUsers != nil) {
		s.warn("there are SASL settings, but no listener asks clients to log in; name one SASL_SSL or SASL_PLAINTEXT in listeners")
	}
	for _, name := range []string{"super.users", "allow.everyone.if.no.acl.found"} {
		if s.Access.authorizer == "" && s.Given[name] != "" {
			s.warn("%s is set but authorizer.class.name is not, so every user may do everything", name)
		}
	}
}

// warnOfUnusedSecurityOn tells of a listener's own settings for a layer that its protocol lacks.
func (s *Settings) warnOfUnusedSecurityOn(l *Listener) {
	for _, name := range slices.Sorted(maps.Keys(s.Given)) {
		own, ok := strings.CutPrefix(name, prefixOf(l.Name))
		if ok && (!l.HasTLS() && strings.HasPrefix(own, "ssl.") || !l.HasSASL() && strings.Contains(own, "sasl.")) {
			s.warn("%.200s has no effect, since the protocol of the listener %s is %s; see listener.security.protocol.map", name, l.Name, l.protocol)
		}
	}
}

// warnOfOpenAccess tells of listeners that let in, or allow, more than their owner may think.
func (s *Settings) warnOfOpenAccess() {
	for _, l := range s.Listeners {
		isLoopback := strings.EqualFold(l.Host, "localhost") || net.ParseIP(l.Host).IsLoopback()
		if !isLoopback && !l.HasSASL() && l.TLS.ClientAuth != "required" {
			s.warn("the listener %s is open beyond this machine, and asks no client who it is; give it SASL or ssl.client.auth=required, or bind it to 127.0.0.1", l.Endpoint)
		}
		if l.HasSASL() && !s.Access.HasAuthorizer() {
			s.warn("the listener %s has SASL but there is no authorizer, so every user may do everything, such as change the others' passwords; set authorizer.class.name", l.Name)
		}
	}
}
