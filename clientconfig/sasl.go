package clientconfig

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/login"
	"github.com/ottla/ottla/sasl"
)

// Neither Java's client nor librdkafka has a setting for these.
const (
	authorizationSetting = "sasl.authorization.id"
	delegationSetting    = "sasl.delegation.token"
)

const (
	mechanismAdvice = "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, GSSAPI or AWS_MSK_IAM"
	loginsPath      = "github.com/ottla/ottla/sasl/"
)

func mechanismsOf(module string) []string {
	return map[string][]string{
		"PlainLoginModule": {"PLAIN"}, "ScramLoginModule": {"SCRAM-SHA-256", "SCRAM-SHA-512"}, "OAuthBearerLoginModule": {"OAUTHBEARER"},
		kerberosModule: {"GSSAPI"}, "IAMLoginModule": {"AWS_MSK_IAM"},
	}[module]
}

// saslSettings are those of every mechanism. All are taken, whichever is in use.
type saslSettings struct {
	stated, module                  setting
	user, password, authorizationID string
	delegationToken                 bool
	// firstOfKerberos and firstOfIAM name one of that login's settings, if any is set.
	firstOfKerberos, firstOfIAM string

	classes  javaClasses
	oauth    oauthSettings
	kerberos login.Kerberos
	iam      login.IAM
}

func takeSASL(l *loader) (s saslSettings) {
	s.firstOfKerberos, s.firstOfIAM = l.firstUnder("sasl.kerberos."), l.firstUnder("sasl.aws.")
	s.stated, _ = l.take("sasl.mechanism")
	s.module, _ = l.take(loginModule)
	s.user, s.password = l.text("sasl.username"), l.text("sasl.password")
	s.authorizationID = l.text(authorizationSetting)
	s.delegationToken, _ = l.boolean(delegationSetting)
	s.classes = takeClasses(l)
	s.oauth = takeOAuth(l, s.classes)
	s.kerberos = takeKerberos(l)
	s.iam = takeIAM(l)
	return s
}

// firstUnder returns the name of an implemented setting with the prefix that says more than a default does, or "".
func (l *loader) firstUnder(prefix string) string {
	for _, name := range slices.Sorted(maps.Keys(l.settings)) {
		s := l.settings[name]
		if strings.HasPrefix(name, prefix) && s.value != "" && !isNeutral(name, s.value) && !slices.Contains(strings.Fields(ignored), name) {
			return s.name
		}
	}
	return ""
}

// mechanism returns the name of the one to use, or "" if that is in doubt.
func (s saslSettings) mechanism() string {
	switch fitting := mechanismsOf(s.module.value); {
	case s.stated.value != "":
		return strings.ToUpper(s.stated.value)
	case len(fitting) == 1:
		return fitting[0]
	case s.module.value == "" && (s.firstOfKerberos != "" || s.user+s.password+s.oauth.config.TokenURL+s.firstOfIAM == ""):
		return "GSSAPI" // That is Kafka's default.
	}
	return ""
}

// blame returns the name of the setting that chose the mechanism.
func (s saslSettings) blame() string { return cmp.Or(s.stated.name, s.module.name, "sasl.mechanism") }

func loadSASL(l *loader) sasl.Mechanism {
	s := takeSASL(l)
	name := s.mechanism()
	usesIAM := name == "AWS_MSK_IAM" || name == "OAUTHBEARER" && s.classes.has(iamBearerHandler)
	if s.firstOfKerberos != "" && name != "GSSAPI" {
		l.warn(s.firstOfKerberos, "what is set for Kerberos is ignored, since the mechanism is not GSSAPI")
	}
	if s.firstOfIAM != "" && !usesIAM {
		l.warn(s.firstOfIAM, "what is set for AWS is ignored, since the mechanism is not AWS_MSK_IAM")
	}
	switch {
	case name == "":
		l.fail("sasl.mechanism", "it is not set, and Kafka's default, GSSAPI, does not suit the other settings: "+mechanismAdvice)
	case s.module.value != "" && mechanismsOf(s.module.value) == nil:
		l.fail(s.module.name, "Ottla has PlainLoginModule, ScramLoginModule, OAuthBearerLoginModule, Krb5LoginModule and IAMLoginModule, and cannot run another")
	case s.delegationToken && !strings.HasPrefix(name, "SCRAM-"):
		l.fail(s.blame(), "a delegation token needs SCRAM-SHA-256 or SCRAM-SHA-512")
	case usesIAM:
		return loadIAM(l, s, name)
	case name == "GSSAPI":
		return loadKerberos(l, s)
	case name == "OAUTHBEARER":
		return s.withOptions(oauthBearer(l, s.oauth))
	default:
		return s.withOptions(withPassword(l, s, name))
	}
	return nil
}

func withPassword(l *loader, s saslSettings, name string) sasl.Mechanism {
	construct := map[string]func(user, password string) sasl.Mechanism{
		"PLAIN": sasl.Plain, "SCRAM-SHA-256": sasl.ScramSHA256, "SCRAM-SHA-512": sasl.ScramSHA512,
	}[name]
	switch {
	case construct == nil:
		l.refuse(s.stated, mechanismAdvice+"; for another, implement sasl.Mechanism")
	case s.user == "" || s.password == "":
		l.fail(s.blame(), "%s needs a user name and a password: give sasl.username and sasl.password, or sasl.jaas.config", name)
	default:
		return construct(s.user, s.password)
	}
	return nil
}

func (s saslSettings) withOptions(m sasl.Mechanism) sasl.Mechanism {
	if m != nil && s.delegationToken {
		m = sasl.DelegationToken(m)
	}
	if m != nil && s.authorizationID != "" {
		m = sasl.WithAuthorizationID(m, s.authorizationID)
	}
	return m
}

// failUnlinked reports a login whose package the program has left out.
func failUnlinked(l *loader, s saslSettings, what, pkg string) {
	l.fail(s.blame(), "%s is not linked into this program: add this to one of its files, and run go mod tidy: import _ %q", what, loginsPath+pkg)
}

// javaClasses are those that the settings name, without their packages.
type javaClasses []string

const (
	jwtBearerRetriever = "JwtBearerJwtRetriever"
	iamBearerHandler   = "IAMOAuthBearerLoginCallbackHandler"
)

// knownClasses are those whose work Ottla does.
var knownClasses = javaClasses{
	"OAuthBearerLoginCallbackHandler", "DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever", jwtBearerRetriever,
	"JaasClientOauthLoginCallbackHandler", "IAMClientCallbackHandler", iamBearerHandler,
}

func (c javaClasses) has(class string) bool { return slices.Contains(c, class) }

func takeClasses(l *loader) (classes javaClasses) {
	for _, name := range []string{"sasl.login.callback.handler.class", "sasl.client.callback.handler.class", "sasl.oauthbearer.jwt.retriever.class"} {
		s, ok := l.take(name)
		if ok && !knownClasses.has(className(s.value)) {
			l.refuse(s, "Ottla cannot run a Java class: "+mechanismInCode)
		}
		classes = append(classes, className(s.value))
	}
	return classes
}
