package sasl

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"hash"
	"strconv"
	"strings"
)

const (
	// With fewer, whoever poses as a broker could guess the password cheaply.
	minIterations = 4096
	// Hashing cannot be cancelled, so a broker may not ask for any amount of it. Kafka asks for 16,384 at most.
	maxIterations = 1 << 18
)

// ScramSHA256 returns SCRAM-SHA-256, in which the password never leaves the client.
func ScramSHA256(user, password string) Mechanism { return ScramSHA256Func(fixed(user, password)) }

// ScramSHA512 returns SCRAM-SHA-512, in which the password never leaves the client.
func ScramSHA512(user, password string) Mechanism { return ScramSHA512Func(fixed(user, password)) }

// ScramSHA256Func is [ScramSHA256] for credentials that change.
func ScramSHA256Func(credentials Credentials) Mechanism {
	return newScram("SCRAM-SHA-256", sha256.New, credentials)
}

// ScramSHA512Func is [ScramSHA512] for credentials that change.
func ScramSHA512Func(credentials Credentials) Mechanism {
	return newScram("SCRAM-SHA-512", sha512.New, credentials)
}

// DelegationToken makes one of this package's SCRAM mechanisms log in with a delegation
// token. Its user name is then the token's id, and its password the token's HMAC in base64:
//
//	sasl.DelegationToken(sasl.ScramSHA512(id, hmac))
func DelegationToken(scram Mechanism) Mechanism {
	own, ok := scram.(*mechanism)
	if !ok || !strings.HasPrefix(own.name, "SCRAM-") {
		return broken(scram, "a delegation token needs SCRAM-SHA-256 or SCRAM-SHA-512")
	}
	changed := *own
	changed.delegationToken = true
	return &changed
}

func newScram(name string, newHash func() hash.Hash, credentials Credentials) Mechanism {
	return &mechanism{name: name, start: func(ctx context.Context, o options) (Exchange, error) {
		user, password, err := credentials.get(ctx)
		if err != nil {
			return nil, err
		}
		e := &scramExchange{newHash: newHash, password: password, header: o.header(), nonce: rand.Text()}
		e.first = "n=" + escapeName(user) + ",r=" + e.nonce
		if o.delegationToken {
			e.first += ",tokenauth=true"
		}
		return e.step, nil
	}}
}

// scramExchange is the client's side of RFC 5802. As in Kafka, names and passwords skip SASLprep.
// It is written here because a delegation token needs an extension, which Go's SCRAM libraries cannot send.
type scramExchange struct {
	newHash  func() hash.Hash
	password string
	// The first message is header and then first.
	header, first, nonce string

	steps int
	// wantedLast is how a broker that knows the password ends the exchange.
	wantedLast string
}

func (e *scramExchange) step(_ context.Context, answer []byte) (message []byte, done bool, err error) {
	e.steps++
	switch e.steps {
	case 1:
		return []byte(e.header + e.first), false, nil
	case 2:
		message, err = e.prove(string(answer))
		return message, false, err
	}
	last, _, _ := strings.Cut(string(answer), ",")
	if reason, refused := strings.CutPrefix(last, "e="); refused {
		return nil, false, unusable(fmt.Sprintf("the broker answers %.200q", reason))
	}
	if e.wantedLast == "" || !hmac.Equal([]byte(last), []byte(e.wantedLast)) {
		return nil, false, unusable("the broker's validation failed: it does not know the password")
	}
	return nil, true, nil
}

// prove answers the broker's first message.
func (e *scramExchange) prove(challenge string) ([]byte, error) {
	nonce, salt, iterations, ok := parseChallenge(challenge)
	switch {
	case !ok:
		return nil, unusable(fmt.Sprintf("the broker's side of the exchange is wrong: %.200q", challenge))
	case !strings.HasPrefix(nonce, e.nonce):
		return nil, unusable("the broker's nonce does not begin with the client's")
	case iterations < minIterations:
		return nil, unusable(fmt.Sprintf("the broker asks for too few iterations (%d)", iterations))
	case iterations > maxIterations:
		return nil, unusable(fmt.Sprintf("the broker asks for %d iterations and the limit is %d", iterations, maxIterations))
	}
	salted, err := pbkdf2.Key(e.newHash, e.password, salt, iterations, e.newHash().Size())
	if err != nil {
		return nil, unusable(err.Error())
	}
	encode := base64.StdEncoding.EncodeToString
	final := "c=" + encode([]byte(e.header)) + ",r=" + nonce
	transcript := e.first + "," + challenge + "," + final
	e.wantedLast = "v=" + encode(e.sign(e.sign(salted, "Server Key"), transcript))

	clientKey, stored := e.sign(salted, "Client Key"), e.newHash()
	stored.Write(clientKey)
	proof := e.sign(stored.Sum(nil), transcript)
	subtle.XORBytes(proof, proof, clientKey)
	return []byte(final + ",p=" + encode(proof)), nil
}

func (e *scramExchange) sign(key []byte, text string) []byte {
	mac := hmac.New(e.newHash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func parseChallenge(challenge string) (nonce string, salt []byte, iterations int, ok bool) {
	fields := strings.SplitN(challenge, ",", 4) // Extensions may follow the three.
	if len(fields) < 3 {
		return "", nil, 0, false
	}
	nonce, hasNonce := strings.CutPrefix(fields[0], "r=")
	encodedSalt, hasSalt := strings.CutPrefix(fields[1], "s=")
	digits, hasIterations := strings.CutPrefix(fields[2], "i=")
	salt, saltErr := base64.StdEncoding.DecodeString(encodedSalt)
	iterations, digitsErr := strconv.Atoi(digits)
	return nonce, salt, iterations, hasNonce && hasSalt && hasIterations && saltErr == nil && digitsErr == nil
}
