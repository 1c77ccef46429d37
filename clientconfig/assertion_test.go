package clientconfig_test

import (
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/ottla/ottla/internal/testkit/testca"
	"github.com/ottla/ottla/sasl"
)

const (
	assertion      = "\nsasl.oauthbearer.assertion."
	javasBearer    = "\nsasl.oauthbearer.jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever"
	theirBearer    = "\nsasl.oauthbearer.grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer"
	idAndSecret    = "\nsasl.oauthbearer.client.id=app\nsasl.oauthbearer.client.secret=secret"
	asClient       = "client_assertion=ready&client_assertion_type=urn%3Aietf%3Aparams%3Aoauth%3Aclient-assertion-type%3Ajwt-bearer"
	asGrant        = "assertion=ready&grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer"
	withOAuthUntil = withSASL + "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url="
)

// echoingProvider returns the settings for a provider whose token is the request, and has expired. Like Google's, it gives only an id_token.
func echoingProvider(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		must(0, r.ParseForm())
		if id, _, ok := r.BasicAuth(); ok {
			r.Form.Set("basic", id)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"id_token":%q,"expires_in":0.5}`, r.Form.Encode())
	}))
	t.Cleanup(server.Close)
	return withOAuthUntil + server.URL
}

func echoedRequest(m sasl.Mechanism) string {
	return strings.TrimRight(strings.TrimPrefix(must(firstMessage(m)), "n,,\x01auth=Bearer "), "\x01")
}

func TestTheSettingsChooseTheGrantAsInJava(t *testing.T) {
	_, key := testca.New("ca").Issue("app")
	base, ready := echoingProvider(t), assertion+"file="+filepath.ToSlash(write(t, "\ufeffready\r\n"))
	for text, want := range map[string]string{
		ready:                             asClient + "&grant_type=client_credentials",
		ready + idAndSecret:               asClient + "&client_id=app&grant_type=client_credentials",
		ready + javasBearer + idAndSecret: asGrant,
		ready + theirBearer + "\nsasl.oauthbearer.scope=k":                              asGrant + "&scope=k",
		idAndSecret + assertion + "private.key.file=" + filepath.ToSlash(write(t, key)): "basic=app&grant_type=client_credentials",
	} {
		if got := echoedRequest(must(load(t, base+text)).Client.SASL); got != want {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestEachAssertionIsNewAndSignedWithTheKeyOnDisk(t *testing.T) {
	ca := testca.New("ca")
	certificate, key := ca.Issue("first")
	keyFile := write(t, key)
	m := must(load(t, echoingProvider(t)+theirBearer+assertion+"private.key.file="+filepath.ToSlash(keyFile)+
		assertion+"jwt.template.file="+filepath.ToSlash(write(t, `{"header":{"kid":"k1","alg":"none"},"payload":{"tenant":12345678901234567890}}`))+
		assertion+"claim.iss=app"+assertion+"claim.jti.include=true"+assertion+"claim.exp.seconds=30"+assertion+"claim.nbf.seconds=0")).Client.SASL
	lastID := ""
	for range 2 {
		jwt := must(url.ParseQuery(echoedRequest(m))).Get("assertion")
		block, _ := pem.Decode([]byte(certificate))
		public := must(x509.ParseCertificate(block.Bytes)).PublicKey.(*ecdsa.PublicKey)
		var claims struct {
			Iss, Jti      string
			Iat, Exp, Nbf int64
			Tenant        json.Number
		}
		must(0, json.Unmarshal(must(must(jose.ParseSignedCompact(jwt, []jose.SignatureAlgorithm{jose.ES256})).Verify(public)), &claims))
		header := string(must(base64.RawURLEncoding.DecodeString(jwt[:strings.IndexByte(jwt, '.')])))
		if header != `{"alg":"ES256","kid":"k1","typ":"JWT"}` || claims.Iss != "app" || claims.Jti == lastID ||
			claims.Exp != claims.Iat+30 || claims.Nbf != claims.Iat || claims.Tenant != "12345678901234567890" {
			t.Errorf("got %s and %+v", header, claims)
		}
		lastID = claims.Jti
		certificate, key = ca.Issue("second")
		must(0, os.WriteFile(keyFile, []byte(key), 0o600))
	}
}

func TestABadAssertionIsReportedByLoad(t *testing.T) {
	certificate, key := testca.New("ca").Issue("app")
	withKey := func(text string) string { return assertion + "private.key.file=" + filepath.ToSlash(write(t, text)) }
	for text, want := range map[string]string{
		javasBearer:                                  "private.key.file: it is not set",
		assertion + "claim.iss=app":                  "private.key.file: it is not set",
		withKey(certificate):                         "it has 0 private keys",
		withKey(key) + assertion + "algorithm=RS256": `it is for ES256, and the algorithm is set to "RS256"`,
		withKey(key) + assertion + "template.file=" + filepath.ToSlash(write(t, `{"kid":"k1"}`)): `neither "header" nor "payload"`,
		"\nsasl.oauthbearer.grant.type=password":                                                 "use one of client_credentials",
	} {
		if _, err := load(t, withOAuthUntil+"https://a.test/token"+text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %q", text, err, want)
		}
	}
}

func TestSettingsGiveADelegationTokenAndAnAuthorizationID(t *testing.T) {
	m := must(load(t, withSASL+"sasl.mechanism=SCRAM-SHA-256\nsasl.authorization.id=id\n"+
		`sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="id" password="aG1hYw==" tokenauth="true";`)).Client.SASL
	if got := must(firstMessage(m)); !strings.HasPrefix(got, "n,a=id,n=id,r=") || !strings.HasSuffix(got, ",tokenauth=true") {
		t.Errorf("got %q", got)
	}
}
