package auth

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Tokens is the OAUTHBEARER mechanism (RFC 7628) for JSON web tokens.
type Tokens struct {
	// Keys verify signatures. Only if it is nil are tokens without one accepted.
	Keys *KeySet
	// Issuer, if set, is what a token's iss must be.
	Issuer string
	// Audiences, if any, hold one of a token's aud.
	Audiences []string
	// UserClaim holds the user's name.
	UserClaim string
	ClockSkew time.Duration
}

// Begin starts a conversation. ctx bounds the fetching of keys.
func (t *Tokens) Begin(ctx context.Context) Conversation {
	return &bearerConversation{check: func(token string) (*Identity, error) { return t.check(ctx, token) }}
}

type bearerConversation struct {
	check   func(token string) (*Identity, error)
	refusal error // It was sent as a challenge, and is returned at the client's answer.
}

func (c *bearerConversation) Step(message []byte) ([]byte, *Identity, error) {
	if c.refusal != nil {
		return nil, nil, c.refusal
	}
	actAs, token, ok := parseBearer(string(message))
	if !ok {
		return nil, nil, errors.New("the OAUTHBEARER message is malformed")
	}
	proved, err := c.check(token)
	if err != nil {
		c.refusal = fmt.Errorf("invalid_token: %w", err)
		// Some clients hang up here, so the challenge has the reason too.
		challenge, err := json.Marshal(map[string]string{"status": "invalid_token", "reason": err.Error()})
		return challenge, nil, err
	}
	if actAs != "" && actAs != proved.User {
		return nil, nil, errOtherIdentity
	}
	return nil, proved, nil
}

func parseBearer(message string) (actAs, token string, ok bool) {
	header, pairs, _ := strings.Cut(message, ",\x01")
	actAs, ok = strings.CutPrefix(header, "n,")
	if !ok || !strings.HasSuffix(pairs, "\x01\x01") {
		return "", "", false
	}
	for pair := range strings.SplitSeq(pairs, "\x01") {
		if value, isAuth := strings.CutPrefix(pair, "auth="); isAuth {
			scheme, token, _ := strings.Cut(value, " ")
			return unescapeName(strings.TrimPrefix(actAs, "a=")), strings.TrimSpace(token), strings.EqualFold(scheme, "Bearer")
		}
	}
	return "", "", false
}

func (t *Tokens) check(ctx context.Context, token string) (*Identity, error) {
	payload, err := t.payload(ctx, token)
	if err != nil {
		return nil, err
	}
	var claims jwt.Claims
	var byName map[string]any
	if json.Unmarshal(payload, &claims) != nil || json.Unmarshal(payload, &byName) != nil {
		return nil, errors.New("the token's claims are malformed")
	}
	now := time.Now()
	user, _ := byName[t.UserClaim].(string)
	switch {
	case claims.Expiry == nil:
		return nil, errors.New("the token has no expiry")
	case !now.Add(-t.ClockSkew).Before(claims.Expiry.Time()):
		return nil, fmt.Errorf("the token expired at %s", claims.Expiry.Time().UTC().Format(time.RFC3339))
	case claims.NotBefore != nil && now.Add(t.ClockSkew).Before(claims.NotBefore.Time()):
		return nil, errors.New("the token is not valid yet")
	case t.Issuer != "" && claims.Issuer != t.Issuer:
		return nil, fmt.Errorf("the token's issuer %.200q is not the expected one", claims.Issuer)
	case len(t.Audiences) > 0 && !slices.ContainsFunc(t.Audiences, claims.Audience.Contains):
		return nil, errors.New("the token is not for the expected audience")
	case strings.TrimSpace(user) == "":
		return nil, fmt.Errorf("the token has no user name in the claim %q", t.UserClaim)
	}
	expires := claims.Expiry.Time()
	if !now.Before(expires) {
		expires = expires.Add(t.ClockSkew)
	}
	return &Identity{User: user, Expires: expires}, nil
}

func (t *Tokens) payload(ctx context.Context, token string) ([]byte, error) {
	if t.Keys == nil {
		return unsignedPayload(token)
	}
	// No HMAC: its key would be public.
	signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	})
	if err != nil {
		return nil, errors.New("the token is not a JSON web token signed with RSA, ECDSA or Ed25519")
	}
	for _, key := range t.Keys.named(ctx, signed.Signatures[0].Header.KeyID) {
		if payload, err := signed.Verify(key); err == nil {
			return payload, nil
		}
	}
	return nil, errors.New("the token is not signed by a key that the broker trusts")
}

func unsignedPayload(token string) ([]byte, error) {
	if parts := strings.SplitN(token, ".", 4); len(parts) == 3 && parts[2] == "" {
		if payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "=")); err == nil {
			return payload, nil
		}
	}
	return nil, errors.New("the token is not an unsigned JSON web token, the only kind that this listener is set to take")
}
