package admin

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/protocol"
)

// Token is a delegation token: a short-lived SCRAM login that acts as its owner. Principals are written "User:NAME".
type Token struct {
	ID        string // It is the user name to log in with.
	Owner     string
	Requester string // It is who created the token. Brokers before 3.3 do not say.
	Renewers  []string
	Issued    time.Time
	Expires   time.Time
	// MaxExpiry is the time beyond which no renewal reaches.
	MaxExpiry time.Time

	hmac *[]byte // Behind a pointer, it stays out of whatever prints or logs the token.
}

// Password returns the secret to log in with, which is the token's HMAC in base64.
func (t Token) Password() string {
	if t.hmac == nil {
		return ""
	}
	return base64.StdEncoding.EncodeToString(*t.hmac)
}

// NewToken is a token to create. The zero value is one for the caller, with the cluster's lifetime.
type NewToken struct {
	// Owner is another principal for the token to act as. It needs Kafka 3.3.
	Owner string
	// Renewers may renew and expire the token, as its owner may. Whoever makes one for another owner may not, unless listed here.
	Renewers []string
	// MaxLifetime is how long renewals can keep the token alive. The cluster's own limit is the default, and the most.
	MaxLifetime time.Duration
}

// byBroker, as a period in a request about tokens, leaves it to the broker's settings. In an expiry it means "now".
const byBroker = -1

func periodMillis(period time.Duration) (int64, error) {
	switch {
	case period == 0:
		return byBroker, nil
	case period < time.Millisecond:
		return 0, messageError{protocol.ErrInvalidRequest, fmt.Sprintf("a period of %v is too short; zero means the cluster's own", period)}
	}
	return period.Milliseconds(), nil
}

func splitPrincipal(principal string) (kind, name string, _ error) {
	kind, name, _ = strings.Cut(principal, ":")
	if kind == "" || name == "" {
		return "", "", messageError{protocol.ErrInvalidPrincipalType, fmt.Sprintf(`%.100q is no principal; write "User:NAME"`, principal)}
	}
	return kind, name, nil
}

func joinPrincipal(kind, name string) string {
	if kind == "" {
		return ""
	}
	return kind + ":" + name
}

func (t NewToken) wire() (req *kmsg.CreateDelegationTokenRequest, err error) {
	req = kmsg.NewPtrCreateDelegationTokenRequest()
	if t.Owner != "" {
		kind, name, err := splitPrincipal(t.Owner)
		if err != nil {
			return nil, err
		}
		req.OwnerPrincipalType, req.OwnerPrincipalName = &kind, &name
	}
	for _, renewer := range t.Renewers {
		kind, name, err := splitPrincipal(renewer)
		if err != nil {
			return nil, err
		}
		req.Renewers = append(req.Renewers, kmsg.CreateDelegationTokenRequestRenewer{PrincipalType: kind, PrincipalName: name})
	}
	req.MaxLifetimeMillis, err = periodMillis(t.MaxLifetime)
	return req, err
}

// tokenError says what the two refusals mean that are about the set-up and not the token.
func tokenError(code int16) error {
	switch code := protocol.Error(code); code {
	case protocol.ErrDelegationTokenAuthDisabled:
		return messageError{code, "the cluster has no delegation tokens; its nodes need delegation.token.secret.key"}
	case protocol.ErrDelegationTokenRequestNotAllowed:
		return messageError{code, "tokens are managed over SASL or mutual TLS, and not by a client that logged in with a token"}
	}
	return protocol.ErrorFor(code)
}

func createToken(ctx context.Context, a *Admin, wanted NewToken) (Token, error) {
	const op, firstWithOwner = "create a token", 3
	req, err := wanted.wire()
	if err != nil {
		return Token{}, fmt.Errorf("%s: %w", op, err)
	}
	token, err := askOnce(ctx, a, op, toController, func(ctx context.Context, x *exchange[none, Token]) (Token, error) {
		if wanted.Owner != "" { // An older version would make a token that acts as the caller.
			if err := x.require(ctx, kmsg.CreateDelegationToken, firstWithOwner, "a token for another owner needs Kafka 3.3"); err != nil {
				return Token{}, err
			}
		}
		resp, err := send[*kmsg.CreateDelegationTokenResponse](ctx, x, req)
		if err == nil {
			err = tokenError(resp.ErrorCode)
		}
		if x.inDoubt || errors.Is(err, protocol.ErrRequestTimedOut) { // A retry would make a second token.
			return Token{}, doubtError{err}
		} else if err != nil {
			return Token{}, err
		}
		return Token{
			ID: resp.TokenID, Owner: joinPrincipal(resp.PrincipalType, resp.PrincipalName), Renewers: slices.Clone(wanted.Renewers),
			Requester: joinPrincipal(resp.TokenRequesterPrincipalType, resp.TokenRequesterPrincipalName),
			Issued:    timeOf(resp.IssueTimestamp), Expires: timeOf(resp.ExpiryTimestamp), MaxExpiry: timeOf(resp.MaxTimestamp), hmac: &resp.HMAC,
		}, nil
	})
	if err == nil {
		awaitToken(ctx, a, token.ID)
	}
	return token, err
}

// awaitToken waits a little for every node to know a new token, since a login may reach any of them.
func awaitToken(ctx context.Context, a *Admin, id string) {
	ctx, cancel := context.WithTimeout(ctx, propagationTimeout)
	defer cancel()
	_, _ = askEveryNode(ctx, a, "", func(ctx context.Context, x *exchange[nodeID, []Token]) ([]Token, error) { // The token exists, whatever they say.
		for {
			tokens, err := describeTokens(ctx, x)
			if err != nil || slices.ContainsFunc(tokens, func(t Token) bool { return t.ID == id }) || core.Sleep(ctx, propagationInterval) != nil {
				return nil, nil
			}
		}
	})
}

func describeTokens[K comparable](ctx context.Context, x *exchange[K, []Token]) (tokens []Token, _ error) {
	resp, err := send[*kmsg.DescribeDelegationTokenResponse](ctx, x, kmsg.NewPtrDescribeDelegationTokenRequest())
	if err != nil {
		return nil, err
	}
	for _, t := range resp.TokenDetails {
		token := Token{
			ID: t.TokenID, Owner: joinPrincipal(t.PrincipalType, t.PrincipalName), Requester: joinPrincipal(t.TokenRequesterPrincipalType, t.TokenRequesterPrincipalName),
			Issued: timeOf(t.IssueTimestamp), Expires: timeOf(t.ExpiryTimestamp), MaxExpiry: timeOf(t.MaxTimestamp), hmac: &t.HMAC,
		}
		for _, renewer := range t.Renewers {
			token.Renewers = append(token.Renewers, joinPrincipal(renewer.PrincipalType, renewer.PrincipalName))
		}
		tokens = append(tokens, token)
	}
	slices.SortFunc(tokens, func(a, b Token) int { return cmp.Or(a.Issued.Compare(b.Issued), cmp.Compare(a.ID, b.ID)) })
	return tokens, tokenError(resp.ErrorCode)
}

// hmacOf finds the secret by which Kafka's requests name a token, so that callers need to keep only its id.
func hmacOf(ctx context.Context, a *Admin, op, id string) ([]byte, error) {
	tokens, err := askOnce(ctx, a, op, toController, describeTokens[none])
	if err != nil {
		return nil, err
	}
	for _, token := range tokens {
		if token.ID == id {
			return *token.hmac, nil
		}
	}
	return nil, fmt.Errorf("%s: %w", op, messageError{protocol.ErrDelegationTokenNotFound, "there is no such token, or this principal may not see it"})
}

func renewToken(ctx context.Context, a *Admin, id string, period time.Duration) (time.Time, error) {
	op := fmt.Sprintf("renew token %.100q", id)
	millis, err := periodMillis(period)
	if err != nil {
		return time.Time{}, fmt.Errorf("%s: %w", op, err)
	}
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	hmac, err := hmacOf(ctx, a, op, id)
	if err != nil {
		return time.Time{}, err
	}
	return askOnce(ctx, a, op, toController, func(ctx context.Context, x *exchange[none, time.Time]) (time.Time, error) {
		resp, err := send[*kmsg.RenewDelegationTokenResponse](ctx, x, &kmsg.RenewDelegationTokenRequest{HMAC: hmac, RenewTimeMillis: millis})
		if err != nil {
			return time.Time{}, err
		}
		return timeOf(resp.ExpiryTimestamp), tokenError(resp.ErrorCode)
	})
}

func expireToken(ctx context.Context, a *Admin, id string) error {
	op := fmt.Sprintf("expire token %.100q", id)
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	hmac, err := hmacOf(ctx, a, op, id)
	if err != nil {
		return err
	}
	_, err = askOnce(ctx, a, op, toController, func(ctx context.Context, x *exchange[none, none]) (none, error) {
		resp, err := send[*kmsg.ExpireDelegationTokenResponse](ctx, x, &kmsg.ExpireDelegationTokenRequest{HMAC: hmac, ExpiryPeriodMillis: byBroker})
		if err != nil || protocol.Error(resp.ErrorCode) == protocol.ErrDelegationTokenNotFound { // It was there a moment ago, so an earlier attempt has ended it.
			return none{}, err
		}
		return none{}, tokenError(resp.ErrorCode)
	})
	return err
}
