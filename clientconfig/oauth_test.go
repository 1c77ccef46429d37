package clientconfig_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

// withProvider returns a mechanism whose identity provider gives tokens t1, t2… that last for so many seconds, unless status is set.
func withProvider(t *testing.T, seconds int, status *atomic.Int32) sasl.Mechanism {
	var issued atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, secret, _ := r.BasicAuth()
		if code := status.Load(); code != 0 || id != "app" || secret != "app-secret" || r.FormValue("scope") != "kafka" {
			w.WriteHeader(int(max(code, http.StatusBadRequest)))
			fmt.Fprintf(w, `{"error":"invalid_client","error_description":"not app-secret"}`)
			return
		}
		fmt.Fprintf(w, `{"access_token":"t%d","expires_in":%d}`, issued.Add(1), seconds)
	}))
	t.Cleanup(server.Close)
	return must(clientconfig.Load(clientconfig.Map(map[string]string{
		"security.protocol": "sasl_ssl", "sasl.mechanisms": "OAUTHBEARER", "sasl.oauthbearer.method": "oidc",
		"sasl.oauthbearer.client.id": "app", "sasl.oauthbearer.client.secret": "app-secret", "sasl.oauthbearer.scope": "kafka",
		"sasl.oauthbearer.token.endpoint.url": server.URL, "sasl.oauthbearer.extensions": "pool=p1",
		"https.ca.location": write(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))),
	}))).Client.SASL
}

func TestATokenIsSharedUntilItNearsItsEnd(t *testing.T) {
	for seconds, second := range map[int]string{3600: "t1", -1: "t2"} {
		m := withProvider(t, seconds, new(atomic.Int32))
		for _, token := range []string{"t1", second} {
			if got, err := firstMessage(m); got != "n,,\x01auth=Bearer "+token+"\x01pool=p1\x01\x01" {
				t.Errorf("with tokens of %d s: got %q, %v; want %s", seconds, got, err, token)
			}
		}
	}
}

func TestAProvidersRefusalIsFinalAndItsOutageIsNot(t *testing.T) {
	var status atomic.Int32
	m := withProvider(t, 3600, &status)
	for code, final := range map[int32]bool{401: true, 429: false, 503: false} {
		status.Store(code)
		_, err := firstMessage(m)
		if text := fmt.Sprint(err); errors.Is(err, protocol.ErrSASLAuthenticationFailed) != final || !strings.Contains(text, fmt.Sprint(code)) || strings.Contains(text, "app-secret") {
			t.Errorf("%d: got %v", code, err)
		}
	}
}

func TestATokenFileIsReadEachTime(t *testing.T) {
	file := write(t, "")
	m := must(load(t, withSASL+"sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file:"+filepath.ToSlash(file))).Client.SASL
	for _, token := range []string{"first", "second"} {
		must(0, os.WriteFile(file, []byte(token+"\r\n"), 0o600))
		if got, err := firstMessage(m); !strings.Contains(got, "Bearer "+token+"\x01") {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestStrimzisOptionsGetTheTokenThatItsHandlerWould(t *testing.T) {
	// The token is the request, so that the test can read it in the first message.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		must(0, r.ParseForm())
		if id, secret, ok := r.BasicAuth(); ok {
			r.Form.Set("basic", id+"."+secret)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q}`, r.Form.Encode())
	}))
	defer server.Close()
	file := filepath.ToSlash(write(t, "from-file\n"))
	for options, want := range map[string]string{
		`oauth.client.secret="s" oauth.scope="a b" oauth.audience="k" oauth.http.retries="2"`: "audience=k&basic=app.s&grant_type=client_credentials&scope=a+b",
		`oauth.client.secret="s" oauth.refresh.token="r"`:                                     "basic=app.s&grant_type=refresh_token&refresh_token=r",
		`oauth.password.grant.username="al" oauth.password.grant.password="p"`:                "client_id=app&grant_type=password&password=p&username=al",
		`oauth.client.assertion.type="t" oauth.client.assertion.location="` + file + `"`:      "client_assertion=from-file&client_assertion_type=t&client_id=app&grant_type=client_credentials",
		`oauth.access.token="fixed" oauth.sasl.extension.pool="p1"`:                           "fixed\x01pool=p1",
		`oauth.access.token="fixed" oauth.access.token.location="` + file + `"`:               "from-file",
	} {
		cfg, err := load(t, withSASL+`sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler
sasl.jaas.config=a.OAuthBearerLoginModule required oauth.client.id="app" oauth.token.endpoint.uri="`+server.URL+`" `+options+" ;")
		if err != nil {
			t.Errorf("%s: %v", options, err)
		} else if got, err := firstMessage(cfg.Client.SASL); got != "n,,\x01auth=Bearer "+want+"\x01\x01" {
			t.Errorf("%s: got %q, %v", options, got, err)
		}
	}
}
