package zookeeper

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/protocol"
)

// None of these stores connects, so no name is looked up and no address dialled.
func TestSecretsStayOutOfAnOpenZooKeeperBeyondLoopback(t *testing.T) {
	const remote = "127.0.0.1:2181,zk.invalid:2181/orders"
	for _, c := range []struct {
		config  Config
		refused bool
	}{
		{Config{Connect: "127.0.0.1:2181,LocalHost:2182,[::1]:2183,127.9.9.9:2184"}, false},
		{Config{Connect: remote}, true},
		{Config{Connect: "192.0.2.1:2181"}, true},
		{Config{Connect: "localhost.invalid:2181"}, true},
		{Config{Connect: remote, User: "ottla", Password: "hunter2"}, true},
		{Config{Connect: remote, User: "ottla", Password: "hunter2", SetACL: true}, false},
		{Config{Connect: remote, AllowOpen: true}, false},
	} {
		s, err := New(c.config)
		if err != nil {
			t.Fatal(err)
		}
		if err := s.CheckSecrets(); (err != nil) != c.refused {
			t.Errorf("%+v: %v", c.config, err)
		}
		if !c.refused {
			continue
		}
		err = (&session{store: s}).Write(t.Context(), store.AnyEpoch, store.Op{Key: "topics/t"}, store.Op{Key: "users/u", Secret: true})
		if text := fmt.Sprint(err); !errors.Is(err, protocol.ErrPolicyViolation) || !strings.Contains(text, "zookeeper.allow.open") || strings.Contains(text, "hunter2") {
			t.Errorf("%+v: a write gives %v", c.config, err)
		}
	}
}

func TestHalfALoginIsRefused(t *testing.T) {
	for want, config := range map[string]Config{
		"set both or neither": {User: "ottla"},
		"go together":         {Password: "hunter2"},
		"has a colon":         {User: "a:b", Password: "hunter2"},
		"needs a login":       {SetACL: true},
	} {
		config.Connect = "127.0.0.1:2181"
		if _, err := New(config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
