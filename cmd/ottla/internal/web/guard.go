package web

// What keeps other sites out. A page elsewhere can make the user's browser send
// requests here, with the user's credentials, and can point a name of its own at
// this address. So both the origin and the host of every request are checked.

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// Trusted types with no policy make the browser refuse every string that a script would use as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// hostPolicy says which Host headers are expected. It ignores ports, which tunnels and containers change.
type hostPolicy struct {
	names      []string
	anyAddress bool // No other site can own a name that is an address.
}

func newHostPolicy(loopback bool, names []string) hostPolicy {
	p := hostPolicy{names: []string{"localhost"}, anyAddress: !loopback}
	if own, err := os.Hostname(); err == nil && !loopback {
		names = append(names, own)
	}
	for _, name := range names {
		p.names = append(p.names, hostName(name))
	}
	return p
}

func (p hostPolicy) allows(header string) bool {
	name := hostName(header)
	if addr, err := netip.ParseAddr(name); err == nil && (p.anyAddress || addr.IsLoopback()) {
		return true
	}
	return name != "" && slices.Contains(p.names, name)
}

func hostName(hostPort string) string {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	return strings.ToLower(host)
}

func (s *Server) isExposed() bool { return !s.addr.IP.IsLoopback() }

func (s *Server) expectedHosts(more ...string) *hostPolicy {
	return new(newHostPolicy(!s.isExposed(), slices.Concat([]string{s.cfg.Addr}, s.cfg.Hosts, more)))
}

// checkAccess refuses a page that would be easier to get at than its cluster.
func (s *Server) checkAccess(t target) error {
	asks := t.hasUsers || s.cfg.Password != ""
	orLoopback := fmt.Sprintf("or use %s 127.0.0.1:%d", s.service.flag, s.addr.Port)
	switch {
	case t.hasUsers && s.cfg.Password != "":
		return fmt.Errorf("%s's users sign in with their SASL credentials, so it has no password of its own; leave out --http-password-file", s.service.name)
	case !s.isExposed():
	case s.cfg.OpenToAll && t.restriction != "":
		return fmt.Errorf("--http-open is for a cluster that is open to all, and %s; leave the flag out", t.restriction)
	case !asks && !s.cfg.OpenToAll:
		fixes := "give --http-password-file FILE"
		if t.restriction == "" {
			fixes += ", give --http-open since the cluster asks for none either"
		}
		return fmt.Errorf("%s on %s would be open to other machines without a credential; %s, %s", s.service.name, s.cfg.Addr, fixes, orLoopback)
	case asks && s.cfg.TLS == nil && !s.cfg.BehindTLSProxy:
		return fmt.Errorf("%s on %s would take passwords from other machines in the clear; "+
			"give --http-cert and --http-key, give --http-tls-proxy if a TLS proxy is in front, %s", s.service.name, s.cfg.Addr, orLoopback)
	}
	return nil
}

func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		switch {
		case !s.hosts.Load().allows(r.Host):
			http.Error(w, fmt.Sprintf("the host %.100q is not expected here; if it is yours, name it with --http-host", r.Host), http.StatusForbidden)
		case fromAnotherOrigin(r):
			http.Error(w, "requests from other origins are refused", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// fromAnotherOrigin lets only a link to the page itself through. It does not
// compare schemes, since a proxy may have ended TLS.
func fromAnotherOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		if from, err := url.Parse(origin); err != nil || !strings.EqualFold(from.Host, r.Host) {
			return true
		}
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "", "none", "same-origin":
		return false
	}
	return r.Method != http.MethodGet || r.URL.Path != "/" || r.Header.Get("Sec-Fetch-Dest") != "document"
}
