package clientconfig

import "cmp"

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
	assertionType := cmp.Or(l.text(jaasOnly(strimziAssertionType)), "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
	params := o.grant.EndpointParams
	for param, option := range map[string]string{"audience": strimziAudience, "grant_type": strimziGrantType} {
		if value := l.text(jaasOnly(option)); value != "" {
			params.Set(param, value)
		}
	}
	switch {
	case refreshToken != nil:
		params.Set("grant_type", "refresh_token")
		o.secrets["refresh_token"] = refreshToken
	case user != "":
		params.Set("grant_type", "password")
		params.Set("username", user)
		o.secrets["password"] = fixedToken(password)
	case assertion != nil && o.grant.ClientSecret == "":
		params.Set("client_assertion_type", assertionType)
		o.secrets["client_assertion"] = assertion
	}
}

// strimziToken returns the source that an option gives as a file or else as text, or nil.
func strimziToken(l *loader, option string) tokenSource {
	text, file := l.text(jaasOnly(option)), l.text(jaasOnly(option+strimziLocationSuffix))
	switch {
	case file != "":
		return tokenFromFile(file)
	case text != "":
		return fixedToken(text)
	}
	return nil
}
