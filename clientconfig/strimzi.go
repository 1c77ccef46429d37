package clientconfig

import "github.com/ottla/ottla/sasl/oauth"

// These are the JAAS options of Strimzi's login handler for which Kafka's clients have no setting.
const (
	strimziAccessToken     = "oauth.access.token"
	strimziRefreshToken    = "oauth.refresh.token"
	strimziAssertion       = "oauth.client.assertion"
	strimziAssertionType   = "oauth.client.assertion.type"
	strimziUser            = "oauth.password.grant.username"
	strimziPassword        = "oauth.password.grant.password"
	strimziAudience        = "oauth.audience"
	strimziGrantType       = "oauth.client.credentials.grant.type"
	strimziLocationSuffix  = ".location"
	strimziExtensionPrefix = "oauth.sasl.extension."
)

var strimziOptions = []string{
	strimziAccessToken, strimziRefreshToken, strimziAssertion,
	strimziAccessToken + strimziLocationSuffix, strimziRefreshToken + strimziLocationSuffix, strimziAssertion + strimziLocationSuffix,
	strimziAssertionType, strimziUser, strimziPassword, strimziAudience, strimziGrantType,
}

// takeStrimziGrant chooses among the ways to get a token in Strimzi's own order.
func takeStrimziGrant(l *loader, o *oauthSettings) {
	o.accessToken = strimziToken(l, strimziAccessToken)
	refreshToken, assertion := strimziToken(l, strimziRefreshToken), strimziToken(l, strimziAssertion)
	user, password := l.text(jaasOnly(strimziUser)), l.text(jaasOnly(strimziPassword))
	assertionType := l.text(jaasOnly(strimziAssertionType))
	params := o.config.Parameters
	for param, option := range map[string]string{"audience": strimziAudience, "grant_type": strimziGrantType} {
		if value := l.text(jaasOnly(option)); value != "" {
			params[param] = oauth.Fixed(value)
		}
	}
	switch {
	case refreshToken != nil:
		params["grant_type"], params["refresh_token"] = oauth.Fixed("refresh_token"), refreshToken
	case user != "":
		params["grant_type"] = oauth.Fixed("password")
		params["username"], params["password"] = oauth.Fixed(user), oauth.Fixed(password)
	case assertion != nil && o.config.ClientSecret == "":
		o.config.ClientAssertion = assertion
		if assertionType != "" {
			params["client_assertion_type"] = oauth.Fixed(assertionType)
		}
	}
}

// hasStrimziSecret reports whether takeStrimziGrant has found something that stands in for a client secret.
func hasStrimziSecret(cfg *oauth.Config) bool {
	return cfg.ClientAssertion != nil || cfg.Parameters["refresh_token"] != nil || cfg.Parameters["password"] != nil
}

// strimziToken returns the source that an option gives as a file or else as text, or nil.
func strimziToken(l *loader, option string) oauth.Source {
	text, file := l.text(jaasOnly(option)), l.text(jaasOnly(option+strimziLocationSuffix))
	switch {
	case file != "":
		return oauth.File(file)
	case text != "":
		return oauth.Fixed(text)
	}
	return nil
}
