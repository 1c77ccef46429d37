package web

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

const (
	maxUsers   = 64
	maxSignIns = 4
	// clientLifetime is how long a client is used before the broker is shown its credentials again.
	clientLifetime = time.Minute
)

// credentials have no user if the secret is a token.
type credentials struct{ user, secret string }

func credentialsOf(r *http.Request) credentials {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return credentials{secret: token}
	}
	user, password, _ := r.BasicAuth()
	return credentials{user, password}
}

// userClient is a client of the cluster, shared by the requests that bring the same credentials.
type userClient struct {
	user   string
	client *ottla.Client
	admin  *admin.Admin

	expiry *time.Timer
	refs   int // It counts its requests, and the pool until it expires. The pool's mutex guards it.
}

// clientPool signs users in, and keeps their clients for a while.
type clientPool struct {
	broker   *broker.Broker
	listener int // It is an index into the broker's listeners.
	hasUsers bool
	password string
	signing  semaphore
	live     sync.WaitGroup // It counts the clients that are open.

	mu      sync.Mutex
	clients map[[sha256.Size]byte]*userClient
}

// newClientPool prefers a listener with SASL: beside one, a plain listener is not meant for people.
func newClientPool(b *broker.Broker, password string) (*clientPool, error) {
	listeners := b.Listeners()
	chosen := slices.IndexFunc(listeners, func(l broker.Listener) bool { return len(l.Mechanisms) > 0 && !l.NeedsCertificate })
	hasUsers := chosen >= 0
	switch {
	case len(listeners) == 0:
		return nil, errors.New("the page cannot open, because the broker is not running")
	case hasUsers && password != "":
		return nil, errors.New("the page's users sign in with their SASL credentials, so it has no password of its own; leave out --http-password-file")
	case !hasUsers && slices.ContainsFunc(listeners, func(l broker.Listener) bool { return l.NeedsCertificate }):
		return nil, errors.New("the broker's clients sign in with certificates, which the page cannot pass on; add a SASL listener for its users")
	}
	return &clientPool{
		broker: b, listener: max(chosen, 0), hasUsers: hasUsers, password: password,
		signing: make(semaphore, maxSignIns), clients: map[[sha256.Size]byte]*userClient{},
	}, nil
}

func (s *clientPool) asksForCredentials() bool { return s.hasUsers || s.password != "" }

// acquire returns the client of the user that c proves to be. It must be released.
func (s *clientPool) acquire(ctx context.Context, c credentials) (*userClient, error) {
	if !s.hasUsers {
		given, wanted := sha256.Sum256([]byte(c.secret)), sha256.Sum256([]byte(s.password))
		if s.password != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) == 0 {
			return nil, httpErrorf(http.StatusUnauthorized, "sign in with the page's password, under any user name")
		}
		c = credentials{}
	} else if c.secret == "" {
		return nil, httpErrorf(http.StatusUnauthorized, "sign in as one of the broker's users")
	}
	key := sha256.Sum256([]byte(c.user + ":" + c.secret)) // A user name in a header has no colon.
	if v, err := s.admit(key, nil); v != nil || err != nil {
		return v, err
	}
	fresh, err := s.signIn(ctx, c)
	if err != nil {
		return nil, err
	}
	v, err := s.admit(key, fresh)
	if v != fresh {
		_ = fresh.client.Close() // It never fails.
	}
	return v, err
}

// admit holds and returns the client under key. If there is none, fresh becomes it, unless that is nil.
func (s *clientPool) admit(key [sha256.Size]byte, fresh *userClient) (*userClient, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch v := s.clients[key]; {
	case v != nil:
		v.refs++
		return v, nil
	case len(s.clients) >= maxUsers:
		return nil, httpErrorf(http.StatusServiceUnavailable, "%d users have used the page in the last minute, which is the limit; try again", maxUsers)
	case fresh != nil:
		s.live.Add(1)
		s.clients[key], fresh.refs = fresh, 2
		fresh.expiry = time.AfterFunc(clientLifetime, func() {
			s.mu.Lock()
			delete(s.clients, key)
			s.mu.Unlock()
			s.release(fresh)
		})
	}
	return fresh, nil
}

func (s *clientPool) release(v *userClient) {
	s.mu.Lock()
	v.refs--
	last := v.refs == 0
	s.mu.Unlock()
	if last {
		_ = v.client.Close() // It never fails.
		s.live.Done()
	}
}

// close must follow the end of the last request.
func (s *clientPool) close() {
	s.mu.Lock()
	for _, v := range s.clients {
		if v.expiry.Stop() {
			v.expiry.Reset(0)
		}
	}
	s.mu.Unlock()
	s.live.Wait()
}

// signIn tries each mechanism that fits, since a user may exist under only one.
func (s *clientPool) signIn(ctx context.Context, c credentials) (*userClient, error) {
	if err := s.signing.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.signing.release()
	listeners := s.broker.Listeners()
	if len(listeners) == 0 {
		return nil, httpErrorf(http.StatusServiceUnavailable, "the broker is %v", s.broker.State())
	}
	listener := listeners[s.listener]
	for _, mechanism := range mechanismsFor(c, listener.Mechanisms) {
		client, err := ottla.Connect(ctx, ottla.Config{
			Brokers: listener.Addrs, TLS: listener.TLS, SASL: mechanism, ClientID: "ottla-page",
			AllowSASLPlaintext: true,                          // The operator chose the listener's protocol.
			Logger:             slog.New(slog.DiscardHandler), // The page shows what goes wrong.
		})
		if err == nil {
			return &userClient{user: c.user, client: client, admin: admin.New(client)}, nil
		} else if !errors.Is(err, protocol.ErrSASLAuthenticationFailed) {
			return nil, httpErrorf(http.StatusBadGateway, "the page cannot reach the broker: %w", err)
		}
	}
	return nil, httpErrorf(http.StatusUnauthorized, "the broker refused these credentials; give a user name and its password, or a token as the password and no name")
}

func mechanismsFor(c credentials, offered []string) []sasl.Mechanism {
	if len(offered) == 0 {
		return []sasl.Mechanism{nil}
	}
	fitting := []sasl.Mechanism{sasl.ScramSHA512(c.user, c.secret), sasl.ScramSHA256(c.user, c.secret), sasl.Plain(c.user, c.secret)}
	if c.user == "" {
		fitting = []sasl.Mechanism{sasl.OAuthBearer(func(context.Context) (string, error) { return c.secret, nil }, nil)}
	}
	return slices.DeleteFunc(fitting, func(m sasl.Mechanism) bool { return !slices.Contains(offered, m.Name()) })
}
