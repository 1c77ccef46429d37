package keystore

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

const (
	jksMagic, jceksMagic = "\xfe\xed\xfe\xed", "\xce\xce\xce\xce"
	derSequence          = "\x30"
)

var (
	errPassword    = errors.New("the store's password is wrong or missing")
	errKeyPassword = errors.New("the key's password is wrong or missing")
)

func isPEM(data []byte) bool { return bytes.Contains(data, []byte("-----BEGIN ")) }

func (s Store) decode(data []byte, withKeys bool) (found contents, err error) {
	defer func() {
		if recover() != nil { // the PKCS#8 library trusts the lengths in a key
			err = errors.New("it is damaged")
		}
	}()
	password, keyPassword := cmp.Or(s.Password, s.KeyPassword), cmp.Or(s.KeyPassword, s.Password)
	switch {
	case bytes.HasPrefix(data, []byte(jksMagic)):
		return decodeJKS(data, password, keyPassword, withKeys)
	case bytes.HasPrefix(data, []byte(jceksMagic)):
		return found, errors.New("it is a JCEKS store: convert it with keytool -importkeystore -deststoretype PKCS12")
	case isPEM(data):
		return decodePEM(data, keyPassword, withKeys)
	case bytes.HasPrefix(data, []byte(derSequence)):
		found.certificates, err = x509.ParseCertificates(data)
		if err == nil {
			return found, nil
		}
		return decodePKCS12(data, password, withKeys)
	}
	return found, errors.New("it is not PEM, PKCS#12 or JKS")
}

func decodePKCS12(data []byte, password string, withKeys bool) (found contents, err error) {
	found.certificates, err = pkcs12.DecodeTrustStore(data, password)
	if err == nil {
		return found, nil
	}
	key, first, others, chainErr := pkcs12.DecodeChain(data, password)
	switch {
	case chainErr == nil:
		return contents{[]any{key}, append([]*x509.Certificate{first}, others...)}, nil
	case errors.Is(chainErr, pkcs12.ErrIncorrectPassword):
		return found, errPassword
	case withKeys:
		err = chainErr
	}
	return found, fmt.Errorf("it cannot be read as PKCS#12: %w", err)
}

func decodeJKS(data []byte, password, keyPassword string, withKeys bool) (found contents, err error) {
	store := jks.New(jks.WithOrderedAliases(), jks.WithCaseExactAliases())
	// The digest comes last and is all that the password is for. Java skips it when it has none.
	switch err := store.Load(bytes.NewReader(data), []byte(password)); {
	case err == nil:
	case !strings.Contains(err.Error(), "invalid digest"):
		return found, fmt.Errorf("it cannot be read as JKS: %w", err)
	case password != "":
		return found, errPassword
	}
	for _, alias := range store.Aliases() {
		chain, _ := store.GetPrivateKeyEntryCertificateChain(alias) // none for a trusted certificate
		if trusted, err := store.GetTrustedCertificateEntry(alias); err == nil {
			chain = append(chain, trusted.Certificate)
		}
		for _, certificate := range chain {
			if err := found.addCertificate(certificate.Content, withKeys); err != nil {
				return found, err
			}
		}
		if withKeys && store.IsPrivateKeyEntry(alias) {
			entry, err := store.GetPrivateKeyEntry(alias, []byte(keyPassword))
			if err != nil {
				return found, errKeyPassword
			}
			if err := found.addKey(entry.PrivateKey); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

// In a .properties value or an environment variable, PEM's lines are run together.
var pemBoundary = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

func decodePEM(data []byte, keyPassword string, withKeys bool) (found contents, err error) {
	data = pemBoundary.ReplaceAll(bytes.ReplaceAll(data, []byte(`\n`), []byte("\n")), []byte("\n$1\n"))
	begun := bytes.Count(data, []byte("-----BEGIN "))
	for block, rest := pem.Decode(data); block != nil && err == nil; block, rest = pem.Decode(rest) {
		begun--
		switch {
		case block.Type == "CERTIFICATE":
			err = found.addCertificate(block.Bytes, withKeys)
		case withKeys && strings.HasSuffix(block.Type, "PRIVATE KEY"):
			err = found.addPEMKey(block, keyPassword)
		}
	}
	if err == nil && begun > 0 {
		err = errors.New("a PEM block is cut short or damaged; in a .properties file, each of its lines but the last must end in a backslash")
	}
	return found, err
}

func (c *contents) addPEMKey(block *pem.Block, password string) error {
	if block.Type == "ENCRYPTED PRIVATE KEY" {
		key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password))
		switch {
		case err == nil:
			c.keys = append(c.keys, key)
			return nil
		case password == "" || strings.Contains(err.Error(), "incorrect password"):
			return errKeyPassword
		}
		return fmt.Errorf("%w: encrypt the key again with openssl pkcs8 -topk8 -v2 aes256", err)
	}
	if _, legacy := block.Headers["DEK-Info"]; legacy {
		der, err := x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // weak, but older OpenSSL wrote such keys
		if err != nil || c.addKey(der) != nil {
			return errKeyPassword
		}
		return nil
	}
	return c.addKey(block.Bytes)
}

func (c *contents) addKey(der []byte) error {
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		key, err = x509.ParsePKCS1PrivateKey(der)
	}
	if err != nil {
		key, err = x509.ParseECPrivateKey(der)
	}
	if err != nil {
		return errors.New("its private key is damaged, or is not an RSA, EC or Ed25519 key")
	}
	c.keys = append(c.keys, key)
	return nil
}

// addCertificate passes over an unreadable one in a trust store: the bundles of
// public CAs have a few that Go refuses, and to trust fewer is safe.
func (c *contents) addCertificate(der []byte, needed bool) error {
	certificate, err := x509.ParseCertificate(der)
	if err == nil {
		c.certificates = append(c.certificates, certificate)
	} else if needed {
		return fmt.Errorf("a certificate cannot be read: %w", err)
	}
	return nil
}
