package broker_test

import (
	"context"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/testkit/acltest"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

const unsignedTokens = "listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class=" +
	"org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler"

func startWithPasswords(t *testing.T, settings ...string) *rig {
	r, _ := startRig(t, append([]string{
		withSASL, "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", plainUsers("ann", "bob"), "scram.user.ann=" + passwordOf("ann"),
	}, settings...)...)
	return r
}

func TestAWrongPasswordAndAnUnknownUserAreRefusedAlike(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWithPasswords(t)
		for _, mechanism := range []func(user, password string) sasl.Mechanism{sasl.Plain, sasl.ScramSHA256, sasl.ScramSHA512} {
			good := r.connect()
			hasCode(t, "the right password", good.logIn(mechanism("ann", passwordOf("ann"))).ErrorCode, 0)
			good.brokers()
			for _, user := range []string{"ann", "nobody"} {
				w, began := r.connect(), time.Now()
				refusal := w.logIn(mechanism(user, "hunter2-guessed"))
				hasCode(t, "login", refusal.ErrorCode, protocol.ErrSASLAuthenticationFailed)
				mentions(t, refusal.ErrorMessage, "the user name or the password is wrong")
				omits(t, *refusal.ErrorMessage, "hunter2")
				equal(t, "delay", time.Since(began), 100*time.Millisecond)
				w.expectClosed()
			}
		}
		mentions(t, r.logged, "authentication with SCRAM-SHA-512 failed", "nobody")
		omits(t, r.logged, "hunter2")
	})
}

func TestSASLOutOfTurnIsAnsweredAsKafkaDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWithPasswords(t)
		w := r.connect()
		refusal := w.handshake("GSSAPI")
		hasCode(t, "a mechanism that is off", refusal.ErrorCode, protocol.ErrUnsupportedSASLMechanism)
		equal(t, "those that are on", refusal.SupportedMechanisms, []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"})
		w.expectClosed()

		w = r.connect()
		hasCode(t, "no handshake", w.authenticate([]byte("\x00ann\x00"+passwordOf("ann"))).ErrorCode, protocol.ErrIllegalSASLState)
		w.expectClosed()

		w = r.connect()
		w.handshake("PLAIN")
		hasCode(t, "acting as another", w.authenticate([]byte("bob\x00ann\x00"+passwordOf("ann"))).ErrorCode, protocol.ErrSASLAuthenticationFailed)

		_, open := startRig(t)
		hasCode(t, "on a listener without SASL", open.handshake("PLAIN").ErrorCode, protocol.ErrIllegalSASLState)
		open.brokers()
	})
}

func TestAfterTheOldHandshakeMessagesComeInBareFrames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWithPasswords(t)
		send := func(password string) *rawClient {
			w, message := r.connect(), "\x00ann\x00"+password
			hasCode(t, "handshake", do[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}).ErrorCode, 0)
			_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
			check(t, err)
			return w
		}
		send("wrong").expectClosed()
		w := send(passwordOf("ann"))
		_, err := wire.ReadFrame(w, nil, 0)
		check(t, err)
		w.brokers()
	})
}

func TestAStrangerGetsLittleRoomAndLittleTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWithPasswords(t)
		for key, size := range map[kmsg.Key]uint32{kmsg.ApiVersions: 64<<10 + 1, kmsg.SASLHandshake: 64<<10 + 1, kmsg.SASLAuthenticate: 512<<10 + 1, kmsg.Produce: 1 << 20} {
			w, began := r.connect(), time.Now()
			_, err := w.Write(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, size), uint16(key)))
			check(t, err)
			w.expectClosed()
			equal(t, "the wait for the body", time.Since(began), 0)
		}
		chatty, known, began := r.connect(), r.as("ann"), time.Now()
		time.Sleep(29 * time.Second)
		chatty.servedAPIs()
		chatty.expectClosed()
		equal(t, "time to log in", time.Since(began), 30*time.Second)
		known.create("orders", 1)
		known.produce("orders", batchOf(strings.Repeat("x", 600<<10)))
	})
}

func TestASessionEndsUnlessTheSameUserRenewsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWithPasswords(t, "connections.max.reauth.ms=2000")
		w := r.as("ann")
		for range 3 {
			time.Sleep(1800 * time.Millisecond)
			w.brokers()
			equal(t, "lifetime", w.logIn(sasl.Plain("ann", passwordOf("ann"))).SessionLifetimeMillis, 2000)
		}
		time.Sleep(time.Minute)
		hasCode(t, "a late renewal", w.logIn(sasl.Plain("ann", passwordOf("ann"))).ErrorCode, 0)
		time.Sleep(2001 * time.Millisecond)
		w.send(metadataRequest(12))
		w.expectClosed()
		mentions(t, r.logged, "has expired")

		w = r.as("ann")
		mentions(t, w.logIn(sasl.Plain("bob", passwordOf("bob"))).ErrorMessage, "same user")
		w.expectClosed()
		hasCode(t, "another mechanism", r.as("ann").handshake("SCRAM-SHA-256").ErrorCode, protocol.ErrUnsupportedSASLMechanism)
	})
}

func TestASessionEndsWithItsToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, withSASL, "sasl.enabled.mechanisms=OAUTHBEARER", unsignedTokens)
		mentions(t, r.logged, "anyone can log in as any user")
		encode := base64.RawURLEncoding.EncodeToString
		token := encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"ann","exp":%d}`, time.Now().Unix()+60)) + "."
		mechanism := sasl.OAuthBearer(func(context.Context) (string, error) { return token, nil }, nil)
		equal(t, "lifetime", w.logIn(mechanism).SessionLifetimeMillis, 60_000)
		time.Sleep(61 * time.Second)
		w.send(metadataRequest(12))
		w.expectClosed()
	})
}

func TestOnlyTheHolderOfANodesKeyLogsInAsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWithPasswords(t)
		_, key, err := ed25519.GenerateKey(nil)
		check(t, err)
		for _, id := range []string{"0", "7"} {
			w := r.connect()
			hasCode(t, "handshake", w.handshake(auth.NodeMechanism).ErrorCode, 0)
			challenge := w.authenticate([]byte(id)).SASLAuthBytes
			hasCode(t, "another key", w.authenticate(auth.NodeProof(key, 0, challenge)).ErrorCode, protocol.ErrSASLAuthenticationFailed)
			w.expectClosed()
		}
	})
}

func upsertion(t *testing.T, user, password string, iterations int32) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	salt := []byte("pepper")
	salted, err := pbkdf2.Key(sha256.New, password, salt, int(iterations), sha256.Size)
	check(t, err)
	return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user, Mechanism: 1, Iterations: iterations, Salt: salt, SaltedPassword: salted}
}

func TestSCRAMUsersAreStoredSaltedAndTheSettingsCreateEachOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWithPasswords(t, "scram.user.gone=hunter2-gone")
		w := r.as("bob")
		type (
			deletions  = []kmsg.AlterUserSCRAMCredentialsRequestDeletion
			upsertions = []kmsg.AlterUserSCRAMCredentialsRequestUpsertion
		)
		alter := func(d deletions, u upsertions) []protocol.Error {
			return acltest.Codes(do[kmsg.Response](w, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: d, Upsertions: u}))
		}
		equal(t, "codes, by name", alter(deletions{{Name: "gone", Mechanism: 1}, {Name: "missing", Mechanism: 1}, {Name: "odd", Mechanism: 9}}, upsertions{
			upsertion(t, "ann", "hunter2-new", 4096), upsertion(t, "c=a,t", "hunter2-cat", 4097),
			upsertion(t, "twice", "x", 1), upsertion(t, "twice", "y", 1), upsertion(t, "weak", "x", 4095),
		}), []protocol.Error{
			0, 0, 0, protocol.ErrResourceNotFound, protocol.ErrUnsupportedSASLMechanism, protocol.ErrDuplicateResource, protocol.ErrUnacceptableCredential,
		})
		equal(t, "its other mechanism", alter(deletions{{Name: "gone", Mechanism: 2}}, nil), []protocol.Error{0})

		r.restart()
		for login, want := range map[[2]string]protocol.Error{
			{"ann", "hunter2-new"}: 0, {"c=a,t", "hunter2-cat"}: 0,
			{"ann", passwordOf("ann")}: protocol.ErrSASLAuthenticationFailed, {"gone", "hunter2-gone"}: protocol.ErrSASLAuthenticationFailed,
		} {
			hasCode(t, login[0], r.connect().logIn(sasl.ScramSHA256(login[0], login[1])).ErrorCode, want)
		}
		mentions(t, r.logged, "the stored state applies")
		var listed []string
		for _, user := range do[*kmsg.DescribeUserSCRAMCredentialsResponse](r.as("bob"), &kmsg.DescribeUserSCRAMCredentialsRequest{}).Results {
			listed = append(listed, fmt.Sprint(user.User, " ", len(user.CredentialInfos), " ", user.CredentialInfos[0].Iterations))
		}
		equal(t, "users", listed, []string{"ann 2 4096", "c=a,t 1 4097"})

		var stored []byte
		for _, name := range r.files("/data/store") {
			content, _ := vfs.ReadFile(r.disk, "/data/store/"+name)
			stored = append(stored, content...)
		}
		mentions(t, string(stored), "users/")
		omits(t, string(stored), "hunter2", base64.StdEncoding.EncodeToString(upsertion(t, "ann", "hunter2-new", 4096).SaltedPassword))
	})
}
