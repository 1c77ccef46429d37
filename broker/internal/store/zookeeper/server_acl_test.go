//go:build zookeeper

package zookeeper_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/store/zookeeper"
)

func logIn(t *testing.T, address, password string, setACL bool) (store.Session, error) {
	t.Helper()
	s, err := zookeeper.New(zookeeper.Config{
		Connect: address, SessionTimeout: long, User: "ottla", Password: password, SetACL: setACL, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	session, err := s.Connect(t.Context())
	if err == nil {
		t.Cleanup(session.Close)
	}
	return session, err
}

func mustLogIn(t *testing.T, address string, setACL bool) store.Session {
	t.Helper()
	session, err := logIn(t, address, "right", setACL)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

// checkClosed has ZooKeeper judge: a client without the login may do nothing with any znode. It returns their number.
func checkClosed(t *testing.T, owner, stranger *zk.Conn, path string) int {
	t.Helper()
	_, _, readErr := stranger.Get(path)
	_, writeErr := stranger.Set(path, nil, -1)
	_, aclErr := stranger.SetACL(path, zk.WorldACL(zk.PermAll), -1)
	if !errors.Is(readErr, zk.ErrNoAuth) || !errors.Is(writeErr, zk.ErrNoAuth) || !errors.Is(aclErr, zk.ErrNoAuth) {
		t.Errorf("%s without a login: %v, %v, %v", path, readErr, writeErr, aclErr)
	}
	names, _, err := owner.Children(path)
	if err != nil {
		t.Fatal(err)
	}
	count := 1
	for _, name := range names {
		count += checkClosed(t, owner, stranger, path+"/"+name)
	}
	return count
}

func TestALoginClosesEveryZnodeOfANewOrAnOpenTree(t *testing.T) {
	owner, stranger := rawClient(t), rawClient(t)
	if err := owner.AddAuth("digest", []byte("ottla:right")); err != nil {
		t.Fatal(err)
	}
	fill := func(session store.Session, dir string) {
		large := []byte(strings.Repeat(rand.Text(), 10_000)) // It needs a znode for its part.
		write(t, session, store.Op{Key: dir + "/live", Ephemeral: true}, store.Op{Key: dir + "/large", Value: large, Secret: true})
	}
	for _, wasOpen := range []bool{false, true} {
		chroot := newChroot()
		address, znodes := serverAddr(t)+chroot, 8
		var notYetRestarted store.Session
		if wasOpen {
			connect(t, address, long).Close()
			notYetRestarted = mustLogIn(t, address, false)
			fill(notYetRestarted, "old")
			znodes += 3
		}
		fill(mustLogIn(t, address, true), "new")
		if found := checkClosed(t, owner, stranger, chroot); found != znodes {
			t.Errorf("found %d znodes, want %d", found, znodes)
		}
		if wasOpen {
			write(t, notYetRestarted, store.Op{Key: "old/later"})
		}

		if _, err := newStore(t, address, long).Connect(t.Context()); !strings.Contains(fmt.Sprint(err), "need a login") || errors.Is(err, store.ErrUnreachable) {
			t.Errorf("without a login: %v", err)
		}
		if _, err := logIn(t, address, "wrong", true); !strings.Contains(fmt.Sprint(err), "correct zookeeper.digest") || strings.Contains(fmt.Sprint(err), "wrong") {
			t.Errorf("with another password: %v", err)
		}
	}
}

func TestALoginSurvivesAReconnection(t *testing.T) {
	chroot, p := newChroot(), newProxy(t)
	session, other := mustLogIn(t, p.addr+chroot, true), mustLogIn(t, serverAddr(t)+chroot, true)
	w := follow(t, session, "d")
	p.loseAnswer.Store(true)
	write(t, session, store.Op{Key: "e/k"})
	write(t, other, store.Op{Key: "d/later"})
	expectChange(t, w, "d/later=@1")
}
