package kerberos

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/iana/patype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/ottla/ottla/internal/login"
)

const (
	// wrongKeyPause is how long a key that the KDC has refused is not shown again.
	// A client reconnects many times a minute, and a few wrong passwords lock an account.
	wrongKeyPause = 10 * time.Minute
	// longestSleep is the most that keepRenewed waits, since kinit may write another ticket at any time.
	longestSleep = time.Minute
	// renewalTimeout keeps a silent KDC from holding up the logins that wait for keepRenewed.
	renewalTimeout = 10 * time.Second
)

// A user gets ticket-granting tickets for the client's principal.
type user struct {
	conf conf
	// principal has no name if any in the ticket cache will do.
	principal principal
	// ticketCache is empty if none is used, and secret is nil if there is neither a keytab nor a password.
	ticketCache string
	secret      secret

	tickets *login.Cache[*ticket] // Whoever it lets fetch owns the fields below.

	wrongKey      []byte
	wrongKeyUntil time.Time
}

func newUser(c conf, s login.Kerberos) (*user, error) {
	u := &user{conf: c, tickets: login.NewCache[*ticket]()}
	if s.Principal != "" {
		u.principal.name, u.principal.realm = types.ParseSPNString(s.Principal)
		u.principal.realm = cmp.Or(u.principal.realm, c.get("libdefaults", "default_realm"))
		if u.principal.realm == "" {
			return nil, fmt.Errorf("the principal %q has no realm, and %s has no default_realm: write it as %s@REALM", s.Principal, c.name, s.Principal)
		}
	}
	if s.Keytab == "" && s.DefaultKeytab {
		s.Keytab = cmp.Or(os.Getenv("KRB5_KTNAME"), expand(c.get("libdefaults", "default_keytab_name")), "/etc/krb5.keytab")
	}
	switch {
	case s.Keytab != "":
		file := keytabFile(fileOf(s.Keytab))
		owner, err := file.owner(u.principal)
		if err != nil && !s.TicketCacheFirst {
			return nil, err
		}
		u.secret, u.principal = file, owner
	case s.Password != "" && s.Principal == "":
		return nil, errors.New("a password needs a principal")
	case s.Password != "":
		u.secret = password(s.Password)
	}
	if u.secret == nil || s.TicketCacheFirst {
		u.ticketCache = cmp.Or(s.TicketCache, os.Getenv("KRB5CCNAME"), expand(cmp.Or(c.get("libdefaults", "default_ccache_name"), "/tmp/krb5cc_%{uid}")))
	}
	return u, nil
}

func (u *user) grantingTicket(ctx context.Context) (*ticket, error) {
	return u.tickets.Get(ctx, func(ctx context.Context, last *ticket) (t *ticket, end time.Time, err error) {
		if u.ticketCache != "" {
			t, err = u.fromTicketCache(ctx, last)
		}
		if t == nil && u.secret != nil {
			t, err = u.fromSecret(ctx)
		}
		if err != nil {
			return nil, end, err
		}
		return t, t.end, nil
	})
}

// keepRenewed renews a ticket from the ticket cache until ctx ends. That cannot wait for the next
// login, since a ticket that has expired cannot be renewed. With a secret there is always a new one.
func (u *user) keepRenewed(ctx context.Context) {
	for u.secret == nil {
		sleep := longestSleep
		limited, cancel := context.WithTimeout(ctx, renewalTimeout)
		t, err := u.grantingTicket(limited)
		cancel()
		if err == nil { // The next login reports an error.
			sleep = min(max(time.Until(t.end)/4, time.Second/4), longestSleep)
		}
		select {
		case <-time.After(sleep):
		case <-ctx.Done():
			return
		}
	}
}

// fromTicketCache returns the cache's ticket, or the last one if that lasts longer. It renews one that is past half its life.
func (u *user) fromTicketCache(ctx context.Context, last *ticket) (*ticket, error) {
	t, err := readTicketCache(u.ticketCache, u.principal)
	if last != nil && time.Now().Before(last.end) && (err != nil || last.end.After(t.end)) {
		t, err = last, nil
	}
	switch {
	case err != nil:
		return nil, login.Refusal("%w", err)
	case !time.Now().Before(t.end):
		return nil, login.Refusal("the ticket of %s in %s expired at %s: run kinit again, or give a keytab", t.client, u.ticketCache, t.end.Format(time.RFC3339))
	case !t.renewUntil.After(t.end) || time.Until(t.end) > t.end.Sub(t.start)/2:
		return t, nil
	}
	if renewed, err := u.conf.renew(ctx, t); err == nil {
		return renewed, nil
	}
	return t, nil // It is good for a while yet, and is tried again before its end.
}

// fromSecret does the AS exchange of RFC 4120, with an encrypted timestamp if the KDC asks for one.
func (u *user) fromSecret(ctx context.Context) (*ticket, error) {
	keyed, err := u.secret.ciphers(u.principal)
	if err != nil {
		return nil, login.Refusal("%w", err)
	}
	wanted := grantingService(u.principal.realm, u.principal.realm)
	request := messages.ASReq{KDCReqFields: newRequest(msgtype.KRB_AS_REQ, wanted)}
	// The KDC takes the session key's cipher from the same list, so the rest follow those that there is a key for.
	rest := slices.DeleteFunc(slices.Clone(ciphers), func(cipher int32) bool { return slices.Contains(keyed, cipher) })
	request.ReqBody.CName, request.ReqBody.EType = u.principal.name, slices.Concat(keyed, rest)
	var reply messages.ASRep
	var hints types.ETypeInfo2
	call := func() error { return u.conf.call(ctx, u.principal, request.ReqBody, request.Marshal, reply.Unmarshal) }
	err = call()
	if refusal, ok := errors.AsType[*kdcError](err); ok && refusal.reply.ErrorCode == errorcode.KDC_ERR_PREAUTH_REQUIRED {
		var methods types.PADataSequence
		_ = parse(methods.Unmarshal, refusal.reply.EData) // Without hints, the first cipher and the usual salt are tried.
		hints = hintsIn(methods)
		err = u.prove(&request, hintFor(hints, keyed...), call)
	}
	if err != nil {
		return nil, err
	}
	key, err := u.secret.key(u.principal, hintFor(append(hintsIn(reply.PAData), hints...), reply.EncPart.EType))
	if err != nil {
		return nil, login.Refusal("%w", err)
	}
	secret, err := decrypt(reply.EncPart, key, keyusage.AS_REP_ENCPART)
	if err != nil {
		return nil, u.secret.wrong(u.principal)
	}
	t, err := u.conf.accept(request.ReqBody, reply.Ticket, principal{reply.CName, reply.CRealm}, secret)
	// Nothing protects this request. Whoever changed it to name a service of their own would know the
	// ticket's key, and could then pose as the KDC and as any broker. Active Directory changes a realm's capitals.
	if err == nil && !strings.EqualFold(t.server().String(), wanted.String()) {
		return nil, login.Refusal("the KDC's answer is for %.200q, and the request was for %s: give the realm's full name", t.server(), wanted)
	}
	return t, err
}

// prove adds an encrypted timestamp to the request, and calls the KDC again.
func (u *user) prove(request *messages.ASReq, hint types.ETypeInfo2Entry, call func() error) error {
	key, err := u.secret.key(u.principal, hint)
	if err != nil {
		return login.Refusal("%w", err)
	}
	if bytes.Equal(key.KeyValue, u.wrongKey) && time.Now().Before(u.wrongKeyUntil) {
		return u.secret.wrong(u.principal)
	}
	proof, err := encryptedTimestamp(key)
	if err != nil {
		return err
	}
	request.PAData = types.PADataSequence{{PADataType: patype.PA_ENC_TIMESTAMP, PADataValue: proof}}
	err = call()
	if hasCode(err, errorcode.KDC_ERR_PREAUTH_FAILED) || hasCode(err, errorcode.KRB_AP_ERR_BAD_INTEGRITY) {
		u.wrongKey, u.wrongKeyUntil = key.KeyValue, time.Now().Add(wrongKeyPause)
		return u.secret.wrong(u.principal)
	}
	return err
}

func encryptedTimestamp(key types.EncryptionKey) ([]byte, error) {
	now, err := types.GetPAEncTSEncAsnMarshalled()
	if err != nil {
		return nil, err
	}
	sealed, err := crypto.GetEncryptedData(now, key, keyusage.AS_REQ_PA_ENC_TIMESTAMP, 0)
	if err != nil {
		return nil, err
	}
	return sealed.Marshal()
}

// hintsIn returns what the KDC says of the client's keys: their ciphers, and how each comes from the password.
func hintsIn(methods types.PADataSequence) (hints types.ETypeInfo2) {
	for _, method := range methods {
		if method.PADataType == patype.PA_ETYPE_INFO2 && parse(hints.Unmarshal, method.PADataValue) == nil {
			return hints
		}
	}
	return nil
}

// hintFor returns the first hint for any of the ciphers, or else one that names only the first cipher.
func hintFor(hints types.ETypeInfo2, ciphers ...int32) types.ETypeInfo2Entry {
	for _, hint := range hints {
		if slices.Contains(ciphers, hint.EType) {
			return hint
		}
	}
	return types.ETypeInfo2Entry{EType: ciphers[0]}
}
