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
	maxVisitors = 64
	maxSignIns  = 4
	// visitLength is how long a client is used before the broker is shown its credentials again.
	visitLength = time.Minute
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

// visitor is a client of the cluster, shared by the requests that bring the same credentials.
type visitor struct {
	user   string
	client *ottla.Client
	admin  *admin.Admin

	expiry  *time.Timer
	holders int // its requests, and the pool until it expires; guarded by sessions.mu
}

// sessions signs visitors in, and keeps their clients for a while.
type sessions struct {
	broker   *broker.Broker
	listener int // index in the broker's listeners
	hasUsers bool
	password string
	signing  slots
	live     sync.WaitGroup // the visitors whose client is open

	mu       sync.Mutex
	visitors map[[sha256.Size]byte]*visitor
}

// newSessions prefers a listener with SASL: beside one, a plain listener is not meant for people.
func newSessions(b *broker.Broker, password string) (*sessions, error) {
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
	return &sessions{
		broker: b, listener: max(chosen, 0), hasUsers: hasUsers, password: password,
		signing: make(slots, maxSignIns), visitors: map[[sha256.Size]byte]*visitor{},
	}, nil
}

func (s *sessions) asksForCredentials() bool { return s.hasUsers || s.password != "" }

// acquire returns the visitor that c proves to be. It must be released.
func (s *sessions) acquire(ctx context.Context, c credentials) (*visitor, error) {
	if !s.hasUsers {
		given, wanted := sha256.Sum256([]byte(c.secret)), sha256.Sum256([]byte(s.password))
		if s.password != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) == 0 {
			return nil, refuse(http.StatusUnauthorized, "sign in with the page's password, under any user name")
		}
		c = credentials{}
	} else if c.secret == "" {
		return nil, refuse(http.StatusUnauthorized, "sign in as one of the broker's users")
	}
	key := sha256.Sum256([]byte(c.user + ":" + c.secret)) // a user name in a header has no colon
	if v, err := s.admit(key, nil); v != nil || err != nil {
		return v, err
	}
	fresh, err := s.signIn(ctx, c)
	if err != nil {
		return nil, err
	}
	v, err := s.admit(key, fresh)
	if v != fresh {
		_ = fresh.client.Close() // it never fails
	}
	return v, err
}

// admit holds and returns the visitor under key. If there is none, fresh becomes it, unless that is nil.
func (s *sessions) admit(key [sha256.Size]byte, fresh *visitor) (*visitor, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch v := s.visitors[key]; {
	case v != nil:
		v.holders++
		return v, nil
	case len(s.visitors) >= maxVisitors:
		return nil, refuse(http.StatusServiceUnavailable, "%d users have used the page in the last minute, which is the limit; try again", maxVisitors)
	case fresh != nil:
		s.live.Add(1)
		s.visitors[key], fresh.holders = fresh, 2
		fresh.expiry = time.AfterFunc(visitLength, func() {
			s.mu.Lock()
			delete(s.visitors, key)
			s.mu.Unlock()
			s.release(fresh)
		})
	}
	return fresh, nil
}

func (s *sessions) release(v *visitor) {
	s.mu.Lock()
	v.holders--
	last := v.holders == 0
	s.mu.Unlock()
	if last {
		_ = v.client.Close() // it never fails
		s.live.Done()
	}
}

// close must follow the end of the last request.
func (s *sessions) close() {
	s.mu.Lock()
	for _, v := range s.visitors {
		if v.expiry.Stop() {
			v.expiry.Reset(0)
		}
	}
	s.mu.Unlock()
	s.live.Wait()
}

// signIn tries each mechanism that fits, since a user may exist under only one.
func (s *sessions) signIn(ctx context.Context, c credentials) (*visitor, error) {
	if err := s.signing.take(ctx); err != nil {
		return nil, err
	}
	defer s.signing.free()
	listeners := s.broker.Listeners()
	if len(listeners) == 0 {
		return nil, refuse(http.StatusServiceUnavailable, "the broker is %v", s.broker.State())
	}
	listener := listeners[s.listener]
	for _, mechanism := range mechanismsFor(c, listener.Mechanisms) {
		client, err := ottla.Connect(ctx, ottla.Config{
			Brokers: listener.Addrs, TLS: listener.TLS, SASL: mechanism, ClientID: "ottla-page",
			AllowSASLPlaintext: true,                          // The operator chose the listener's protocol.
			Logger:             slog.New(slog.DiscardHandler), // the page shows what goes wrong
		})
		if err == nil {
			return &visitor{user: c.user, client: client, admin: admin.New(client)}, nil
		} else if !errors.Is(err, protocol.ErrSASLAuthenticationFailed) {
			return nil, refuse(http.StatusBadGateway, "the page cannot reach the broker: %w", err)
		}
	}
	return nil, refuse(http.StatusUnauthorized, "the broker refused these credentials; give a user name and its password, or a token as the password and no name")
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
