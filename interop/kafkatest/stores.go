package kafkatest

import (
	"context"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ottla/ottla/interop/child"
)

// The passwords of what MakeStores writes. Only client.jks has a separate one for its key.
const (
	StorePassword = "store-secret"
	KeyPassword   = "key-secret"
)

// MakeStores has the JDK's keytool write into dir a new CA as ca.pem, trust.p12
// and trust.jks, and two identities that it has signed: server.p12, for
// 127.0.0.1, and client.p12 and client.jks, for CN=client.
func MakeStores(ctx context.Context, dir string) error {
	const (
		generate = "-genkeypair -keystore all.p12 -validity 30 "
		extract  = "-importkeystore -srckeystore all.p12 -srcstorepass " + StorePassword
		trust    = "-importcert -alias ca -file ca.pem -keystore "
	)
	// The commands of one stage run together.
	stages := [][]string{
		{generate + "-alias ca -keyalg EC -dname CN=keytool-ca -ext bc:c"},
		{generate + "-alias server -keyalg EC -dname CN=server -signer ca -ext san=ip:127.0.0.1"},
		{generate + "-alias client -keyalg RSA -dname CN=client -signer ca"},
		{
			"-exportcert -keystore all.p12 -alias ca -rfc -file ca.pem",
			extract + " -srcalias server -destkeystore server.p12",
			extract + " -srcalias client -destkeystore client.p12",
			extract + " -srcalias client -destkeystore client.jks -deststoretype JKS -destkeypass " + KeyPassword,
		},
		// Most guides put the CA into the key store too.
		{trust + "trust.p12", trust + "trust.jks -storetype JKS", trust + "client.p12"},
	}
	common := []string{"-noprompt", "-storepass", StorePassword, "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"}
	for _, stage := range stages {
		var running errgroup.Group
		for _, args := range stage {
			running.Go(func() error {
				cmd := exec.Command("keytool", slices.Concat(strings.Fields(args), common)...)
				cmd.Dir = dir
				_, err := child.Output(ctx, cmd)
				return err
			})
		}
		if err := running.Wait(); err != nil {
			return err
		}
	}
	return nil
}
