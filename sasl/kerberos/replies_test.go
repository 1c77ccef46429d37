package kerberos

// These tests give the client the replies that an honest KDC or broker does not.

import (
	"context"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/ottla/ottla/protocol"
)

var (
	sessionKey = types.EncryptionKey{KeyType: etypeID.AES128_CTS_HMAC_SHA1_96, KeyValue: []byte("sixteen bytes...")}
	otherKey   = types.EncryptionKey{KeyType: etypeID.AES128_CTS_HMAC_SHA1_96, KeyValue: []byte("another sixteen.")}
)

// startKDC serves TCP on loopback. It stays silent where answer returns nil.
func startKDC(t *testing.T, answer func(request []byte) []byte) (addr string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	serve := func(socket net.Conn) {
		defer socket.Close()
		var size uint32
		_ = binary.Read(socket, binary.BigEndian, &size)
		request := make([]byte, size)
		if _, err := io.ReadFull(socket, request); err != nil || size == 0 {
			return
		}
		if reply := answer(request); reply != nil {
			_, _ = socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(reply))), reply...))
		}
		_, _ = io.Copy(io.Discard, socket)
	}
	running.Go(func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			running.Go(func() { serve(socket) })
		}
	})
	return listener.Addr().String()
}

func refusing(code int32) func([]byte) []byte {
	return func([]byte) []byte {
		refusal := messages.NewKRBError(types.NewPrincipalName(1, "krbtgt"), "A.TEST", code, "")
		return must(refusal.Marshal())
	}
}

func logIn(ctx context.Context, t *testing.T, kdcs ...string) error {
	_, err := must(New(Config{ConfigFile: confWith(t, kdcs...), Principal: "al", Password: "secret"})).Start(ctx, "a.test:1")
	return err
}

func TestAKDCThatIsSilentOrOutOfServiceIsPassedOver(t *testing.T) {
	for name, first := range map[string]func([]byte) []byte{
		"silent":         func([]byte) []byte { return nil },
		"out of service": refusing(errorcode.KDC_ERR_SVC_UNAVAILABLE),
	} {
		err := logIn(t.Context(), t, startKDC(t, first), startKDC(t, refusing(errorcode.KDC_ERR_C_PRINCIPAL_UNKNOWN)))
		if !strings.Contains(fmt.Sprint(err), "unknown principal: the KDC has no al@A.TEST") {
			t.Errorf("after a KDC that is %s: got %v", name, err)
		}
	}
}

func TestTheWaitForAKDCEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	silent := startKDC(t, func([]byte) []byte {
		cancel()
		return nil
	})
	if err := logIn(ctx, t, silent); errors.Is(err, protocol.ErrSASLAuthenticationFailed) || !strings.Contains(fmt.Sprint(err), silent) {
		t.Errorf("got %v", err)
	}
}

// granting gives al a ticket-granting ticket, and refuses every request that comes with it.
func granting(change func(*messages.EncKDCRepPart)) func([]byte) []byte {
	al := principal{types.NewPrincipalName(1, "al"), "A.TEST"}
	key := must(password("secret").key(al, types.ETypeInfo2Entry{EType: ciphers[0]}))
	return func(encoded []byte) []byte {
		var request messages.ASReq
		if request.Unmarshal(encoded) != nil {
			return refusing(errorcode.KDC_ERR_TGT_REVOKED)(nil)
		}
		body, now := request.ReqBody, time.Now().UTC()
		part := messages.EncKDCRepPart{
			Key: sessionKey, Nonce: body.Nonce, Flags: types.NewKrbFlags(), AuthTime: now, EndTime: now.Add(time.Hour), SRealm: body.Realm, SName: body.SName,
		}
		change(&part)
		sealed := must(crypto.GetEncryptedData(must(part.Marshal()), key, keyusage.AS_REP_ENCPART, 1))
		return must((&messages.ASRep{KDCRepFields: messages.KDCRepFields{
			PVNO: iana.PVNO, MsgType: msgtype.KRB_AS_REP, CRealm: al.realm, CName: al.name, EncPart: sealed,
			Ticket: messages.Ticket{TktVNO: iana.PVNO, Realm: body.Realm, SName: body.SName, EncPart: sealed},
		}}).Marshal())
	}
}

func TestATicketThatTheKDCRefusesIsReplaced(t *testing.T) {
	var granted atomic.Int32
	kdc := startKDC(t, granting(func(*messages.EncKDCRepPart) { granted.Add(1) }))
	m := must(New(Config{ConfigFile: confWith(t, kdc), Principal: "al", Password: "secret"}))
	for want := range int32(2) {
		if _, err := m.Start(t.Context(), "a.test:1"); err == nil || granted.Load() != want+1 {
			t.Errorf("got %v after %d tickets; want %d", err, granted.Load(), want+1)
		}
	}
}

func TestATicketIsUsedOnlyIfItIsTheOneThatWasAskedFor(t *testing.T) {
	const used = "TGT_REVOKED" // The KDC refuses the request that the ticket comes with in these words.
	for name, c := range map[string]struct {
		change func(*messages.EncKDCRepPart)
		want   string
	}{
		"as asked":        {func(*messages.EncKDCRepPart) {}, used},
		"other capitals":  {func(p *messages.EncKDCRepPart) { p.SRealm = "a.test" }, used},
		"another nonce":   {func(p *messages.EncKDCRepPart) { p.Nonce ^= 1 }, "is not to the request"},
		"another service": {func(p *messages.EncKDCRepPart) { p.SName = types.NewPrincipalName(1, "web/other") }, `is for "web/other@A.TEST"`},
		"another realm":   {func(p *messages.EncKDCRepPart) { p.SName = grantingService("B.TEST", "").name }, `is for "krbtgt/B.TEST@A.TEST"`},
	} {
		if err := logIn(t.Context(), t, startKDC(t, granting(c.change))); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v; want %q", name, err, c.want)
		}
	}
}

func tagged(tag int, content []byte) []byte {
	return must(asn1.Marshal(asn1.RawValue{Class: asn1.ClassApplication, Tag: tag, IsCompound: true, Bytes: content}))
}

// brokersProof returns the AP-REP in which a broker with key repeats the client's time.
func brokersProof(key types.EncryptionKey, at time.Time, microseconds int) []byte {
	part := must(asn1.Marshal(struct {
		Time         time.Time `asn1:"generalized,explicit,tag:0"`
		Microseconds int       `asn1:"explicit,tag:1"`
	}{at, microseconds}))
	sealed := must(crypto.GetEncryptedData(tagged(asnAppTag.EncAPRepPart, part), key, keyusage.AP_REP_ENCPART, 0))
	reply := must(asn1.Marshal(messages.APRep{PVNO: iana.PVNO, MsgType: msgtype.KRB_AP_REP, EncPart: sealed}))
	return tagged(0, slices.Concat([]byte(replyToken), tagged(asnAppTag.APREP, reply)))
}

func TestABrokerMustProveItsKeyAndOfferNoSecurityLayer(t *testing.T) {
	for name, c := range map[string]struct {
		proofKey, offerKey types.EncryptionKey
		earlier            time.Duration
		layers             byte
		want               string
	}{
		"honest":                {sessionKey, sessionKey, 0, 7, "<nil>"},
		"without the key":       {otherKey, sessionKey, 0, 7, "has not proved"},
		"with an earlier proof": {sessionKey, sessionKey, time.Second, 7, "has not proved"},
		"with a forged offer":   {sessionKey, otherKey, 0, 7, "is not signed"},
		"demanding a layer":     {sessionKey, sessionKey, 0, 6, "demands a security layer"},
	} {
		e := &exchange{ticket: &ticket{key: sessionKey, sealed: messages.Ticket{SName: types.NewPrincipalName(1, "kafka/a.test")}}}
		_, _, firstErr := e.step(t.Context(), nil)
		_, _, proofErr := e.step(t.Context(), brokersProof(c.proofKey, e.sent.CTime.Add(-c.earlier), e.sent.Cusec))
		offer := gssapi.WrapToken{Flags: 1, EC: 12, Payload: []byte{c.layers, 0, 0, 0}}
		must(0, offer.SetCheckSum(c.offerKey, keyusage.GSSAPI_ACCEPTOR_SEAL))
		_, _, offerErr := e.step(t.Context(), must(offer.Marshal()))
		if err := errors.Join(firstErr, proofErr, offerErr); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("a broker %s: got %v; want %q", name, err, c.want)
		}
	}
}
