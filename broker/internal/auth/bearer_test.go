package auth_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/ottla/ottla/broker/internal/auth"
)

type issuer struct {
	id  string
	key ed25519.PrivateKey
}

func newIssuer(t testing.TB) issuer {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	return issuer{rand.Text(), key}
}

func (i issuer) keySet() []byte {
	return fmt.Appendf(nil, `{"keys":[{"kty":"unheard-of"},%s]}`, must(json.Marshal(jose.JSONWebKey{Key: i.key.Public(), KeyID: i.id})))
}

func (i issuer) publish(t testing.TB, url string) string {
	if err := os.WriteFile(strings.TrimPrefix(url, "file:"), i.keySet(), 0o600); err != nil {
		t.Fatal(err)
	}
	return url
}

func (i issuer) fileURL(t testing.TB) string {
	return i.publish(t, "file:"+filepath.ToSlash(filepath.Join(t.TempDir(), "keys.json")))
}

func (issuer) tokens(t testing.TB, url string) *auth.Tokens {
	keys := must(auth.LoadKeySet(t.Context(), must(auth.ParseKeySource(url)), time.Hour, slog.New(slog.DiscardHandler)))
	return &auth.Tokens{Keys: keys, Issuer: "us", Audiences: []string{"other", "kafka"}, UserClaim: "name", ClockSkew: 30 * time.Second}
}

func claims(changes map[string]any) []byte {
	all := map[string]any{"name": "ann", "iss": "us", "aud": "kafka", "exp": time.Now().Unix() + 3600}
	maps.Copy(all, changes)
	return must(json.Marshal(all))
}

func sign(algorithm jose.SignatureAlgorithm, key any, payload []byte) string {
	return must(must(must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)).Sign(payload)).CompactSerialize())
}

func (i issuer) token(changes map[string]any) string {
	return sign(jose.EdDSA, jose.JSONWebKey{Key: i.key, KeyID: i.id}, claims(changes))
}

// present returns the user, or the reason for the refusal.
func present(t *testing.T, tokens *auth.Tokens, token string) string {
	conversation := tokens.Begin(t.Context())
	challenge, proved, err := conversation.Step([]byte("n,,\x01host=x\x01auth=Bearer " + token + "\x01\x01"))
	if proved != nil {
		return "user " + proved.User
	}
	if err != nil || !strings.Contains(string(challenge), `"status":"invalid_token"`) {
		t.Fatalf("a refusal should begin with a challenge: %q, %v", challenge, err)
	}
	_, _, err = conversation.Step([]byte{1})
	if text := fmt.Sprint(err, string(challenge)); strings.Contains(text, token) {
		t.Fatalf("the token shows in %s", text)
	}
	return fmt.Sprint(err)
}

func TestOnlyASignedCurrentTokenForThisServiceIsAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		us, now := newIssuer(t), time.Now().Unix()
		tokens, forger := us.tokens(t, us.fileURL(t)), issuer{us.id, newIssuer(t).key}
		encode := base64.RawURLEncoding.EncodeToString
		unsigned := encode([]byte(`{"alg":"none"}`)) + "." + encode(claims(nil)) + "."
		for token, want := range map[string]string{
			us.token(nil): "user ann",
			us.token(map[string]any{"exp": now - 29, "aud": []string{"x", "kafka"}}):   "user ann",
			us.token(map[string]any{"exp": now - 30}):                                  "expired",
			us.token(map[string]any{"exp": nil}):                                       "no expiry",
			us.token(map[string]any{"nbf": now + 31}):                                  "not valid yet",
			us.token(map[string]any{"iss": "them"}):                                    "issuer",
			us.token(map[string]any{"aud": "x"}):                                       "audience",
			us.token(map[string]any{"name": 7}):                                        "no user name",
			forger.token(nil):                                                          "not signed by a key",
			unsigned:                                                                   "not a JSON web token signed",
			sign(jose.HS256, []byte(us.key.Public().(ed25519.PublicKey)), claims(nil)): "not a JSON web token signed",
		} {
			if got := present(t, tokens, token); !strings.Contains(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}

func TestKeysAreReadAgainWhenTheyRotateOrAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, next, last := newIssuer(t), newIssuer(t), newIssuer(t)
		url := old.fileURL(t)
		tokens := old.tokens(t, url)
		expect := func(when string, by issuer, want bool) {
			if got := present(t, tokens, by.token(nil)); (got == "user ann") != want {
				t.Errorf("%s: %s", when, got)
			}
		}
		next.publish(t, url)
		expect("too soon to ask again", next, false)
		time.Sleep(10 * time.Second)
		expect("a new key", next, true)
		expect("a withdrawn key", old, false)
		last.publish(t, url)
		time.Sleep(time.Hour)
		expect("a key withdrawn an hour ago", next, false)
		if err := os.Remove(strings.TrimPrefix(url, "file:")); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		expect("while the issuer is away", last, true)
	})
}

func TestKeysComeFromAServer(t *testing.T) {
	us := newIssuer(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/keys" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write(us.keySet())
	}))
	defer server.Close()
	if got := present(t, us.tokens(t, server.URL+"/keys"), us.token(nil)); got != "user ann" {
		t.Error(got)
	}
	_, err := auth.LoadKeySet(t.Context(), must(auth.ParseKeySource(server.URL+"/wrong?key=hunter2")), time.Hour, nil)
	if text := fmt.Sprint(err); !strings.Contains(text, "404") || strings.Contains(text, "hunter2") {
		t.Error(text)
	}
}

func TestAnIssuerThatRedirectsInACircleIsNotAskedForEver(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("/keys", http.StatusFound))
	defer server.Close()
	if _, err := auth.LoadKeySet(t.Context(), must(auth.ParseKeySource(server.URL)), time.Hour, nil); !strings.Contains(fmt.Sprint(err), "10 redirects") {
		t.Error(err)
	}
}

func TestAnIssuerThatHangsHoldsUpOnlyTheLoginThatAsksIt(t *testing.T) {
	us := newIssuer(t)
	var requests atomic.Int32
	asked, answer := make(chan struct{}), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 2 {
			close(asked)
			<-answer
		}
		_, _ = w.Write(us.keySet())
	}))
	defer server.Close()
	tokens := us.tokens(t, us.fileURL(t))
	tokens.Keys = must(auth.LoadKeySet(t.Context(), must(auth.ParseKeySource(server.URL)), 0, slog.New(slog.DiscardHandler)))
	first := make(chan string)
	go func() { first <- present(t, tokens, us.token(nil)) }()
	<-asked
	second := present(t, tokens, us.token(nil))
	sent := requests.Load()
	close(answer)
	if first := <-first; first != "user ann" || second != "user ann" || sent != 2 {
		t.Errorf("got %q and %q, after %d requests", first, second, sent)
	}
}
