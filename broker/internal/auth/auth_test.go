package auth_test

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/auth"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func scramFor(user string, credential auth.Credential) *auth.SCRAM {
	return auth.NewSCRAM(auth.SCRAMSHA256, func(name string) (auth.Credential, bool) { return credential, name == user })
}

// finalMessage is a client's, with the nonce that edit returns.
func finalMessage(bareFirst, challenge, password string, edit func(nonce string) string) []byte {
	mac := func(key []byte, text string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	fields := strings.Split(challenge, ",")
	salted := must(pbkdf2.Key(sha256.New, password, must(base64.StdEncoding.DecodeString(fields[1][2:])), auth.MinIterations, sha256.Size))
	covered, key := "c=biws,r="+edit(fields[0][2:]), mac(salted, "Client Key")
	stored := sha256.Sum256(key)
	subtle.XORBytes(key, key, mac(stored[:], bareFirst+","+challenge+","+covered))
	return []byte(covered + ",p=" + base64.StdEncoding.EncodeToString(key))
}

func TestSCRAMTakesARepeatedClientNonceButNoOtherConversationsProof(t *testing.T) {
	const first, password = "n=ann,r=abc", "p\u00a0w" // SASLprep would change the space
	mechanism := scramFor("ann", must(auth.NewCredential(auth.SCRAMSHA256, password)))
	var overheard []byte
	for _, c := range []struct {
		name string
		edit func(string) string
		ok   bool
	}{
		{"as in the RFC", func(nonce string) string { return nonce }, true},
		{"as in old librdkafka", func(nonce string) string { return "abc" + nonce }, true},
		{"without the server's part", func(string) string { return "abc" }, false},
		{"replayed", nil, false},
	} {
		conversation := mechanism.Begin()
		challenge, _, _ := conversation.Step([]byte("n,," + first))
		final := overheard
		if c.edit != nil {
			final = finalMessage(first, string(challenge), password, c.edit)
		}
		if _, proved, err := conversation.Step(final); (err == nil) != c.ok || (proved != nil) != c.ok {
			t.Errorf("%s: %v, %v", c.name, proved, err)
		} else if c.ok {
			overheard = final
		}
	}
}

func TestSCRAMGivesAnUnknownUserASteadySalt(t *testing.T) {
	mechanism := scramFor("ann", auth.Credential{})
	saltOf := func(user string) string {
		challenge, _, _ := mechanism.Begin().Step([]byte("n,,n=" + user + ",r=abc"))
		return strings.Split(string(challenge), ",")[1]
	}
	if a, again, b := saltOf("a"), saltOf("a"), saltOf("b"); a != again || a == b {
		t.Errorf("the salts are %s, %s and %s", a, again, b)
	}
}

func TestANodesProofIsGoodOnlyAtTheNodeItWasMadeFor(t *testing.T) {
	public, key, _ := ed25519.GenerateKey(nil)
	for to, want := range map[int32]bool{1: true, 2: false} {
		conversation := auth.BeginNode(1, func(int32) ed25519.PublicKey { return public })
		challenge, _, _ := conversation.Step([]byte("0"))
		if _, proved, _ := conversation.Step(auth.NodeProof(key, to, challenge)); (proved != nil) != want {
			t.Errorf("a proof for node %d at node 1: %v", to, proved)
		}
	}
}

func subject() []byte {
	part := func(value string, id ...int) pkix.RelativeDistinguishedNameSET {
		return pkix.RelativeDistinguishedNameSET{{Type: id, Value: value}}
	}
	return must(asn1.Marshal(pkix.RDNSequence{
		part("x", 1, 2, 3), part("org", 0, 9, 2342, 19200300, 100, 1, 25), part("Ops", 2, 5, 4, 11), part("Acme, Inc. ", 2, 5, 4, 10), part("Ann", 2, 5, 4, 3),
	}))
}

func TestACertificatesSubjectBecomesAUserByTheFirstRuleThatMatches(t *testing.T) {
	for rules, want := range map[string]string{
		"DEFAULT":                          `CN=Ann,O=Acme\, Inc.\ ,OU=Ops,DC=org,1.2.3=#130178`,
		"RULE:^CN=(.*?),.*$/$1/L, DEFAULT": "ann",
		"RULE:CN=Ann/partial/,RULE:.*OU=(...).*/$1x\\/\\$/U": "OPSX/$",
		"RULE:CN=Bob,.*/bob/":                                "",
	} {
		if got, err := must(auth.ParseNameRules(rules)).User(subject()); got != want || (err != nil) != (want == "") {
			t.Errorf("%s gives %q, %v; want %q", rules, got, err, want)
		}
	}
	for _, rules := range []string{"RULE:a/b", "default", "RULE:(/x/", "RULE:a/b/X"} {
		if _, err := auth.ParseNameRules(rules); err == nil {
			t.Errorf("%s was accepted", rules)
		}
	}
}

func FuzzNameRules(f *testing.F) {
	f.Add("RULE:^CN=(.*?),.*$/$1/L,DEFAULT", subject())
	f.Fuzz(func(_ *testing.T, text string, subject []byte) {
		if rules, err := auth.ParseNameRules(text); err == nil {
			_, _ = rules.User(subject)
		}
	})
}

// FuzzConversations knows no secret, and so must never get in.
func FuzzConversations(f *testing.F) {
	f.Add([]byte("n,,n=ann,r=abc"), []byte("c=biws,r=abc,p="+base64.StdEncoding.EncodeToString(make([]byte, 32))))
	f.Add([]byte("\x00ann\x00guess"), []byte{})
	f.Add([]byte("n,a=ann,\x01auth=Bearer eyJhbGciOiJFZERTQSJ9.e30.AAAA\x01\x01"), []byte{1})
	f.Add([]byte("0"), make([]byte, 64))
	issuer := newIssuer(f)
	credential := must(auth.NewCredential(auth.SCRAMSHA256, "unguessed"))
	tokens, scram := issuer.tokens(f, issuer.fileURL(f)), scramFor("ann", credential)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		for _, conversation := range []auth.Conversation{
			auth.Passwords{"ann": string(credential.Salt)}, scram.Begin(), tokens.Begin(t.Context()),
			auth.BeginNode(1, func(int32) ed25519.PublicKey { return issuer.key.Public().(ed25519.PublicKey) }),
		} {
			_, proved, err := conversation.Step(first)
			if err == nil && proved == nil {
				_, proved, _ = conversation.Step(second)
			}
			if proved != nil {
				t.Fatalf("%T let in %v", conversation, proved)
			}
		}
	})
}
