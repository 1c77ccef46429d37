package kerberos

import (
	"bytes"
	"context"
	"encoding/asn1"
	"encoding/binary"
	"slices"

	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/chksumtype"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/ottla/ottla/internal/login"
)

// A token of GSS-API begins with the object identifier of Kerberos 5 and two bytes for its kind (RFC 4121).
const (
	kerberosOID  = "\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02"
	requestToken = kerberosOID + "\x01\x00"
	replyToken   = kerberosOID + "\x02\x00"

	// usesAcceptorsKey is a flag of a wrap token.
	usesAcceptorsKey = 4
	// noSecurityLayer leaves the rest of the connection as it is, which is all that Kafka has.
	noSecurityLayer = 1
)

// An exchange is the client's side of RFC 4752. The client shows its ticket, the
// broker proves that it could read it, and the two agree on no security layer.
type exchange struct {
	ticket          *ticket
	authorizationID string

	steps int
	sent  types.Authenticator
	// key signs the last two messages. wrapFlags says whether the broker chose it.
	key       types.EncryptionKey
	wrapFlags byte
}

func (e *exchange) step(_ context.Context, answer []byte) (message []byte, done bool, err error) {
	e.steps++
	switch e.steps {
	case 1:
		message, err = e.showTicket()
	case 2:
		message, err = []byte{}, e.checkBroker(answer)
	case 3:
		message, err = e.chooseLayer(answer)
	default:
		done = true
	}
	return message, done, err
}

func (e *exchange) showTicket() ([]byte, error) {
	// The checksum's field carries the size of the channel bindings, none of those, and the flags.
	options := make([]byte, 4+16+4)
	binary.LittleEndian.PutUint32(options, 16)
	binary.LittleEndian.PutUint32(options[20:], gssapi.ContextFlagMutual|gssapi.ContextFlagSequence|gssapi.ContextFlagInteg)
	request, sent, err := e.ticket.present(types.Checksum{CksumType: chksumtype.GSSAPI, Checksum: options})
	if err != nil {
		return nil, err
	}
	e.sent = sent
	types.SetFlag(&request.APOptions, flags.APOptionMutualRequired)
	encoded, err := request.Marshal()
	if err != nil {
		return nil, err
	}
	return asn1.Marshal(asn1.RawValue{Class: asn1.ClassApplication, IsCompound: true, Bytes: slices.Concat([]byte(requestToken), encoded)})
}

func (e *exchange) checkBroker(answer []byte) error {
	proof, ok := e.openReply(answer)
	if !ok || proof.CTime.Unix() != e.sent.CTime.Unix() || proof.Cusec != e.sent.Cusec {
		return login.Refusal("the broker has not proved that it is %s", e.ticket.server())
	}
	e.key = e.ticket.key
	if len(proof.Subkey.KeyValue) > 0 {
		e.key, e.wrapFlags = proof.Subkey, usesAcceptorsKey
	}
	return nil
}

func (e *exchange) openReply(answer []byte) (proof messages.EncAPRepPart, ok bool) {
	var token asn1.RawValue
	if _, err := asn1.Unmarshal(answer, &token); err != nil {
		return proof, false
	}
	var reply messages.APRep
	encoded, isReply := bytes.CutPrefix(token.Bytes, []byte(replyToken))
	if !isReply || parse(reply.Unmarshal, encoded) != nil {
		return proof, false
	}
	secret, err := decrypt(reply.EncPart, e.ticket.key, keyusage.AP_REP_ENCPART)
	if err == nil {
		err = parse(proof.Unmarshal, secret)
	}
	return proof, err == nil
}

func (e *exchange) chooseLayer(answer []byte) ([]byte, error) {
	var offer gssapi.WrapToken
	err := parse(func(answer []byte) error {
		if err := offer.Unmarshal(answer, true); err != nil {
			return err
		}
		_, err := offer.Verify(e.key, keyusage.GSSAPI_ACCEPTOR_SEAL)
		return err
	}, answer)
	switch {
	case err != nil || len(offer.Payload) != 4:
		return nil, login.Refusal("the broker's offer of security layers is not signed by %s with AES", e.ticket.server())
	case offer.Payload[0]&noSecurityLayer == 0:
		return nil, login.Refusal("the broker demands a security layer of GSSAPI, which Kafka's protocol does not have")
	}
	choice := gssapi.WrapToken{
		Flags: e.wrapFlags, EC: offer.EC, SndSeqNum: uint64(e.sent.SeqNumber),
		Payload: append([]byte{noSecurityLayer, 0, 0, 0}, e.authorizationID...),
	}
	if err := choice.SetCheckSum(e.key, keyusage.GSSAPI_INITIATOR_SEAL); err != nil {
		return nil, err
	}
	return choice.Marshal()
}
