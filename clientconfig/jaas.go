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

// jaasOptions leads from the options of Kafka's, Java's, AWS's and Strimzi's modules to settings.
var jaasOptions = map[string]string{
	"username":                    "sasl.username",
	"password":                    "sasl.password",
	"clientId":                    "sasl.oauthbearer.client.id",
	"clientSecret":                "sasl.oauthbearer.client.secret",
	"scope":                       "sasl.oauthbearer.scope",
	"ssl.truststore.location":     providerCAFile,
	"ssl.truststore.certificates": providerCAText,
	"ssl.truststore.password":     providerCAPassword,

	"tokenauth": delegationSetting,

	"principal":      principalSetting,
	"keyTab":         keytabSetting,
	"ticketCache":    "sasl.kerberos.ticket.cache",
	"useKeyTab":      jaasOnly("useKeyTab"),
	"useTicketCache": jaasOnly("useTicketCache"),

	"awsProfileName":         profileSetting,
	"awsRoleArn":             roleSetting,
	"awsRoleSessionName":     "sasl.aws.role.session.name",
	"awsRoleExternalId":      "sasl.aws.role.external.id",
	"awsStsRegion":           "sasl.aws.sts.region",
	"awsRoleAccessKeyId":     jaasOnly("awsRoleAccessKeyId"),
	"awsRoleSecretAccessKey": jaasOnly("awsRoleSecretAccessKey"),
	"awsRoleSessionToken":    jaasOnly("awsRoleSessionToken"),
	"awsShouldUseFips":       jaasOnly("awsShouldUseFips"),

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
clearPass client debug doNotPrompt isInitiator refreshKrb5Config renewTGT storeKey storePass tryFirstPass useFirstPass
awsAddDefaultProviders awsDebugCreds awsMaxBackOffTimeMs awsMaxRetries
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
		case option == "serviceName" && settings[loginModule] == kerberosModule:
			settings[serviceSetting] = value
		case jaasOptions[option] != "":
			settings[jaasOptions[option]] = value
		case slices.Contains(strimziOptions, option):
			settings[jaasOnly(option)] = value
		case extensionName(option) != "":
			extensions = append(extensions, extensionName(option)+"="+value)
			settings["sasl.oauthbearer.extensions"] = strings.Join(extensions, ",")
		case slices.Contains(ignoredJAASOptions, option), strings.HasPrefix(option, "user_"):
		case strings.HasPrefix(option, "unsecuredLogin"):
			l.fail(s.name, "Ottla makes no unsecured tokens: use a password, or sasl.oauthbearer.token.endpoint.url")
		case option == "awsMskRegionProvider":
			l.fail(s.name, "Ottla cannot run the Java class in awsMskRegionProvider: remove it, and set sasl.aws.region")
		default:
			nearest := properties.Nearest(option, slices.AppendSeq(slices.Concat(strimziOptions, ignoredJAASOptions), maps.Keys(jaasOptions)))
			l.fail(s.name, "it has an option that Ottla does not know; did you mean %s?", cmp.Or(nearest, usualOptions(settings[loginModule])))
		}
	}
	dropOutweighed(l, s, settings)
	return settings
}

func usualOptions(module string) string {
	switch module {
	case kerberosModule:
		return "principal, useKeyTab, keyTab, useTicketCache or serviceName"
	case "IAMLoginModule":
		return "awsProfileName, awsRoleArn, awsRoleSessionName or awsStsRegion"
	}
	return "username, password, clientId, clientSecret or scope"
}

// dropOutweighed removes the options that Java's modules pass over, with which this client would log in as another.
func dropOutweighed(l *loader, s setting, settings map[string]string) {
	isOn := func(option string) bool { return strings.EqualFold(settings[jaasOnly(option)], "true") }
	if isOn("useTicketCache") && !isOn("useKeyTab") {
		delete(settings, keytabSetting)
	}
	if settings[profileSetting] != "" && settings[roleSetting] != "" {
		l.warn(s.name, "awsRoleArn is ignored, as in Java, since awsProfileName is set; to assume it with that profile, move it to %s", roleSetting)
		delete(settings, roleSetting)
	}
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
