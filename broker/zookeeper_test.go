package broker_test

import (
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker"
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
