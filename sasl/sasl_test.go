package sasl_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/xdg-go/scram"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

// converse returns the messages that a mechanism sends to a broker played by answer.
func converse(m sasl.Mechanism, answer func(message string) string) (sent []string, err error) {
	exchange, err := m.Start(context.Background(), "a.test:1")
	for reply := []byte(nil); err == nil; {
		var message []byte
		var done bool
		if message, done, err = exchange(context.Background(), reply); done || err != nil {
			break
		}
		sent, reply = append(sent, string(message)), []byte(answer(string(message)))
	}
	return sent, err
}

func always(answer string) func(string) string { return func(string) string { return answer } }

func bearer(token string, extensions map[string]string) sasl.Mechanism {
	return sasl.OAuthBearer(func(context.Context) (string, error) { return token, nil }, extensions)
}

func TestTheMessagesAreThoseOfTheRFCs(t *testing.T) {
	for want, m := range map[string]sasl.Mechanism{
		"\x00al\x00pw":                                 sasl.Plain("al", "pw"),
		"n,,\x01auth=Bearer a.b.c\x01\x01":             bearer("a.b.c\n", nil),
		"n,,\x01auth=Bearer t\x01a=1\x01b=x y\x01\x01": bearer("t", map[string]string{"b": "x y", "a": "1"}),
	} {
		if sent, err := converse(m, always("")); err != nil || len(sent) != 1 || sent[0] != want {
			t.Errorf("%v sent %q, %v; want %q", m, sent, err, want)
		}
	}
	sent, err := converse(bearer("t", nil), always(`{"status":"invalid_token"}`))
	if len(sent) != 2 || sent[1] != "\x01" || !strings.Contains(fmt.Sprint(err), "invalid_token") {
		t.Errorf("a refusal was answered with %q, %v", sent, err)
	}
}

func scramServer(password string, iterations int) func(string) string {
	user, _ := scram.SHA256.NewClientUnprepped("", password, "")
	server, _ := scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) {
		stored, err := user.GetStoredCredentialsWithError(scram.KeyFactors{Salt: "salt", Iters: min(iterations, 4096)})
		stored.Iters = iterations
		return stored, err
	})
	conversation := server.NewConversation()
	return func(message string) string {
		answer, _ := conversation.Step(message) // a refusal is in the answer
		return answer
	}
}

func TestScramUsesThePasswordAsItIsAndChecksTheBroker(t *testing.T) {
	const password = "\ufb01-secret" // SASLprep would make two letters of the first
	m := sasl.ScramSHA256("a=b,c", password)
	if _, err := converse(m, scramServer(password, 4096)); err != nil {
		t.Error(err)
	}
	honest := scramServer(password, 4096)
	for want, broker := range map[string]func(string) string{
		"too few iterations": scramServer(password, 1),
		"the limit is":       scramServer(password, 1<<30),
		"nonce":              always("r=another,s=c2FsdA==,i=4096"),
		"validation failed": func(message string) string {
			if answer := honest(message); !strings.HasPrefix(answer, "v=") {
				return answer
			}
			return "v=AAAA"
		},
	} {
		if _, err := converse(m, broker); !errors.Is(err, protocol.ErrSASLAuthenticationFailed) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestUnusableCredentialsAreNeverSentOrQuoted(t *testing.T) {
	for i, m := range []sasl.Mechanism{
		sasl.Plain("", "secret"), sasl.ScramSHA512("al", ""), sasl.Plain("al", "secret\x00"), sasl.PlainFunc(nil), sasl.OAuthBearer(nil, nil),
		sasl.DelegationToken(sasl.Plain("al", "secret")), sasl.WithAuthorizationID(sasl.Plain("al", "secret"), "a\x00b"), sasl.WithAuthorizationID(nil, "bo"),
		bearer("", nil), bearer("Bearer secret", nil), bearer("t", map[string]string{"auth": "x"}), bearer("t", map[string]string{"a": "secret\x01"}),
	} {
		if sent, err := converse(m, always("")); len(sent) > 0 || !errors.Is(err, protocol.ErrSASLAuthenticationFailed) || strings.Contains(err.Error(), "secret") {
			t.Errorf("case %d sent %q, %v", i, sent, err)
		}
	}
}

func ExampleScramSHA512Func() {
	// The file is read for each authentication, so the password can rotate.
	cfg := ottla.Config{
		Brokers: []string{"kafka.example.com:9093"},
		SASL: sasl.ScramSHA512Func(func(context.Context) (user, password string, err error) {
			text, err := os.ReadFile("/run/secrets/kafka")
			return "billing", strings.TrimSpace(string(text)), err
		}),
	}
	fmt.Println(cfg.SASL)
	// Output: SCRAM-SHA-512
}

func TestAnAuthorizationIDAndADelegationTokenAreInTheFirstMessage(t *testing.T) {
	plain, scram := sasl.Plain("al", "pw"), sasl.ScramSHA256("al", "pw")
	for pattern, m := range map[string]sasl.Mechanism{
		"^b=o,b\x00al\x00pw$":                       sasl.WithAuthorizationID(plain, "b=o,b"),
		"^\x00al\x00pw$":                            plain,
		"^n,a=b=3Do=2Cb,\x01auth=Bearer t\x01\x01$": sasl.WithAuthorizationID(bearer("t", nil), "b=o,b"),
		`^n,a=bo,n=al,r=\w+$`:                       sasl.WithAuthorizationID(scram, "bo"),
		`^n,,n=al,r=\w+,tokenauth=true$`:            sasl.DelegationToken(scram),
		`^n,,n=al,r=\w+$`:                           scram,
	} {
		if sent, _ := converse(m, always("")); len(sent) == 0 || !regexp.MustCompile(pattern).MatchString(sent[0]) {
			t.Errorf("%v sent %q; want %q", m, sent, pattern)
		}
	}
	if _, err := converse(sasl.WithAuthorizationID(scram, "bo"), scramServer("pw", 4096)); err != nil {
		t.Errorf("SCRAM with an authorization id: %v", err)
	}
}

func FuzzScram(f *testing.F) {
	f.Add("r=NONCEx,s=c2FsdA==,i=4096", "v=AAAA")
	f.Add("r=other,s=c2FsdA==,i=4096", "")
	f.Add("m=x,r=NONCE,s=,i=", "e=unknown-user")
	f.Fuzz(func(t *testing.T, challenge, last string) {
		_, err := converse(sasl.ScramSHA256("al", "pw"), func(message string) string {
			if nonce, isFirst := strings.CutPrefix(message, "n,,n=al,r="); isFirst {
				return strings.ReplaceAll(challenge, "NONCE", nonce)
			}
			return last
		})
		if !errors.Is(err, protocol.ErrSASLAuthenticationFailed) {
			t.Errorf("a broker that does not know the password got %v", err)
		}
	})
}
