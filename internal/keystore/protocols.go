package keystore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Versions returns the oldest and the newest TLS version that the items of
// ssl.enabled.protocols allow. Those before 1.2 are never used.
func Versions(names []string) (oldest, newest uint16, err error) {
	var allowed []uint16
	for _, name := range names {
		switch strings.ToLower(name) {
		case "tlsv1.2":
			allowed = append(allowed, tls.VersionTLS12)
		case "tlsv1.3":
			allowed = append(allowed, tls.VersionTLS13)
		case "tlsv1", "tlsv1.1", "sslv2", "sslv2hello", "sslv3":
		default:
			return 0, 0, fmt.Errorf("%.40q is not a version of TLS: use TLSv1.2 or TLSv1.3", name)
		}
	}
	if len(allowed) == 0 {
		return 0, 0, errors.New("versions before TLSv1.2 are not supported: allow TLSv1.2 or TLSv1.3")
	}
	return slices.Min(allowed), slices.Max(allowed), nil
}

// opensslName turns IANA's name for one of Go's suites of TLS 1.2 into OpenSSL's.
var opensslName = strings.NewReplacer("TLS_", "", "WITH_", "", "AES_", "AES", "CBC_", "", "POLY1305_SHA256", "POLY1305", "_", "-")

// RestrictCiphers applies the items of ssl.cipher.suites to cfg, after its versions
// are set. Go cannot choose among the suites of TLS 1.3: naming one allows them all.
// So does a name of OpenSSL's, since librdkafka's list concerns only TLS 1.2.
func RestrictCiphers(cfg *tls.Config, names []string) error {
	allows13 := false
	for _, suite := range tls.CipherSuites() {
		byIANA, byOpenSSL := slices.Contains(names, suite.Name), slices.Contains(names, opensslName.Replace(suite.Name))
		is13 := slices.Contains(suite.SupportedVersions, tls.VersionTLS13)
		allows13 = allows13 || byOpenSSL || byIANA && is13
		if !is13 && (byIANA || byOpenSSL) {
			cfg.CipherSuites = append(cfg.CipherSuites, suite.ID)
		}
	}
	if !allows13 {
		cfg.MaxVersion = tls.VersionTLS12
	}
	if len(cfg.CipherSuites) == 0 {
		cfg.MinVersion = tls.VersionTLS13
	}
	if cfg.MaxVersion != 0 && cfg.MinVersion > cfg.MaxVersion {
		return errors.New("it has no suite that Go offers in the allowed versions of TLS: use IANA's names, such as TLS_AES_256_GCM_SHA384")
	}
	return nil
}
