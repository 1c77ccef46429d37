package broker_test

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// The tests with a real ZooKeeper are in the interop module.

func TestABadZooKeeperAddressIsRefusedBeforeAnyIO(t *testing.T) {
	_, err := broker.New(broker.Config{Settings: map[string]string{"zookeeper.connect": "zk1,zk2:2181"}})
	if err == nil || !strings.Contains(err.Error(), `zookeeper.connect is "zk1,zk2:2181": "zk1" is not HOST:PORT`) {
		t.Error(err)
	}
}

func TestAStartWithoutZooKeeperFailsAndNamesItsAddress(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	address := listener.Addr().String() + "/orders"
	b, err := broker.New(broker.Config{Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler), Settings: map[string]string{"zookeeper.connect": address}})
	if err != nil {
		t.Fatal(err)
	}
	if err := b.Start(t.Context()); err == nil || !strings.Contains(err.Error(), "ZooKeeper at "+address) || b.State() != broker.NotRunning {
		t.Errorf("the broker is %v after the error %v", b.State(), err)
	}
}

func TestTheFilesOfAClusterOnZooKeeperDoNotStartWithoutIt(t *testing.T) {
	for name, config := range map[string]broker.Config{"data directory": {DataDir: "/data"}, "log.dirs": {Settings: pairs([]string{"log.dirs=/a,/b"})}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "zookeeper.connect=zookeeper.invalid:2181", "log.dirs="+config.Settings["log.dirs"])
			r.config.DataDir = config.DataDir
			standIn, err := store.OpenEmbedded(vfs.NewMem(), "/store", r.config.Logger)
			check(t, err)
			defer standIn.Close()
			ctx := r.build()
			seams := seam.From(ctx)
			seams.Connect = func(ctx context.Context, _ int, _ store.Store) (store.Session, error) { return standIn.Connect(ctx) }
			check(t, r.Start(seam.With(ctx, seams)))
			r.stop()
			equal(t, "a warning", strings.Contains(r.logged.String(), "WARN"), false)

			delete(r.config.Settings, "zookeeper.connect")
			mentions(t, r.tryStart(), "belongs to a cluster on ZooKeeper", "zookeeper.invalid:2181")
		})
	}
}

func TestAFileCalledZooKeeperInTheWorkingDirectoryDoesNotStopAStart(t *testing.T) {
	r := newRig(t, "log.dirs=/logs")
	r.config.DataDir = ""
	check(t, vfs.ReplaceFile(r.disk, "zookeeper", []byte("#!/bin/sh")))
	check(t, r.tryStart())
	equal(t, "a warning, as of the store among the logs", strings.Contains(r.logged.String(), "WARN"), false)
}

// The start fails before it dials, and the name is one that never resolves.
func TestANodeWithSecretsRefusesAnOpenZooKeeperBeyondLoopback(t *testing.T) {
	const authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	for _, settings := range [][]string{
		{authorizer},
		{"listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=SCRAM-SHA-256", "scram.user.ann=hunter2-of-ann"},
		{authorizer, "zookeeper.digest.username=ottla", "zookeeper.digest.password=hunter2", "zookeeper.set.acl=false"},
	} {
		r := newRig(t, append(settings, "zookeeper.connect=zk.invalid:2181")...)
		err := r.tryStart()
		mentions(t, err, "zk.invalid:2181", "zookeeper.digest.password", "zookeeper.allow.open=true")
		omits(t, err, "hunter2")
	}
}
