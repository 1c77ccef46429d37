package kerberos

// Whole logins are tested in interop, with MIT's KDC and Apache Kafka.

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/types"
	"go.uber.org/goleak"

	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t testing.TB, text string) string {
	file := filepath.Join(t.TempDir(), "file")
	must(0, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// confWith returns a krb5.conf that leaves DNS alone.
func confWith(t testing.TB, kdcs ...string) string {
	return write(t, "[libdefaults]\ndefault_realm = A.TEST\ndns_lookup_kdc = false\n[realms]\nA.TEST = {\nkdc = "+strings.Join(kdcs, "\nkdc = ")+"\n}")
}

func keytabWith(cipher int32) string {
	table := keytab.New()
	must(0, table.AddEntry("al", "A.TEST", "secret", time.Now(), 1, cipher))
	return string(must(table.Marshal()))
}

func TestAConfReadsAsMITsLibraryReadsIt(t *testing.T) {
	included := t.TempDir()
	for name, text := range map[string]string{"b.conf": "[realms]\nB.TEST = {\n kdc = [::1]\n}", "b.conf.rpmsave": "[realms]\nB.TEST = {\n kdc = old\n}"} {
		must(0, os.WriteFile(filepath.Join(included, name), []byte(text), 0o600))
	}
	first := write(t, "\ufeff# Ours.\r\nincludedir "+included+"\r\nincludedir "+included+"-gone\r\n"+`
[libdefaults]
    dns_canonicalize_hostname = fallback
    qualify_shortname = ""
    default_realm = A.TEST  # since May
    dns_lookup_kdc = No
    clockskew = 30
[realms]
  A.TEST =
  {
    kdc = one.a.test
    auth_to_local_names = {
      kdc = nobody
    }
    kdc = two.a.test:750
    kdc = https://proxy.a.test/KdcProxy
  }
[domain_realm]
  .A.test = A.TEST
  b.a.test = B.TEST
`)
	t.Setenv("KRB5_CONFIG", strings.Join([]string{first, first + "-gone", write(t, "[libdefaults]\ndefault_realm = LATER")}, string(os.PathListSeparator)))
	c := must(readConf(""))
	got := fmt.Sprintln(c.get("libdefaults", "default_realm"), c.allowedSkew(), must(c.findKDCs(t.Context(), "A.TEST")), must(c.findKDCs(t.Context(), "B.TEST")),
		c.realmOf("x.y.a.test"), c.realmOf("b.a.test"), c.realmOf("x.b.a.test"), c.realmOf("other.test") == "", c.allows("dns_lookup_kdc"))
	if want := "A.TEST 30s [one.a.test:88 two.a.test:750] [[::1]:88] A.TEST B.TEST B.TEST true false\n"; got != want {
		t.Errorf("\n got %swant %s", got, want)
	}
}

func TestAMistakeNamesItsCauseAndNoSecret(t *testing.T) {
	good, aes := confWith(t), keytabWith(etypeID.AES128_CTS_HMAC_SHA1_96)
	loop := write(t, "")
	must(0, os.WriteFile(loop, []byte("include "+loop), 0o600))
	for want, cfg := range map[string]Config{
		"there is no gone.conf":                        {ConfigFile: "gone.conf"},
		"line 2: it is not a [section]":                {ConfigFile: write(t, "[realms]\nA.TEST")},
		"does one include itself?":                     {ConfigFile: loop},
		"write it as al@REALM":                         {ConfigFile: write(t, ""), Principal: "al", Password: "secret"},
		"a password needs a principal":                 {ConfigFile: good, Password: "secret"},
		`the part before the host, "kafka"`:            {ConfigFile: good, ServiceName: "kafka/b1@A.TEST"},
		"the keytab: open gone":                        {ConfigFile: good, Keytab: "FILE:gone"},
		"is not a keytab":                              {ConfigFile: good, Keytab: write(t, aes[:len(aes)-9])},
		"no key for bo@A.TEST, only for al@A.TEST":     {ConfigFile: good, Keytab: write(t, aes), Principal: "bo"},
		"has no AES key for al@A.TEST":                 {ConfigFile: good, Keytab: write(t, keytabWith(etypeID.RC4_HMAC))},
		"no KDC is known for the realm a.test":         {ConfigFile: good, Principal: "al@a.test", Password: "secret"},
		"run kinit, or give a keytab":                  {ConfigFile: good, TicketCache: "gone"},
		"it is malformed: run kinit again":             {ConfigFile: good, TicketCache: write(t, "")},
		"KEYRING:persistent:0 is not a file: set KRB5": {ConfigFile: good, TicketCache: "KEYRING:persistent:0"},
	} {
		m, err := New(cfg)
		if err == nil {
			_, err = m.Start(t.Context(), "a.test:1")
			if !errors.Is(err, protocol.ErrSASLAuthenticationFailed) {
				t.Errorf("%v is not final", err)
			}
		}
		printed := fmt.Sprintf("%v %+v %#v %s %#v", err, cfg, cfg, must(json.Marshal(cfg)), m)
		if !strings.Contains(fmt.Sprint(err), want) || strings.Contains(printed, "secret") {
			t.Errorf("got %s; want %q", printed, want)
		}
	}
}

func FuzzFilesAndAnswers(f *testing.F) {
	f.Add([]byte("\x05\x04\x00\x00\x00\x00\x00\x01\x7f\xff\xff\xff\x00\x00\x00\x01A\x00\x00\x00\x02al\xff\xff\xff\xff"))
	f.Add([]byte("\x60\x0f" + replyToken + "\x6f\x00"))
	f.Add([]byte("\x05\x04\x01\xff\x00\x0c\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00twelve bytes"))
	f.Add([]byte("[realms]\nA = {\n}\n}\n= {\n[\n="))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := parseTicketCache(data); (got == nil) == (err == nil) {
			t.Errorf("as a ticket cache: %v, %v", got, err)
		}
		key := types.EncryptionKey{KeyType: etypeID.AES128_CTS_HMAC_SHA1_96, KeyValue: []byte("sixteen bytes...")}
		e := &exchange{ticket: &ticket{key: key}, key: key}
		if _, err := e.chooseLayer(data); err == nil || e.checkBroker(data) == nil {
			t.Error("a broker without the key is believed")
		}
		reader, path := &confReader{values: map[string][]string{}, files: maxConfFiles}, []string(nil) // It opens no file.
		for line := range strings.Lines(string(data)) {
			path, _ = reader.readLine(path, strings.TrimSpace(line))
		}
	})
}
