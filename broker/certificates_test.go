package broker_test

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/internal/testkit/testca"
	"github.com/ottla/ottla/producer"
)

// The CA is replaced too, so nothing works unless the brokers and the client each pick up all their files.
func TestCertificatesThatAreReplacedOnDiskServeNewConnections(t *testing.T) {
	dir := t.TempDir()
	path := func(name string) string { return filepath.Join(dir, name) }
	write := func(name, text string) { check(t, os.WriteFile(path(name), []byte(text), 0o600)) }
	issueAll := func(name string) {
		ca := testca.New(name)
		write("ca.pem", ca.PEM)
		certificate, key := ca.Issue(name + " node")
		write("node.pem", certificate+key)
		certificate, key = ca.Issue(name + " client")
		write("client.pem", certificate)
		write("client.key", key)
	}
	issueAll("old")
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "listeners=SSL://127.0.0.1:9092", "ssl.keystore.location="+path("node.pem"),
			"ssl.truststore.location="+path("ca.pem"), "ssl.client.auth=required", "min.insync.replicas=3")
		r.config.Nodes = 3
		check(t, r.tryStart())
		logged := new(sharedBuffer)
		loaded, err := clientconfig.LoadWithLogger(slog.New(slog.NewTextHandler(logged, nil)), clientconfig.Map(map[string]string{
			"bootstrap.servers": strings.Join(r.Addrs(), ","), "security.protocol": "SSL",
			"ssl.ca.location": path("ca.pem"), "ssl.certificate.location": path("client.pem"), "ssl.key.location": path("client.key"),
		}))
		check(t, err)
		loaded.Client.Dial = r.network.Dial
		// replicate needs every node to reach every other.
		replicate := func(topic string) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			client, err := ottla.Connect(ctx, loaded.Client)
			check(t, err)
			defer client.Close()
			check(t, admin.New(client).CreateTopics(ctx, admin.NewTopic{Name: topic, Partitions: 3, Replicas: 3}))
			p, err := producer.New(client, producer.Config{})
			check(t, err)
			for key := range 20 {
				_, err = p.Send(ctx, ottla.Record{Topic: topic, Key: []byte{byte(key)}})
				check(t, err)
			}
			check(t, p.Close(ctx))
		}
		replicate("before")

		pinned := loaded.Client
		pinned.UpdateTLS = nil
		issueAll("new")
		// One node now has the new certificate for the others too, and they still have the old.
		check(t, r.StopNode(t.Context(), 1))
		check(t, r.StartNode(t.Context(), 1))
		replicate("after")
		_, err = ottla.Connect(t.Context(), pinned)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); !untrusted {
			t.Errorf("a client with only the old CA got %v", err)
		}

		halfway, _ := testca.New("third").Issue("without its key")
		write("node.pem", halfway)
		write("client.pem", halfway)
		check(t, os.Remove(path("ca.pem")))
		replicate("with-broken-files")
		mentions(t, r.logged, "its earlier content stays", "no private key")
		equal(t, "the client's warnings", strings.Count(logged.String(), "its earlier content stays"), 2)
	})
}
