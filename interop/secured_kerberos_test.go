package interop_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
	"github.com/ottla/ottla/sasl/kerberos"
)

const (
	homeRealm, otherRealm = "OTTLA.TEST", "OTHER.TEST"
	briefTicket           = 10 * time.Second

	krb5Module = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required "
)

// startKDC has its keytabs and ticket caches in dir. The home realm trusts the other.
func startKDC(t *testing.T, dir string) *kafkatest.KDC {
	kdc, err := kafkatest.StartKDC(testContext(t), dir, homeRealm, otherRealm)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(kdc.Close)
	t.Setenv("KRB5_CONFIG", kdc.ConfFile())
	t.Setenv("KRB5CCNAME", "FILE:"+filepath.Join(dir, "tickets"))
	trust := "addprinc -pw trust-secret krbtgt/" + homeRealm + "@" + otherRealm
	err = errors.Join(kdc.Admin(testContext(t), otherRealm, trust+"\naddprinc -pw olga-secret +requires_preauth olga"), kdc.Admin(testContext(t), homeRealm, trust+fmt.Sprintf(`
addprinc -randkey kafka/localhost
ktadd -k kafka.keytab kafka/localhost
addprinc -randkey web/localhost
addprinc -randkey +requires_preauth billing
ktadd -k old.keytab billing
ktadd -k billing.keytab billing
addprinc -randkey modern
ktadd -k modern.keytab -e aes256-cts-hmac-sha384-192:normal modern
addprinc -pw dave-secret +requires_preauth -e aes256-cts-hmac-sha1-96:special dave
addprinc -pw erin-secret erin
addprinc -pw brief-secret -maxlife %[1]s +requires_preauth brief
addprinc -randkey -maxlife %[1]s +requires_preauth rotated
ktadd -k rotated.keytab rotated`, briefTicket)))
	if err != nil {
		t.Fatal(err)
	}
	return kdc
}

func kerberosSettings(dir string) map[string]string {
	return map[string]string{
		"sasl.kerberos.service.name":             "kafka",
		"sasl.kerberos.principal.to.local.rules": "RULE:[1:$1],DEFAULT",

		"listener.name.kerberos.sasl.enabled.mechanisms":          "GSSAPI",
		"listener.name.kerberos.gssapi.connections.max.reauth.ms": fmt.Sprint(briefSession.Milliseconds()),
		"listener.name.kerberos.gssapi.sasl.jaas.config": `com.sun.security.auth.module.Krb5LoginModule required isInitiator=false useKeyTab=true storeKey=true ` +
			`principal="kafka/localhost@` + homeRealm + `" keyTab="` + filepath.ToSlash(dir) + `/kafka.keytab";`,
	}
}

func (k *securedKafka) kinit(t *testing.T, user string, flags ...string) {
	if _, err := k.kdc.Run(testContext(t), user+"-secret\n", "kinit", append(flags, user)...); err != nil {
		t.Fatal(err)
	}
}

func (k *securedKafka) withKerberos(t *testing.T, cfg kerberos.Config) ottla.Config {
	client := k.config(t, "KERBEROS", overTLS)
	var err error
	if client.SASL, err = kerberos.New(cfg); err != nil {
		t.Fatal(err)
	}
	return client
}

func (k *securedKafka) testKerberosLogins(t *testing.T) {
	k.kinit(t, "dave")
	for name, c := range map[string]struct{ text, user string }{
		"Java's keytab":                       {"sasl.kerberos.service.name=kafka\n" + krb5Module + `useKeyTab=true storeKey=true keyTab="$DIR/billing.keytab" principal="billing@OTTLA.TEST";`, "billing"},
		"Java's ticket cache":                 {krb5Module + `useTicketCache=true renewTGT=true serviceName="kafka";`, "dave"},
		"Java's keytab behind an empty cache": {krb5Module + `useTicketCache=true ticketCache="$DIR/none" useKeyTab=true keyTab="$DIR/billing.keytab" principal=billing;`, "billing"},
		"librdkafka's keytab":                 {"sasl.mechanisms=GSSAPI\nsasl.kerberos.keytab=$DIR/billing.keytab\nsasl.kerberos.principal=billing", "billing"},
		"librdkafka's defaults":               {"", "dave"},
		"a keytab for SHA-2":                  {"sasl.kerberos.keytab=$DIR/modern.keytab", "modern"},
		"a password with a salt":              {"sasl.mechanism=GSSAPI\nsasl.username=dave\nsasl.password=dave-secret\nsasl.authorization.id=dave@OTTLA.TEST", "dave"},
		"a password and no proof":             {"sasl.mechanism=GSSAPI\nsasl.username=erin\nsasl.password=erin-secret", "erin"},
		"another realm":                       {"sasl.mechanism=GSSAPI\nsasl.username=olga@OTHER.TEST\nsasl.password=olga-secret", "olga"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := whoIs(t, k.config(t, "KERBEROS", overBoth+c.text)); got != "User:"+c.user {
				t.Errorf("Kafka takes the client for %s", got)
			}
		})
	}
	t.Run("over UDP", func(t *testing.T) {
		conf, err := os.ReadFile(k.kdc.ConfFile())
		file := filepath.Join(t.TempDir(), "krb5.conf")
		if err := errors.Join(err, os.WriteFile(file, bytes.Replace(conf, []byte("kdc = "+k.kdc.Addr), []byte("kdc = "+k.kdc.UDPOnlyAddr), 1), 0o600)); err != nil {
			t.Fatal(err)
		}
		whoIs(t, k.withKerberos(t, kerberos.Config{ConfigFile: file, Principal: "dave", Password: "dave-secret"}))
	})
	t.Run("with renewed sessions", func(t *testing.T) {
		good := k.withKerberos(t, kerberos.Config{Keytab: filepath.Join(k.dir, "billing.keytab")})
		bad := k.withKerberos(t, kerberos.Config{Keytab: filepath.Join(k.dir, "billing.keytab"), ServiceName: "web"})
		testcluster.OutliveSessions(testContext(t), t, good, k.Topic(t, 1), briefSession, func(isGood bool) sasl.Mechanism {
			return map[bool]sasl.Mechanism{true: good.SASL, false: bad.SASL}[isGood]
		})
	})
}

// beginTicketRenewal logs in with tickets that soon expire, and returns the test to run at any time after.
func (k *securedKafka) beginTicketRenewal(t *testing.T) func(*testing.T) {
	cache := filepath.Join(k.dir, "brief-tickets")
	k.kinit(t, "brief", "-r", "1h", "-c", cache)
	fromCache, fromKeytab := k.withKerberos(t, kerberos.Config{TicketCache: cache}), k.withKerberos(t, kerberos.Config{Keytab: filepath.Join(k.dir, "rotated.keytab")})
	idle, err := ottla.Connect(testContext(t), fromCache)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { idle.Close() })
	whoIs(t, fromKeytab)
	expiry := time.Now().Add(briefTicket + time.Second)
	if err := k.kdc.Admin(testContext(t), homeRealm, "ktadd -k rotated.keytab rotated"); err != nil {
		t.Fatal(err)
	}
	return func(t *testing.T) {
		time.Sleep(time.Until(expiry))
		if got := whoIs(t, fromCache) + " " + whoIs(t, fromKeytab); got != "User:brief User:rotated" {
			t.Errorf("Kafka takes the clients for %s", got)
		}
		_, err := ottla.Connect(testContext(t), k.withKerberos(t, kerberos.Config{TicketCache: cache}))
		if !strings.Contains(fmt.Sprint(err), "run kinit again") {
			t.Errorf("a client that has not renewed the ticket got %v", err)
		}
	}
}

func (k *securedKafka) testKerberosMistakes(t *testing.T) {
	check := func(t *testing.T, err error, says string) {
		t.Log(err)
		if text := fmt.Sprint(err); !errors.Is(err, protocol.ErrSASLAuthenticationFailed) || !strings.Contains(text, says) || strings.Contains(text, "secret") {
			t.Errorf("want a refused login, with %q and no secret", says)
		}
	}
	keytab := filepath.Join(k.dir, "billing.keytab")
	for says, cfg := range map[string]kerberos.Config{
		"unknown principal: the KDC has no nobody@OTTLA.TEST":                       {Principal: "nobody", Password: "a-secret"},
		`the KDC has no kafak/localhost@OTTLA.TEST: check the service name "kafak"`: {Keytab: keytab, ServiceName: "kafak"},
		"the ticket is for web/localhost@OTTLA.TEST: check that the service name":   {Keytab: keytab, ServiceName: "web"},
		"the password of erin@OTTLA.TEST is wrong":                                  {Principal: "erin", Password: "wrong-secret"},
		"export the keytab again":                                                   {Keytab: filepath.Join(k.dir, "old.keytab")},
		"is of dave@OTTLA.TEST, and the principal is set to erin@OTTLA.TEST":        {Principal: "erin"},
	} {
		_, err := ottla.Connect(testContext(t), k.withKerberos(t, cfg))
		check(t, err, says)
	}

	wrong := k.withKerberos(t, kerberos.Config{Principal: "dave", Password: "wrong-secret"})
	for range 3 {
		_, err := ottla.Connect(testContext(t), wrong)
		check(t, err, "the password of dave@OTTLA.TEST is wrong")
	}
	if n := bytes.Count(k.kdc.Log(), []byte("PREAUTH_FAILED: dave@")); n != 1 {
		t.Errorf("the KDC has seen %d wrong passwords, which could lock the account", n)
	}

	for _, user := range []string{"dave", "erin"} { // Only the first is asked for a timestamp.
		for skew, says := range map[time.Duration]string{time.Hour: "ahead of the KDC's", -time.Hour: "behind the KDC's", -72 * time.Hour: "behind the KDC's"} {
			clock := time.Now().Add(skew)
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(clock))
				m, err := kerberos.New(kerberos.Config{Principal: user, Password: user + "-secret"})
				if err == nil {
					_, err = m.Start(t.Context(), "localhost:9092")
				}
				check(t, err, "clock skew: ")
				check(t, err, says)
			})
		}
	}
}
