package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"strings"
)

// Passwords is the PLAIN mechanism (RFC 4616) for some users. It keeps no state.
type Passwords map[string]string

// Step takes the only message of a conversation.
func (p Passwords) Step(message []byte) ([]byte, *Identity, error) {
	fields := strings.SplitN(string(message), "\x00", 4)
	if len(fields) != 3 || fields[1] == "" || fields[2] == "" {
		return nil, nil, errors.New("a PLAIN message is an authorization id, a user name and a password, with a zero byte between them")
	}
	actAs, user := fields[0], fields[1]
	password, known := p[user]
	// Digests have one length, so the comparison takes one time.
	want, got := sha256.Sum256([]byte(password)), sha256.Sum256([]byte(fields[2]))
	if subtle.ConstantTimeCompare(want[:], got[:]) != 1 || !known {
		return nil, nil, badCredentials(user)
	}
	if actAs != "" && actAs != user {
		return nil, nil, errOtherIdentity
	}
	return nil, &Identity{User: user}, nil
}
