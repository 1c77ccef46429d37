package sasl

import (
	"context"
	"strings"
)

// Plain returns PLAIN, which sends the password as it is: use it over TLS.
func Plain(user, password string) Mechanism { return PlainFunc(fixed(user, password)) }

// PlainFunc is [Plain] for credentials that change.
func PlainFunc(credentials Credentials) Mechanism {
	return &mechanism{name: "PLAIN", start: func(ctx context.Context, o options) (Exchange, error) {
		user, password, err := credentials.get(ctx)
		if err != nil {
			return nil, err
		}
		if strings.Contains(user+password, "\x00") {
			return nil, unusable("PLAIN cannot carry a NUL byte in a user name or password")
		}
		sent := false
		return func(context.Context, []byte) ([]byte, bool, error) {
			if sent {
				return nil, true, nil
			}
			sent = true
			return []byte(o.authorizationID + "\x00" + user + "\x00" + password), false, nil
		}, nil
	}}
}
