package sasl

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// separator ends each field of an OAUTHBEARER message (RFC 7628).
const separator = "\x01"

// OAuthBearer returns OAUTHBEARER. It calls token for each authentication, so
// token should keep what it fetches until that nears its expiry, as those of
// package oauth do. Its error is treated like that of [Mechanism.Start].
//
// Extensions, which may be nil, go with the token. Confluent Cloud, for one, wants
// "logicalCluster" and "identityPoolId".
func OAuthBearer(token func(context.Context) (string, error), extensions map[string]string) Mechanism {
	suffix, badExtension := encodeExtensions(extensions)
	return &mechanism{name: "OAUTHBEARER", start: func(ctx context.Context, o options) (Exchange, error) {
		switch {
		case badExtension != nil:
			return nil, badExtension
		case token == nil:
			return nil, unusable("the function that gives the token is nil")
		}
		value, err := token(ctx)
		if err != nil {
			return nil, fmt.Errorf("get a token: %w", err)
		}
		// A token read from a file tends to end in a newline.
		value = strings.TrimSpace(value)
		if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, unusable(`the token is empty, or has spaces or characters outside ASCII; give it without "Bearer "`)
		}
		return bearerExchange(o.header() + separator + "auth=Bearer " + value + separator + suffix + separator), nil
	}}
}

func bearerExchange(first string) Exchange {
	sent, refusal := false, ""
	return func(_ context.Context, answer []byte) ([]byte, bool, error) {
		switch {
		case !sent:
			sent = true
			return []byte(first), false, nil
		case refusal != "":
			return nil, false, unusable(fmt.Sprintf("the broker refuses the token: %.300q", refusal))
		case len(answer) > 0:
			// A refusal comes as a challenge, which must be acknowledged before the broker gives its error.
			refusal = string(answer)
			return []byte(separator), false, nil
		}
		return nil, true, nil
	}
}

func encodeExtensions(extensions map[string]string) (string, error) {
	isNotLetter := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }
	var encoded strings.Builder
	for _, name := range slices.Sorted(maps.Keys(extensions)) {
		value := extensions[name]
		if name == "" || name == "auth" || strings.ContainsFunc(name, isNotLetter) {
			return "", unusable(fmt.Sprintf(`the extension %.100q needs a name of letters only, other than "auth"`, name))
		}
		if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return "", unusable(fmt.Sprintf("the extension %s needs a value in printable ASCII", name))
		}
		encoded.WriteString(name + "=" + value + separator)
	}
	return encoded.String(), nil
}
