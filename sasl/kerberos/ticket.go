package kerberos

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/iana/patype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/ottla/ottla/internal/login"
)

const (
	// askedLife is how long a ticket is asked to last. The KDC shortens it to its own limit.
	askedLife = 24 * time.Hour
	// maxReferrals bounds the way through realms that trust each other.
	maxReferrals = 10
)

// ciphers are the encryption types that are asked for, in MIT's order. The others are broken or rare.
var ciphers = []int32{
	etypeID.AES256_CTS_HMAC_SHA1_96, etypeID.AES128_CTS_HMAC_SHA1_96,
	etypeID.AES256_CTS_HMAC_SHA384_192, etypeID.AES128_CTS_HMAC_SHA256_128,
}

type principal struct {
	name  types.PrincipalName
	realm string
}

func (p principal) String() string { return p.name.PrincipalNameString() + "@" + p.realm }

// grantingService returns the service in realm whose tickets are good for getting others in target.
func grantingService(target, realm string) principal {
	return principal{types.PrincipalName{NameType: nametype.KRB_NT_SRV_INST, NameString: []string{"krbtgt", target}}, realm}
}

func (p principal) isGranting() bool {
	return len(p.name.NameString) == 2 && p.name.NameString[0] == "krbtgt"
}

// A ticket comes with what its holder needs to use it. It does not change.
type ticket struct {
	sealed messages.Ticket
	client principal
	key    types.EncryptionKey
	// renewUntil is not after end for one that cannot be renewed.
	start, end, renewUntil time.Time
}

func (t *ticket) server() principal { return principal{t.sealed.SName, t.sealed.Realm} }

// present returns an AP-REQ, which proves that the sender holds t, and the authenticator in it.
func (t *ticket) present(checksum types.Checksum) (messages.APReq, types.Authenticator, error) {
	authenticator, err := types.NewAuthenticator(t.client.realm, t.client.name)
	if err != nil {
		return messages.APReq{}, authenticator, err
	}
	authenticator.Cksum = checksum
	request, err := messages.NewAPReq(t.sealed, t.key, authenticator)
	return request, authenticator, err
}

// serviceTicket gets a ticket for a service on a host. It goes to the realm that krb5.conf
// gives for the host, and on to any that a KDC refers it to (RFC 6806).
func (c conf) serviceTicket(ctx context.Context, granting *ticket, service, host string) (*ticket, error) {
	name := types.PrincipalName{NameType: nametype.KRB_NT_SRV_HST, NameString: []string{service, host}}
	realm, target := granting.client.realm, c.realmOf(host)
	for range maxReferrals {
		wanted := principal{name, realm}
		if cmp.Or(target, realm) != realm {
			wanted = grantingService(target, realm)
		} else {
			target = ""
		}
		got, err := c.exchangeTicket(ctx, granting, newRequest(msgtype.KRB_TGS_REQ, wanted, flags.Canonicalize))
		if err != nil || !got.server().isGranting() {
			return got, err
		}
		granting, realm = got, got.sealed.SName.NameString[1]
	}
	return nil, login.Refusal("the KDCs refer the request for %s/%s to more than %d realms", service, host, maxReferrals)
}

// renew gets a ticket like t that ends later.
func (c conf) renew(ctx context.Context, t *ticket) (*ticket, error) {
	request := newRequest(msgtype.KRB_TGS_REQ, t.server(), flags.Renew, flags.Renewable)
	request.ReqBody.Till, request.ReqBody.RTime = t.renewUntil.UTC(), t.renewUntil.UTC()
	return c.exchangeTicket(ctx, t, request)
}

func newRequest(kind int, server principal, options ...int) messages.KDCReqFields {
	var nonce [4]byte
	rand.Read(nonce[:])
	body := messages.KDCReqBody{
		KDCOptions: types.NewKrbFlags(), Realm: server.realm, SName: server.name, EType: ciphers,
		Till: time.Now().UTC().Add(askedLife), Nonce: int(binary.BigEndian.Uint32(nonce[:]) >> 1),
	}
	types.SetFlags(&body.KDCOptions, options)
	return messages.KDCReqFields{PVNO: iana.PVNO, MsgType: kind, ReqBody: body}
}

// exchangeTicket sends a TGS-REQ on the strength of a ticket-granting ticket.
func (c conf) exchangeTicket(ctx context.Context, granting *ticket, request messages.KDCReqFields) (*ticket, error) {
	proof, err := proveRequest(granting, request.ReqBody)
	if err != nil {
		return nil, login.Refusal("the ticket of %s cannot be used: %w", granting.client, err)
	}
	request.PAData = types.PADataSequence{{PADataType: patype.PA_TGS_REQ, PADataValue: proof}}
	var reply messages.TGSRep
	if err := c.call(ctx, granting.client, request.ReqBody, (&messages.TGSReq{KDCReqFields: request}).Marshal, reply.Unmarshal); err != nil {
		return nil, err
	}
	secret, err := decrypt(reply.EncPart, granting.key, keyusage.TGS_REP_ENCPART_SESSION_KEY)
	if err != nil {
		return nil, fmt.Errorf("the KDC's answer: %w", err)
	}
	return c.accept(request.ReqBody, reply.Ticket, granting.client, secret)
}

func proveRequest(granting *ticket, body messages.KDCReqBody) ([]byte, error) {
	encoded, err := body.Marshal()
	if err != nil {
		return nil, err
	}
	cipher, err := crypto.GetEtype(granting.key.KeyType)
	if err != nil {
		return nil, err
	}
	sum, err := cipher.GetChecksumHash(granting.key.KeyValue, encoded, keyusage.TGS_REQ_PA_TGS_REQ_AP_REQ_AUTHENTICATOR_CHKSUM)
	if err != nil {
		return nil, err
	}
	request, _, err := granting.present(types.Checksum{CksumType: cipher.GetHashID(), Checksum: sum})
	if err != nil {
		return nil, err
	}
	return request.Marshal()
}

// call sends one request to the KDC of its realm, and decodes the answer unless that is a refusal.
func (c conf) call(ctx context.Context, client principal, body messages.KDCReqBody, encode func() ([]byte, error), decode func([]byte) error) error {
	request, err := encode()
	if err != nil {
		return err
	}
	reply, err := c.send(ctx, body.Realm, request)
	if err != nil {
		return err
	}
	var refusal messages.KRBError
	if parse(refusal.Unmarshal, reply) == nil {
		return c.explain(refusal, client, principal{body.SName, body.Realm})
	}
	if err := parse(decode, reply); err != nil {
		return fmt.Errorf("the KDC's answer: %w", err)
	}
	return nil
}

// accept checks the decrypted part of a KDC's answer against the request.
func (c conf) accept(request messages.KDCReqBody, sealed messages.Ticket, client principal, secret []byte) (*ticket, error) {
	var part messages.EncKDCRepPart
	if err := parse(part.Unmarshal, secret); err != nil {
		return nil, fmt.Errorf("the KDC's answer: %w", err)
	}
	// The name in the ticket itself is not protected.
	sealed.SName, sealed.Realm = part.SName, part.SRealm
	t := &ticket{sealed: sealed, client: client, key: part.Key, start: part.StartTime, end: part.EndTime, renewUntil: part.RenewTill}
	if t.start.IsZero() {
		t.start = part.AuthTime
	}
	switch {
	case part.Nonce != request.Nonce || len(part.SName.NameString) == 0:
		return nil, fmt.Errorf("the KDC's answer is not to the request for %s", principal{request.SName, request.Realm})
	case request.CName.NameString != nil && c.isSkewed(part.AuthTime):
		// A KDC that asks for no proof sees no time from the client, and only the broker would refuse, without saying why.
		return nil, login.Refusal("%s", describeSkew(part.AuthTime))
	}
	return t, nil
}

func decrypt(sealed types.EncryptedData, key types.EncryptionKey, usage uint32) (plain []byte, err error) {
	err = parse(func(cipher []byte) (err error) {
		plain, err = crypto.DecryptMessage(cipher, key, usage)
		return err
	}, sealed.Cipher)
	return plain, err
}
