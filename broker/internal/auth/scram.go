package auth

// The conversation is written here, and not taken from xdg-go/scram, because
// librdkafka before 2.6.1 repeats its own nonce in its final message. Kafka lets
// that pass and the library does not. Nor can the message be repaired first: the
// proof covers it as it was sent.

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/xdg-go/scram"
)

// The range of a credential's iterations, as in Kafka.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

const saltSize = 24

// Credential is what is stored of a SCRAM password (RFC 5802). It is not enough to log in with.
type Credential struct {
	Salt       []byte `json:"salt"`
	Iterations int32  `json:"iterations"`
	StoredKey  []byte `json:"stored_key"`
	ServerKey  []byte `json:"server_key"`
}

func hashOf(mechanism string) scram.HashGeneratorFcn {
	if mechanism == SCRAMSHA512 {
		return scram.SHA512
	}
	return scram.SHA256
}

func keyed(hash scram.HashGeneratorFcn, key []byte, text string) []byte {
	mac := hmac.New(hash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func digest(hash scram.HashGeneratorFcn, data []byte) []byte {
	h := hash()
	h.Write(data)
	return h.Sum(nil)
}

// NewCredential salts a password.
func NewCredential(mechanism, password string) (Credential, error) {
	salt := make([]byte, saltSize)
	_, _ = rand.Read(salt) // It never fails.
	return derive(mechanism, password, salt, MinIterations)
}

func derive(mechanism, password string, salt []byte, iterations int32) (Credential, error) {
	client, err := hashOf(mechanism).NewClientUnprepped("", password, "") // Kafka skips SASLprep.
	if err != nil {
		return Credential{}, err
	}
	keys, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: string(salt), Iters: int(iterations)})
	return Credential{salt, iterations, keys.StoredKey, keys.ServerKey}, err
}

// IsFor reports whether the credential was made from a password.
func (c Credential) IsFor(mechanism, password string) bool {
	again, err := derive(mechanism, password, c.Salt, c.Iterations)
	return err == nil && hmac.Equal(again.StoredKey, c.StoredKey)
}

// FromSalted takes a password that an admin client has salted.
func FromSalted(mechanism string, salt, salted []byte, iterations int32) (Credential, error) {
	const maxSalt = 1024
	hash := hashOf(mechanism)
	switch {
	case iterations < MinIterations || iterations > MaxIterations:
		return Credential{}, fmt.Errorf("the iterations must be from %d to %d, not %d", MinIterations, MaxIterations, iterations)
	case len(salt) == 0 || len(salt) > maxSalt:
		return Credential{}, fmt.Errorf("the salt must be 1 to %d bytes", maxSalt)
	case len(salted) != hash().Size():
		return Credential{}, fmt.Errorf("a salted password for %s is %d bytes", mechanism, hash().Size())
	}
	return Credential{append([]byte(nil), salt...), iterations, digest(hash, keyed(hash, salted, "Client Key")), keyed(hash, salted, "Server Key")}, nil
}

// SCRAM is one of the two SCRAM mechanisms on one listener.
type SCRAM struct {
	hash     scram.HashGeneratorFcn
	lookUp   func(user string) (Credential, bool)
	decoyKey []byte
}

// NewSCRAM returns the mechanism for the users that lookUp knows at the time.
func NewSCRAM(mechanism string, lookUp func(user string) (Credential, bool)) *SCRAM {
	return &SCRAM{hashOf(mechanism), lookUp, []byte(rand.Text())}
}

// Begin starts a conversation.
func (s *SCRAM) Begin() Conversation { return &scramConversation{SCRAM: s} }

type scramConversation struct {
	*SCRAM
	user       string
	credential Credential
	header     string // The final message must repeat this part of the first.
	nonce      string // It is empty until the first message.
	transcript string
}

var errMalformedSCRAM = errors.New("the SCRAM message is malformed")

func (c *scramConversation) Step(message []byte) ([]byte, *Identity, error) {
	if c.nonce == "" {
		challenge, err := c.challenge(string(message))
		return []byte(challenge), nil, err
	}
	return c.verify(string(message))
}

func (c *scramConversation) challenge(first string) (string, error) {
	const maxSize = 8 << 10 // It is kept until the next message.
	fields := strings.Split(first[:min(len(first), maxSize)], ",")
	if len(first) > maxSize || len(fields) < 4 {
		return "", errMalformedSCRAM
	}
	if fields[0] != "n" && fields[0] != "y" {
		return "", errors.New("SCRAM with channel binding is not offered")
	}
	name, named := strings.CutPrefix(fields[2], "n=")
	nonce, hasNonce := strings.CutPrefix(fields[3], "r=")
	if !named || !hasNonce || name == "" || nonce == "" {
		return "", errMalformedSCRAM
	}
	if fields[1] != "" && fields[1] != "a="+name {
		return "", errOtherIdentity
	}
	for _, extension := range fields[4:] {
		if strings.EqualFold(extension, "tokenauth=true") {
			return "", errors.New("this broker has no delegation tokens")
		}
	}
	c.user = unescapeName(name)
	var known bool
	c.credential, known = c.lookUp(c.user)
	if !known {
		// An unknown user fails where a wrong password does, and with the same salt each time.
		c.credential = Credential{Salt: keyed(c.hash, c.decoyKey, c.user)[:saltSize], Iterations: MinIterations}
	}
	c.header, c.nonce = fields[0]+","+fields[1]+",", nonce+rand.Text()
	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", c.nonce, base64.StdEncoding.EncodeToString(c.credential.Salt), c.credential.Iterations)
	c.transcript = first[len(c.header):] + "," + challenge
	return challenge, nil
}

func unescapeName(name string) string {
	return strings.NewReplacer("=2C", ",", "=3D", "=").Replace(name)
}

func (c *scramConversation) verify(final string) ([]byte, *Identity, error) {
	covered, encodedProof, _ := strings.Cut(final, ",p=")
	fields := strings.SplitN(covered, ",", 3)
	key, err := base64.StdEncoding.DecodeString(encodedProof)
	if err != nil || len(key) != c.hash().Size() || len(fields) < 2 || fields[0] != "c="+base64.StdEncoding.EncodeToString([]byte(c.header)) {
		return nil, nil, errMalformedSCRAM
	}
	if !strings.HasPrefix(fields[1], "r=") || !strings.HasSuffix(fields[1], c.nonce) {
		return nil, nil, errors.New("the SCRAM nonce is not this conversation's")
	}
	transcript := c.transcript + "," + covered
	for i, b := range keyed(c.hash, c.credential.StoredKey, transcript) {
		key[i] ^= b
	}
	if !hmac.Equal(digest(c.hash, key), c.credential.StoredKey) {
		return nil, nil, badCredentials(c.user)
	}
	signature := keyed(c.hash, c.credential.ServerKey, transcript)
	return []byte("v=" + base64.StdEncoding.EncodeToString(signature)), &Identity{User: c.user}, nil
}

// SCRAMMechanisms returns their names in the order of their numbers on the wire, which start at 1.
func SCRAMMechanisms() []string { return []string{SCRAMSHA256, SCRAMSHA512} }

// CheckUserName refuses a name that no SCRAM user may have.
func CheckUserName(name string) error {
	const limit = 1024
	if name == "" || len(name) > limit || !utf8.ValidString(name) {
		return fmt.Errorf("a user's name is UTF-8 text of 1 to %d bytes", limit)
	}
	return nil
}
