package web

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/transcode"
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
	// schemas is the user's client of the page's registry. It is nil if the page has none.
	schemas    *schema.Client
	transcoder *transcode.Decoder
	// registry serves the user's requests to the broker's own registry, from the first one on.
	registry    http.Handler
	makeHandler sync.Once

	expiry *time.Timer
	refs   int // It counts its requests, and the pool until it expires. The pool's mutex guards it.
}

func (v *userClient) close() {
	_ = v.client.Close() // It never fails.
	if v.schemas != nil {
		v.schemas.Close()
	}
}

func (v *userClient) expireNow() {
	if v.expiry.Stop() {
		v.expiry.Reset(0)
	}
}

// clientPool signs users in, and keeps their clients for a while.
type clientPool struct {
	target
	password string
	signing  semaphore
	live     sync.WaitGroup // It counts the clients that are open.

	mu      sync.Mutex
	clients map[[sha256.Size]byte]*userClient
}

func newClientPool(t target, password string) *clientPool {
	return &clientPool{target: t, password: password, signing: make(semaphore, maxSignIns), clients: map[[sha256.Size]byte]*userClient{}}
}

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
		fresh.close()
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
			s.release(fresh, nil)
		})
	}
	return fresh, nil
}

// release takes the outcome of the client's use. A client never follows its address to
// another cluster, as after a restart without data, so then the next request gets a new one.
func (s *clientPool) release(v *userClient, outcome error) {
	s.mu.Lock()
	if errors.Is(outcome, metadata.ErrClusterChanged) {
		v.expireNow()
	}
	v.refs--
	last := v.refs == 0
	s.mu.Unlock()
	if last {
		v.close()
		s.live.Done()
	}
}

// close must follow the end of the last request.
func (s *clientPool) close() {
	s.mu.Lock()
	for _, v := range s.clients {
		v.expireNow()
	}
	s.mu.Unlock()
	s.live.Wait()
}

func (s *clientPool) signIn(ctx context.Context, c credentials) (*userClient, error) {
	if err := s.signing.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.signing.release()
	schemas, err := s.schemaClient(c)
	if err != nil {
		return nil, err
	}
	client, err := s.connect(ctx, c)
	if err != nil {
		return nil, err
	}
	return &userClient{user: c.user, client: client, admin: admin.New(client), schemas: schemas, transcoder: transcode.NewDecoder(schemas)}, nil
}
