package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ottla/ottla/broker/brokertest"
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
