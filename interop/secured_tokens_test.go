package interop_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
	"github.com/ottla/ottla/sasl/oauth"
)

// newDelegationToken returns one for whoever cfg logs in as.
func newDelegationToken(t *testing.T, cfg ottla.Config) admin.Token {
	t.Helper()
	client, err := ottla.Connect(testContext(t), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	token, err := admin.New(client).CreateToken(testContext(t), admin.NewToken{})
	if err != nil {
		t.Fatal(err)
	}
	return token
}

// whoIs returns the principal that Kafka takes a client for.
func whoIs(t *testing.T, cfg ottla.Config) string {
	t.Helper()
	return newDelegationToken(t, cfg).Owner
}

func (k *securedKafka) testDelegationTokens(t *testing.T) {
	token := newDelegationToken(t, k.config(t, "BOTH", overBoth+asAlice))
	for _, text := range []string{
		fmt.Sprintf("sasl.mechanism=SCRAM-SHA-256\nsasl.jaas.config=%sscram.ScramLoginModule required username=%q password=%q tokenauth=\"true\";", securityPrefix, token.ID, token.Password()),
		fmt.Sprintf("sasl.mechanisms=SCRAM-SHA-512\nsasl.username=%s\nsasl.password=%s\nsasl.delegation.token=true", token.ID, token.Password()),
	} {
		if err := produceAndResume(testContext(t), k.config(t, "BOTH", overBoth+text), k.Topic(t, 1)); err != nil {
			t.Error(err)
		}
	}
	cfg := k.config(t, "BOTH", overTLS)
	cfg.SASL = sasl.ScramSHA512(token.ID, token.Password())
	if _, err := ottla.Connect(testContext(t), cfg); !errors.Is(err, protocol.ErrSASLAuthenticationFailed) {
		t.Errorf("a token that poses as a user got %v", err)
	}
}

func (k *securedKafka) testAuthorizationIDs(t *testing.T) {
	cfg := k.config(t, "BOTH", overTLS)
	for user, m := range map[string]sasl.Mechanism{
		"alice": sasl.ScramSHA256("alice", alicePassword), "bob": sasl.Plain("bob", "bob-secret"), "carol": sasl.OAuthBearer(oauth.Fixed(unsignedToken(time.Hour)), nil),
	} {
		cfg.SASL = sasl.WithAuthorizationID(m, user)
		if got := whoIs(t, cfg); got != "User:"+user {
			t.Errorf("%v: Kafka takes the client for %s", m, got)
		}
		cfg.SASL = sasl.WithAuthorizationID(m, "another")
		if _, err := ottla.Connect(testContext(t), cfg); !errors.Is(err, protocol.ErrSASLAuthenticationFailed) {
			t.Errorf("%v as another user: got %v", m, err)
		}
	}
}

// testAssertions gives the same files to Java's client and to ours, and compares what the identity provider is sent.
func (k *securedKafka) testAssertions(t *testing.T) {
	rsaKey, _ := rsa.GenerateKey(rand.Reader, 2048)
	ecKey, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	keyPEM := func(key crypto.Signer) string {
		der, _ := x509.MarshalPKCS8PrivateKey(key)
		return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	}
	for name, text := range map[string]string{
		"rsa.key": keyPEM(rsaKey), "ec.key": keyPEM(ecKey), "ready.jwt": unsignedToken(time.Hour) + "c2ln",
		"template.json": `{"header":{"kid":"k1"},"payload":{"sub":"from-template","groups":["a","b"]}}`,
	} {
		if err := os.WriteFile(filepath.Join(k.dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	requests := make(chan map[string]any, 100)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- describeTokenRequest(r, rsaKey.Public(), ecKey.Public())
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, unsignedToken(time.Hour))
	}))
	defer provider.Close()

	const bearer, claims = "jwt.retriever.class=" + securityPrefix + "oauthbearer.JwtBearerJwtRetriever ", "assertion.claim.iss=app assertion.claim.sub=me assertion.claim.aud=idp "
	var texts, files []string
	for _, settings := range []string{
		bearer + claims + "assertion.private.key.file=$DIR/rsa.key scope=kafka",
		bearer + "assertion.file=$DIR/ready.jwt client.credentials.client.id=app",
		claims + "assertion.private.key.file=$DIR/ec.key assertion.algorithm=ES256 assertion.template.file=$DIR/template.json " +
			"assertion.claim.jti.include=true assertion.claim.exp.seconds=60 assertion.claim.nbf.seconds=0 client.credentials.client.id=app",
		"assertion.file=$DIR/ready.jwt client.credentials.client.id=app client.credentials.client.secret=unused scope=kafka",
	} {
		text := overBoth + "sasl.mechanism=OAUTHBEARER\n"
		for setting := range strings.FieldsSeq(settings + " token.endpoint.url=" + provider.URL) {
			text += "sasl.oauthbearer." + setting + "\n"
		}
		texts, files = append(texts, text), append(files, k.file(t, "BOTH", text))
	}
	runJava(t, "", "testdata/FetchTokens.java", files...)
	for _, text := range texts {
		if got := whoIs(t, k.config(t, "BOTH", text)); got != "User:carol" {
			t.Errorf("Kafka takes the client for %s", got)
		}
	}
	if len(requests) != 2*len(texts) {
		t.Fatalf("the provider has had %d requests from %d clients", len(requests), 2*len(texts))
	}
	var all []map[string]any
	for len(requests) > 0 {
		all = append(all, <-requests)
	}
	t.Log(all[len(texts):])
	if diff := cmp.Diff(all[:len(texts)], all[len(texts):]); diff != "" {
		t.Errorf("Java's requests (-) and ours (+):\n%s", diff)
	}
}

// describeTokenRequest opens an assertion that one of the keys has signed, and takes out what differs each time.
func describeTokenRequest(r *http.Request, keys ...crypto.PublicKey) map[string]any {
	_ = r.ParseForm() // A form that is wrong shows in the comparison.
	described := map[string]any{"Authorization": r.Header.Get("Authorization")}
	for name := range r.PostForm {
		value := r.PostForm.Get(name)
		described[name] = value
		signed, err := jose.ParseSignedCompact(value, []jose.SignatureAlgorithm{jose.RS256, jose.ES256})
		if err != nil {
			continue
		}
		for _, key := range keys {
			var header, claims map[string]any
			payload, err := signed.Verify(key)
			encoded, _ := base64.RawURLEncoding.DecodeString(strings.Split(value, ".")[0])
			if errors.Join(err, json.Unmarshal(payload, &claims), json.Unmarshal(encoded, &header)) != nil {
				continue
			}
			issued, _ := claims["iat"].(float64)
			for _, claim := range []string{"iat", "exp", "nbf"} {
				at, _ := claims[claim].(float64)
				claims[claim] = at - issued
			}
			claims["jti"] = claims["jti"] != nil
			described[name] = []any{header, claims}
		}
	}
	return described
}
