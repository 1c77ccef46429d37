package clientconfig

import (
	"cmp"
	"math"
	"time"

	"github.com/ottla/ottla/sasl/oauth"
)

const (
	assertionPrefix  = "sasl.oauthbearer.assertion."
	assertionFile    = assertionPrefix + "file"
	assertionKeyFile = assertionPrefix + "private.key.file"
	assertionKeyText = assertionPrefix + "private.key.pem"
)

// assertionSettings give a ready assertion in a file, or else describe one to sign.
type assertionSettings struct {
	file   string
	signed oauth.Assertion
	// keyName is as the key's setting was written, for messages.
	keyName string
}

func takeAssertion(l *loader) assertionSettings {
	keyName := cmp.Or(l.settings[assertionKeyFile].name, l.settings[assertionKeyText].name, assertionKeyFile)
	text := func(name string) string { return l.text(assertionPrefix + name) }
	signed := oauth.Assertion{
		KeyFile: l.text(assertionKeyFile), Key: l.text(assertionKeyText), Passphrase: text("private.key.passphrase"),
		Algorithm: text("algorithm"), TemplateFile: text("template.file"),
		Issuer: text("claim.iss"), Subject: text("claim.sub"), Audience: text("claim.aud"),
	}
	signed.IncludeID, _ = l.boolean(assertionPrefix + "claim.jti.include")
	signed.Lifetime, signed.Backdate = l.seconds(assertionPrefix+"claim.exp.seconds"), l.seconds(assertionPrefix+"claim.nbf.seconds")
	return assertionSettings{l.text(assertionFile), signed, keyName}
}

// seconds returns a nanosecond for a setting of 0, and 0 for one that is not there.
func (l *loader) seconds(name string) time.Duration {
	n, ok := l.number(name, 0, math.MaxInt32)
	if !ok {
		return 0
	}
	return max(time.Duration(n)*time.Second, time.Nanosecond)
}

func (a assertionSettings) hasKey() bool { return a.signed.KeyFile != "" || a.signed.Key != "" }

// source returns nil after a failure.
func (a assertionSettings) source(l *loader) oauth.Source {
	if a.file != "" {
		return oauth.File(a.file)
	}
	if !a.hasKey() {
		l.fail(assertionKeyFile, "it is not set, and the assertion needs it: give a key to sign with, or a ready assertion in %s", assertionFile)
		return nil
	}
	source, err := oauth.Signed(a.signed)
	if err != nil {
		l.fail(a.keyName, "%w", err)
	}
	return source
}
