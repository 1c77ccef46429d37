package oauth_test

import (
	"fmt"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/sasl"
	"github.com/ottla/ottla/sasl/oauth"
)

func ExampleTokens() {
	provider := oauth.Config{
		TokenURL: "https://login.example.com/token", ClientID: "billing",
		ClientAssertion: oauth.File("/var/run/secrets/tokens/kafka"),
	}
	tokens, err := oauth.Tokens(provider)
	if err != nil {
		fmt.Println(err)
		return
	}
	cfg := ottla.Config{Brokers: []string{"kafka.example.com:9093"}, SASL: sasl.OAuthBearer(tokens, nil)}
	fmt.Println(cfg.SASL, provider)
	// Output: OAUTHBEARER {ClientID:billing Scopes:[]}
}
