package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	maxKeySetSize = 1 << 20
	maxRedirects  = 10
	fetchTimeout  = 10 * time.Second
	// minRefetch keeps tokens that name unknown keys from flooding the issuer with requests.
	minRefetch = 10 * time.Second
)

// KeySet holds an issuer's public keys (RFC 7517), and reads them again when
// they are old or a token names a new one. It is safe for concurrent use.
type KeySet struct {
	source *url.URL
	maxAge time.Duration
	logger *slog.Logger

	keys atomic.Pointer[[]jose.JSONWebKey]

	lock          chan struct{} // It guards the rest.
	loaded, tried time.Time
}

// ParseKeySource checks where keys are to come from.
func ParseKeySource(text string) (*url.URL, error) {
	source, err := url.Parse(text)
	if err != nil || source.Scheme != "file" && source.Scheme != "https" && source.Scheme != "http" {
		return nil, errors.New("it must be an https: or file: URL")
	}
	return source, checkPrivate(source)
}

func checkPrivate(source *url.URL) error {
	host := source.Hostname()
	if ip, _ := netip.ParseAddr(host); source.Scheme == "http" && host != "localhost" && !ip.IsLoopback() {
		return errors.New("anyone on the way could replace keys that come by http; use https, or copy them to a file: URL")
	}
	return nil
}

// checkRedirect takes the place of net/http's own check, and so has to keep its limit.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	return checkPrivate(next.URL)
}

// LoadKeySet reads the keys for the first time.
func LoadKeySet(ctx context.Context, source *url.URL, maxAge time.Duration, logger *slog.Logger) (*KeySet, error) {
	s := &KeySet{source: source, maxAge: maxAge, logger: logger, lock: make(chan struct{}, 1)}
	return s, s.load(ctx)
}

// named returns the keys with an id, or all for "". It waits for another's
// reading only if it has none, so that an issuer that hangs does not stop every login.
func (s *KeySet) named(ctx context.Context, id string) []jose.JSONWebKey {
	known := func() []jose.JSONWebKey {
		return slices.DeleteFunc(slices.Clone(*s.keys.Load()), func(key jose.JSONWebKey) bool { return id != "" && key.KeyID != id })
	}
	select {
	case s.lock <- struct{}{}:
	default:
		if keys := known(); len(keys) > 0 {
			return keys
		}
		select {
		case s.lock <- struct{}{}:
		case <-ctx.Done():
			return nil
		}
	}
	defer func() { <-s.lock }()
	if (time.Since(s.loaded) >= s.maxAge || len(known()) == 0) && time.Since(s.tried) >= min(minRefetch, s.maxAge) {
		if err := s.load(ctx); err != nil {
			s.logger.Warn("keeping the token keys that were read before", "error", err)
		}
	}
	return known()
}

func (s *KeySet) load(ctx context.Context) error {
	document, err := s.read(ctx)
	s.tried = time.Now()
	var keys []jose.JSONWebKey
	if err == nil {
		keys, err = parseKeys(document)
	}
	if err != nil {
		shown := url.URL{Scheme: s.source.Scheme, Opaque: s.source.Opaque, Host: s.source.Host, Path: s.source.Path}
		return fmt.Errorf("read the token keys from %s: %w", &shown, err)
	}
	s.keys.Store(&keys)
	s.loaded = s.tried
	return nil
}

// parseKeys passes over keys of other kinds and purposes, which issuers list in the same document.
func parseKeys(document []byte) (keys []jose.JSONWebKey, _ error) {
	var set struct{ Keys []json.RawMessage }
	if len(document) > maxKeySetSize || json.Unmarshal(document, &set) != nil {
		return nil, fmt.Errorf("it is not a JSON web key set of at most %d bytes", maxKeySetSize)
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil, errors.New("it has no public key for signatures")
	}
	return keys, nil
}

func (s *KeySet) read(ctx context.Context) ([]byte, error) {
	if s.source.Scheme == "file" {
		path := s.source.Opaque + s.source.Path
		if drive := strings.TrimPrefix(path, "/"); filepath.VolumeName(drive) != "" {
			path = drive
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return io.ReadAll(io.LimitReader(file, maxKeySetSize+1))
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.source.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Close = true
	client := http.Client{Timeout: fetchTimeout, CheckRedirect: checkRedirect}
	resp, err := client.Do(req)
	if err != nil {
		return nil, errors.Unwrap(err) // This leaves out the URL, whose query may be secret.
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the answer has the status %d", resp.StatusCode)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxKeySetSize+1))
}
