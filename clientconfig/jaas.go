package clientconfig

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/internal/properties"
)

// A part of sasl.jaas.config for which librdkafka has no setting gets a name in parentheses.
const (
	loginModule        = "(login module)"
	providerCAPassword = "(password of the identity provider's trust store)"
)

func jaasOnly(option string) string { return "(" + option + ")" }

// jaasOptions leads from Kafka's and Strimzi's options to librdkafka's settings.
var jaasOptions = map[string]string{
	"username":                    "sasl.username",
	"password":                    "sasl.password",
	"clientId":                    "sasl.oauthbearer.client.id",
	"clientSecret":                "sasl.oauthbearer.client.secret",
	"scope":                       "sasl.oauthbearer.scope",
	"ssl.truststore.location":     providerCAFile,
	"ssl.truststore.certificates": providerCAText,
	"ssl.truststore.password":     providerCAPassword,

	"oauth.token.endpoint.uri":          endpointSetting,
	"oauth.client.id":                   "sasl.oauthbearer.client.id",
	"oauth.client.secret":               "sasl.oauthbearer.client.secret",
	"oauth.scope":                       "sasl.oauthbearer.scope",
	"oauth.ssl.truststore.location":     providerCAFile,
	"oauth.ssl.truststore.certificates": providerCAText,
	"oauth.ssl.truststore.password":     providerCAPassword,
}

// ignoredJAASOptions change neither who this client is nor whom it trusts, or would only loosen a check.
var ignoredJAASOptions = strings.Fields(`
serviceName ssl.endpoint.identification.algorithm ssl.protocol ssl.truststore.type
oauth.access.token.is.jwt oauth.config.id oauth.connect.timeout.seconds oauth.enable.metrics
oauth.fallback.username.claim oauth.fallback.username.prefix oauth.http.retries oauth.http.retry.pause.millis
oauth.include.accept.header oauth.max.token.expiry.seconds oauth.read.timeout.seconds
oauth.ssl.endpoint.identification.algorithm oauth.ssl.secure.random.implementation oauth.ssl.truststore.type
oauth.tokens.not.jwt oauth.username.claim oauth.username.prefix`)

// expandJAAS turns sasl.jaas.config into librdkafka's settings, so that a later source can replace just the password.
func expandJAAS(l *loader, s setting) map[string]string {
	login, err := properties.JAAS(s.value)
	if err != nil {
		l.fail(s.name, "%w", err)
		return nil
	}
	settings := map[string]string{loginModule: className(login.Module)}
	if mechanismsOf(className(login.Module)) == nil {
		return settings // If SASL is in use, loadSASL refuses the module.
	}
	var extensions []string
	for _, option := range slices.Sorted(maps.Keys(login.Options)) {
		value := login.Options[option]
		switch {
		case jaasOptions[option] != "":
			settings[jaasOptions[option]] = value
		case slices.Contains(strimziOptions, option):
			settings[jaasOnly(option)] = value
		case extensionName(option) != "":
			extensions = append(extensions, extensionName(option)+"="+value)
			settings["sasl.oauthbearer.extensions"] = strings.Join(extensions, ",")
		case slices.Contains(ignoredJAASOptions, option), strings.HasPrefix(option, "user_"):
		case option == "tokenauth" && !strings.EqualFold(value, "true"):
		case option == "tokenauth" || strings.HasPrefix(option, "unsecuredLogin"):
			l.fail(s.name, "Ottla has neither delegation tokens nor unsecured ones: use a password, or sasl.oauthbearer.token.endpoint.url")
		default:
			nearest := properties.Nearest(option, slices.AppendSeq(slices.Concat(strimziOptions, ignoredJAASOptions), maps.Keys(jaasOptions)))
			l.fail(s.name, "it has an option that Ottla does not know; did you mean %s?", cmp.Or(nearest, "username, password, clientId, clientSecret or scope"))
		}
	}
	return settings
}

// extensionName returns the SASL extension that an option sets, or "".
func extensionName(option string) string {
	for _, prefix := range []string{"extension_", strimziExtensionPrefix} {
		if name, ok := strings.CutPrefix(option, prefix); ok {
			return name
		}
	}
	return ""
}
