package clientconfig

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/properties"
	"github.com/ottla/ottla/sasl"
)

// Parts of sasl.jaas.config for which librdkafka has no name.
const (
	loginModule        = "(login module)"
	providerCAPassword = "(password of the identity provider's trust store)"
)

// expandJAAS turns sasl.jaas.config into librdkafka's settings, so that a later source can replace just the password.
func (l *loader) expandJAAS(s setting) map[string]string {
	login, err := properties.JAAS(s.value)
	if err != nil {
		l.fail(s.name, "%w", err)
		return nil
	}
	settings := map[string]string{loginModule: className(login.Module)}
	if mechanismsOf(className(login.Module)) == nil {
		return settings // loadSASL refuses it, if SASL is in use
	}
	options := map[string]string{
		"username": "sasl.username", "password": "sasl.password",
		"clientId": "sasl.oauthbearer.client.id", "clientSecret": "sasl.oauthbearer.client.secret", "scope": "sasl.oauthbearer.scope",
		"ssl.truststore.location": "https.ca.location", "ssl.truststore.password": providerCAPassword,
	}
	var extensions []string
	for _, option := range slices.Sorted(maps.Keys(login.Options)) {
		value := login.Options[option]
		switch extension, isExtension := strings.CutPrefix(option, "extension_"); {
		case options[option] != "":
			settings[options[option]] = value
		case isExtension:
			extensions = append(extensions, extension+"="+value)
			settings["sasl.oauthbearer.extensions"] = strings.Join(extensions, ",")
		case option == "serviceName", option == "ssl.truststore.type", option == "ssl.protocol", strings.HasPrefix(option, "user_"):
			// None of these changes how this client logs in.
		case option == "tokenauth" || strings.HasPrefix(option, "unsecuredLogin"):
			l.fail(s.name, "Ottla has neither delegation tokens nor unsecured ones: use a password, or sasl.oauthbearer.token.endpoint.url")
		default:
			nearest := properties.Nearest(option, slices.Collect(maps.Keys(options)))
			l.fail(s.name, "it has an option that Ottla does not know; did you mean %s?", cmp.Or(nearest, "username, password, clientId, clientSecret or scope"))
		}
	}
	return settings
}

func mechanismsOf(module string) []string {
	return map[string][]string{
		"PlainLoginModule": {"PLAIN"}, "ScramLoginModule": {"SCRAM-SHA-256", "SCRAM-SHA-512"}, "OAuthBearerLoginModule": {"OAUTHBEARER"},
	}[module]
}

func (l *loader) loadSASL() sasl.Mechanism {
	const advice = "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER; for another, implement sasl.Mechanism"
	stated, _ := l.take("sasl.mechanism")
	module, hasModule := l.take(loginModule)
	user, password := l.text("sasl.username"), l.text("sasl.password")
	oauth := l.takeOAuth()

	name, fitting := strings.ToUpper(stated.value), mechanismsOf(module.value)
	if name == "" && len(fitting) == 1 {
		name = fitting[0]
	}
	withPassword := map[string]func(user, password string) sasl.Mechanism{
		"PLAIN": sasl.Plain, "SCRAM-SHA-256": sasl.ScramSHA256, "SCRAM-SHA-512": sasl.ScramSHA512,
	}[name]
	switch {
	case name == "":
		l.fail("sasl.mechanism", "it is not set, and Ottla does not have Kafka's default, GSSAPI: "+advice)
	case withPassword == nil && name != "OAUTHBEARER":
		l.refuse(stated, advice)
	case hasModule && fitting == nil:
		l.fail(module.name, "Ottla has PlainLoginModule, ScramLoginModule and OAuthBearerLoginModule, and cannot run another")
	case withPassword == nil:
		return l.oauthBearer(oauth)
	case user == "" || password == "":
		l.fail("sasl.mechanism", "%s needs a user name and a password: give sasl.username and sasl.password, or sasl.jaas.config", name)
	default:
		return withPassword(user, password)
	}
	return nil
}
