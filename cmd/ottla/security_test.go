package main

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testca"
)

// These scripts get $SECURE, which wants mutual TLS and SASL, and $PLAIN, and files with the credentials.
func TestSecurityScripts(t *testing.T) {
	plain := brokertest.Start(t, brokertest.Config{})
	secure := brokertest.Start(t, brokertest.Config{
		MutualTLS: true, SASL: "SCRAM-SHA-512", Users: map[string]string{"al": "right-secret"},
		Settings: map[string]string{"sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER"},
	})
	files := secure.Credentials("al")
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/security",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PLAIN", plain.Addrs()[0])
			env.Setenv("SECURE", secure.Addrs()[0])
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			for name, from := range map[string]string{"ca.pem": files.CAFile, "cert.pem": files.CertFile, "key.pem": files.KeyFile} {
				text, err := os.ReadFile(from)
				if err != nil {
					return err
				}
				if err := os.WriteFile(filepath.Join(env.WorkDir, name), text, 0o600); err != nil {
					return err
				}
			}
			return os.WriteFile(filepath.Join(env.WorkDir, "token"), []byte(secure.Token("al", time.Hour)), 0o600)
		},
	})
}

func TestOnlyAStatedProtocolAllowsSASLWithoutTLS(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir()) // The developer may have a current profile.
	login := []string{"--sasl", "PLAIN", "--sasl-user", "al", "-X", "sasl.password=secret"}
	for setting, want := range map[string]bool{"client.id=a": false, "security.protocol=PLAINTEXT": false, "security.protocol=SASL_PLAINTEXT": true} {
		var flags clientFlags
		cmd := new(cobra.Command)
		cmd.SetErr(io.Discard)
		flags.addTo(cmd)
		if err := errors.Join(cmd.ParseFlags(append(login, "-X", setting)), flags.load(cmd)); err != nil {
			t.Fatal(err)
		}
		if got := flags.loaded.Client.AllowSASLPlaintext; got != want {
			t.Errorf("with %s, AllowSASLPlaintext is %t", setting, got)
		}
	}
}

func TestThePageServesACertificateThatIsReplaced(t *testing.T) {
	file := filepath.Join(t.TempDir(), "page.pem")
	issue := func(name string) {
		certificate, key := testca.New("ca").Issue(name)
		if err := os.WriteFile(file, []byte(certificate+key), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	issue("first")
	cfg, err := pageTLS(file, file, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	issue("second")
	if served, _ := cfg.GetCertificate(nil); served.Leaf.Subject.CommonName != "second" {
		t.Errorf("it serves %s", served.Leaf.Subject)
	}
}

func TestTheRegistrysCAFlagIsFollowed(t *testing.T) {
	flags := registryFlags{url: "https://127.0.0.1:1", ca: filepath.Join(t.TempDir(), "ca.pem")}
	issue := func() {
		if err := os.WriteFile(flags.ca, []byte(testca.New("ca").PEM), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	issue()
	cfg, err := flags.config(new(clientFlags))
	if err != nil {
		t.Fatal(err)
	}
	issue()
	updated := cfg.TLS.Clone()
	cfg.UpdateTLS(updated)
	if updated.RootCAs == nil || updated.RootCAs.Equal(cfg.TLS.RootCAs) {
		t.Error("the new CA is not used")
	}
}
