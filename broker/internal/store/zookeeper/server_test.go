//go:build zookeeper

package zookeeper_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/store/storetest"
)

// long is a session timeout that no test reaches.
const long = time.Minute

func serverAddr(t *testing.T) string {
	addr := os.Getenv("OTTLA_TEST_ZOOKEEPER")
	if addr == "" {
		t.Fatal("OTTLA_TEST_ZOOKEEPER must name a ZooKeeper server; interop/run starts one")
	}
	return addr
}

func newChroot() string { return "/ottla-tests/" + rand.Text() }

func connect(t *testing.T, connect string, timeout time.Duration) store.Session {
	t.Helper()
	session, err := newStore(t, connect, timeout).Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	return session
}

// rawClient sees the znodes as an operator does.
func rawClient(t *testing.T) *zk.Conn {
	conn, _, err := zk.Connect([]string{serverAddr(t)}, long, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

func write(t *testing.T, session store.Session, ops ...store.Op) {
	t.Helper()
	if err := session.Write(t.Context(), store.AnyEpoch, ops...); err != nil {
		t.Fatal(err)
	}
}

func describe(entries []store.Entry, err error) string {
	if err != nil {
		return err.Error()
	}
	var words []string
	for _, e := range entries {
		words = append(words, fmt.Sprintf("%s=%s@%d", e.Key, e.Value, e.Version))
	}
	return strings.Join(words, " ")
}

func follow(t *testing.T, session store.Session, dir string) store.Watch {
	t.Helper()
	w, err := session.Watch(t.Context(), dir)
	if err == nil {
		_, err = w.Take(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	select {
	case <-w.Ready():
	default:
	}
	return w
}

func expectChange(t *testing.T, w store.Watch, want string) {
	t.Helper()
	got := ""
	for got == "" {
		<-w.Ready()
		got = describe(w.Take(t.Context()))
	}
	if got != want {
		t.Fatalf("the watch shows %q, want %q", got, want)
	}
}

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store { return newStore(t, serverAddr(t)+newChroot(), long) })
}

func TestNodesThatStartTogetherMakeOneTree(t *testing.T) {
	address := serverAddr(t) + newChroot() + "/deep/er"
	var starting sync.WaitGroup
	for i := range 4 {
		starting.Go(func() {
			session, err := newStore(t, address, long).Connect(t.Context())
			if err == nil {
				defer session.Close()
				err = session.Write(t.Context(), store.AnyEpoch, store.Op{Key: "d/" + strconv.Itoa(i)})
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	if got := describe(connect(t, address, long).List(t.Context(), "d")); got != "d/0=@1 d/1=@1 d/2=@1 d/3=@1" {
		t.Error(got)
	}
}

func TestADeadServerInTheListIsPassedOver(t *testing.T) {
	dead := newProxy(t)
	dead.down.Store(true)
	for range 4 { // the first choice is random
		connect(t, dead.addr+","+serverAddr(t)+newChroot(), long).Close()
	}
}

func TestAWriteHappensOnceWhateverTheConnectionLoses(t *testing.T) {
	chroot, p := newChroot(), newProxy(t)
	session, other := connect(t, p.addr+chroot, long), connect(t, serverAddr(t)+chroot, long)
	p.loseRequest.Store(true)
	write(t, session, store.Op{Key: "d/k", Value: []byte("one")})
	p.loseAnswer.Store(true)
	write(t, session, store.Op{Key: "d/k", Value: []byte("two"), Version: 1}, store.Op{Key: "d/live", Ephemeral: true})
	if got := describe(other.List(t.Context(), "d")); got != "d/k=two@2 d/live=@1" || p.loseRequest.Load() || p.loseAnswer.Load() {
		t.Error(got)
	}
}

func TestALostWriteIsNotMistakenForAnothersEqualOne(t *testing.T) {
	chroot, p := newChroot(), newProxy(t)
	other, claim := connect(t, serverAddr(t)+chroot, long), store.Op{Key: "d/claim", Value: []byte("mine")}
	p.afterLoss = func() {
		if err := other.Write(t.Context(), store.AnyEpoch, claim); err != nil {
			t.Error(err)
		}
	}
	session := connect(t, p.addr+chroot, long)
	p.loseRequest.Store(true)
	if err := session.Write(t.Context(), store.AnyEpoch, claim); !errors.Is(err, store.ErrConflict) {
		t.Errorf("got %v, want a conflict", err)
	}
}

func TestWatchesAndEphemeralEntriesSurviveAReconnection(t *testing.T) {
	chroot, p := newChroot(), newProxy(t)
	session, other := connect(t, p.addr+chroot, long), connect(t, serverAddr(t)+chroot, long)
	write(t, session, store.Op{Key: "e/live", Ephemeral: true})
	w := follow(t, session, "d")
	p.down.Store(true)
	write(t, other, store.Op{Key: "d/missed"})
	p.down.Store(false)
	expectChange(t, w, "d/missed=@1")
	write(t, other, store.Op{Key: "d/later"})
	expectChange(t, w, "d/later=@1")
	if got := describe(other.List(t.Context(), "e")); got != "e/live=@1" {
		t.Error(got)
	}
}

func TestASessionThatIsCutOffEndsOnBothSides(t *testing.T) {
	const timeout = 2 * time.Second
	chroot, p := newChroot(), newProxy(t)
	other, s := connect(t, serverAddr(t)+chroot, long), newStore(t, p.addr+chroot, timeout)
	session, err := s.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	write(t, session, store.Op{Key: "d/live", Ephemeral: true})
	w := follow(t, other, "d")
	p.down.Store(true)
	if _, err := session.Get(t.Context(), "d/live"); !errors.Is(err, store.ErrExpired) {
		t.Fatalf("got %v, want the end of the session", err)
	}
	<-session.Done()
	expectChange(t, w, "d/live=@0")
	if _, err := s.Connect(t.Context()); !errors.Is(err, store.ErrUnreachable) {
		t.Fatalf("got %v, want an unreachable store", err)
	}

	p.down.Store(false)
	next, err := s.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer next.Close()
	write(t, next, store.Op{Key: "d/live", Ephemeral: true})
	if err := session.Write(t.Context(), store.AnyEpoch, store.Op{Key: "d/late"}); !errors.Is(err, store.ErrExpired) {
		t.Errorf("the old session wrote: %v", err)
	}
}

func TestOldWritesAreDeletedAndALaggardCatchesUpFromTheSnapshot(t *testing.T) {
	const writes = 600
	chroot, p := newChroot(), newProxy(t)
	laggard, writer := connect(t, p.addr+chroot, long), connect(t, serverAddr(t)+chroot, long)
	large := []byte(strings.Repeat(rand.Text(), 10_000)) // makes the snapshot need a part
	write(t, writer, store.Op{Key: "d/kept"}, store.Op{Key: "d/gone"}, store.Op{Key: "d/live", Ephemeral: true}, store.Op{Key: "e/large", Value: large})
	w := follow(t, laggard, "d")
	p.down.Store(true)
	write(t, writer, store.Op{Key: "d/gone", Version: 1, Delete: true})
	for i := range writes {
		write(t, writer, store.Op{Key: "d/count", Version: store.Version(i)})
	}
	raw := rawClient(t)
	if exists, _, deleted, err := raw.ExistsW(chroot + "/log/0000000002"); err != nil {
		t.Fatal(err)
	} else if exists {
		<-deleted
	}

	p.down.Store(false)
	expectChange(t, w, "d/count=@600 d/gone=@0")
	late := connect(t, serverAddr(t)+chroot, long)
	if e, err := late.Get(t.Context(), "e/large"); err != nil || !bytes.Equal(e.Value, large) {
		t.Errorf("a new session reads %d bytes, error %v", len(e.Value), err)
	}
	writer.Close()
	expectChange(t, w, "d/live=@0")
	if got := describe(late.List(t.Context(), "d")); got != "d/count=@600 d/kept=@1" {
		t.Error(got)
	}
}

func TestATreeThatCannotBeTrustedIsRefused(t *testing.T) {
	raw := rawClient(t)
	set := func(path, data string) func(string) error {
		return func(chroot string) error {
			_, err := raw.Set(chroot+path, []byte(data), -1)
			return err
		}
	}
	remove := func(path string) func(string) error {
		return func(chroot string) error { return raw.Delete(chroot+path, -1) }
	}
	for _, test := range []struct {
		damage func(chroot string) error
		want   string
	}{
		{set("/format", `{"version":2,"id":"x"}`), "has format 2"},
		{set("/format", `{"version":1,"id":"another"}`), "has lost state"},
		{set("/format", "text"), "not written by Ottla"},
		{set("/log/0000000001", "{"), "/log/0000000001 is malformed"},
		{remove("/format"), "has lost state"},
		{remove("/log/0000000001"), "znodes have been deleted"},
	} {
		chroot := newChroot()
		s := newStore(t, serverAddr(t)+chroot, long)
		session, err := s.Connect(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		write(t, session, store.Op{Key: "d/k"})
		session.Close()
		if err := test.damage(chroot); err != nil {
			t.Fatal(err)
		}
		if _, err := s.Connect(t.Context()); err == nil || errors.Is(err, store.ErrUnreachable) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want a lasting error with %q", err, test.want)
		}
	}
}
