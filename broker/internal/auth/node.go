package auth

// Nodes need no configured secret to know each other. Each makes a key pair when
// it starts and registers the public half in the cluster store, which all of
// them trust already. To log in, a node sends its id and signs the nonce that
// comes back, together with whom it means to talk to.

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
)

// NodeMechanism is the name under which nodes authenticate. Listeners do not list it.
const NodeMechanism = "OTTLA-NODE"

// NodeProof answers the challenge of the node with the id to.
func NodeProof(key ed25519.PrivateKey, to int32, challenge []byte) []byte {
	return ed25519.Sign(key, nodeStatement(to, challenge))
}

func nodeStatement(to int32, challenge []byte) []byte {
	return fmt.Appendf(nil, "%s %d %s", NodeMechanism, to, challenge)
}

// BeginNode starts a conversation on the node self. keyOf returns nil for a node that is not live.
func BeginNode(self int32, keyOf func(node int32) ed25519.PublicKey) Conversation {
	return &nodeConversation{self: self, keyOf: keyOf}
}

type nodeConversation struct {
	self, peer int32
	keyOf      func(int32) ed25519.PublicKey
	challenge  []byte
}

func (c *nodeConversation) Step(message []byte) ([]byte, *Identity, error) {
	if c.challenge == nil {
		id, err := strconv.ParseUint(string(message), 10, 31)
		if err != nil {
			return nil, nil, errors.New("a node's first message is its id")
		}
		c.peer, c.challenge = int32(id), []byte(rand.Text())
		return c.challenge, nil, nil
	}
	key := c.keyOf(c.peer)
	if len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, nodeStatement(c.self, c.challenge), message) {
		return nil, nil, fmt.Errorf("the proof is not that of a live node %d", c.peer)
	}
	return nil, &Identity{User: strconv.Itoa(int(c.peer)), Node: true}, nil
}

// Fingerprint is what a node registers of its certificate.
func Fingerprint(certificate []byte) []byte {
	sum := sha256.Sum256(certificate)
	return sum[:]
}

// NodeProtocol is the application protocol with which a TLS hello asks a node for the
// certificate that it has registered, where clients get the one that is on its disk now.
const NodeProtocol = "ottla-node"

// OwnFingerprint returns the digest of the certificate that own serves, or nil without TLS.
func OwnFingerprint(own *tls.Config) []byte {
	if own == nil {
		return nil
	}
	return Fingerprint(own.Certificates[0].Certificate[0])
}

// NodeTLS returns how a node that serves with own connects to a peer that has registered a
// fingerprint. It is nil only if both are: a node with TLS does not fall back for a peer without.
func NodeTLS(own *tls.Config, peer int32, registered []byte) *tls.Config {
	if own == nil && registered == nil {
		return nil
	}
	config := &tls.Config{
		NextProtos:         []string{NodeProtocol},
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection accepts one certificate alone
		VerifyConnection: func(state tls.ConnectionState) error {
			if !bytes.Equal(Fingerprint(state.PeerCertificates[0].Raw), registered) {
				return fmt.Errorf("the certificate is not the one that node %d has registered", peer)
			}
			return nil
		},
	}
	if own != nil {
		config.MinVersion, config.CipherSuites = own.MinVersion, own.CipherSuites
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own.Certificates[0], nil }
	}
	return config
}
