package broker_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/sasl"
)

const (
	withSASL       = "listeners=SASL_PLAINTEXT://127.0.0.1:9092"
	withAuthorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
)

func passwordOf(user string) string { return "hunter2-of-" + user }

// plainUsers returns the setting that lets users in with PLAIN.
func plainUsers(users ...string) string {
	var entry strings.Builder
	for _, user := range users {
		fmt.Fprintf(&entry, ` user_%s="%s"`, user, passwordOf(user))
	}
	return "listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required" + entry.String() + ";"
}

// startGuarded returns a broker with ACLs, and a connection of its super user.
func startGuarded(t *testing.T, users []string, settings ...string) (*rig, *rawClient) {
	t.Helper()
	r, _ := startRig(t, append([]string{
		withSASL, withAuthorizer, "sasl.enabled.mechanisms=PLAIN", "super.users=User:root", plainUsers(append(users, "root")...),
	}, settings...)...)
	return r, r.as("root")
}

func (r *rig) as(user string) *rawClient {
	r.t.Helper()
	w := r.connect()
	hasCode(r.t, "log in as "+user, w.logIn(sasl.Plain(user, passwordOf(user))).ErrorCode, 0)
	return w
}

func (w *rawClient) handshake(mechanism string) *kmsg.SASLHandshakeResponse {
	w.t.Helper()
	return do[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
}

func (w *rawClient) authenticate(message []byte) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	return do[*kmsg.SASLAuthenticateResponse](w, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message})
}

// logIn returns the broker's last answer.
func (w *rawClient) logIn(mechanism sasl.Mechanism) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	hasCode(w.t, "handshake", w.handshake(mechanism.Name()).ErrorCode, 0)
	exchange, err := mechanism.Start(context.Background(), "")
	check(w.t, err)
	last := &kmsg.SASLAuthenticateResponse{}
	for last.ErrorCode == 0 {
		message, done, err := exchange(context.Background(), last.SASLAuthBytes)
		if check(w.t, err); done {
			break
		}
		last = w.authenticate(message)
	}
	return last
}

func (w *rawClient) grant(acls ...kmsg.CreateACLsRequestCreation) {
	w.t.Helper()
	for _, result := range do[*kmsg.CreateACLsResponse](w, &kmsg.CreateACLsRequest{Version: 3, Creations: acls}).Results {
		hasCode(w.t, "create an ACL", result.ErrorCode, 0)
	}
}

func omits(t testing.TB, text any, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if strings.Contains(fmt.Sprint(text), secret) {
			t.Fatalf("%q shows in: %v", secret, text)
		}
	}
}
