package keystore

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"regexp"
	"strings"
)

func isPEM(data []byte) bool { return bytes.Contains(data, []byte("-----BEGIN ")) }

// pemBoundary finds the lines around a block, which a .properties value or an environment variable runs together.
var pemBoundary = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

func (d *decoder) decodePEM(data []byte) (err error) {
	data = pemBoundary.ReplaceAll(bytes.ReplaceAll(data, []byte(`\n`), []byte("\n")), []byte("\n$1\n"))
	begun := bytes.Count(data, []byte("-----BEGIN "))
	for block, rest := pem.Decode(data); block != nil && err == nil; block, rest = pem.Decode(rest) {
		begun--
		switch {
		case strings.HasSuffix(block.Type, "CERTIFICATE"):
			// In a TRUSTED CERTIFICATE, OpenSSL's notes follow the certificate.
			_, notes, _ := parseBER(block.Bytes)
			err = d.addCertificate(block.Bytes[:len(block.Bytes)-len(notes)])
		case d.withKeys && strings.HasSuffix(block.Type, "PRIVATE KEY"):
			err = d.addPEMKey(block)
		}
	}
	if err == nil && begun > 0 {
		err = errors.New("a PEM block is cut short or damaged; in a .properties file, each of its lines but the last must end in a backslash")
	}
	return err
}

func (d *decoder) addPEMKey(block *pem.Block) error {
	if block.Type == "ENCRYPTED PRIVATE KEY" {
		return d.addEncryptedDER(block.Bytes)
	}
	if _, legacy := block.Headers["DEK-Info"]; legacy {
		der, err := x509.DecryptPEMBlock(block, []byte(d.keyPassword)) //nolint:staticcheck // It is weak, but older OpenSSL wrote such keys.
		if err != nil || d.addKey(der) != nil {
			return errKeyPassword
		}
		return nil
	}
	return d.addKey(block.Bytes)
}
