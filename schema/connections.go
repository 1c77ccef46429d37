package schema

import (
	"crypto/tls"
	"net/http"
	"sync"
	"time"
)

// connections sends each request on a connection that was checked against the CAs of that moment.
// An http.Transport's CAs cannot change, and behind a proxy it has no hook for TLS, so it is replaced with them.
type connections struct {
	tls    *tls.Config
	update func(*tls.Config)

	mu      sync.Mutex // It guards current.
	current *http.Transport
}

func newConnections(c Config) *connections {
	first := &http.Transport{DialContext: c.Dial, TLSClientConfig: c.TLS.Clone(), IdleConnTimeout: 30 * time.Second}
	if c.Dial == nil {
		first.Proxy = http.ProxyFromEnvironment
	}
	return &connections{tls: c.TLS.Clone(), update: c.UpdateTLS, current: first}
}

func (c *connections) RoundTrip(r *http.Request) (*http.Response, error) {
	return c.transport().RoundTrip(r)
}

func (c *connections) transport() *http.Transport {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tls == nil || c.update == nil {
		return c.current
	}
	updated := c.tls.Clone()
	c.update(updated)
	if !updated.RootCAs.Equal(c.current.TLSClientConfig.RootCAs) {
		c.current.CloseIdleConnections() // Those that are in use close when their requests end.
		c.current = c.current.Clone()
		c.current.TLSClientConfig.RootCAs = updated.RootCAs
	}
	return c.current
}

func (c *connections) CloseIdleConnections() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current.CloseIdleConnections()
}
