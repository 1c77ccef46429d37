package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/ottla/ottla/broker"
)

// HandleHealth adds /healthz and /readyz to mux. The second fails with whatever ready returns.
func HandleHealth(mux *http.ServeMux, ready func(context.Context) error) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}

// ErrStarting says that a broker runs, but has not yet done all that comes before its "ready" line.
var ErrStarting = errors.New("the broker is starting")

// BrokerReady says why a broker cannot serve its clients, or returns nil.
func BrokerReady(b *broker.Broker) error {
	if state := b.State(); state != broker.Running {
		return fmt.Errorf("the broker is %v", state)
	}
	if !slices.ContainsFunc(b.Nodes(), func(n broker.Node) bool { return n.Ready }) {
		return errors.New("no node is a member of the cluster")
	}
	return nil
}

func (s *Server) ready(ctx context.Context) error {
	if s.cfg.Broker != nil {
		if err := BrokerReady(s.cfg.Broker); err != nil {
			return err
		}
	}
	pool := s.clientPool.Load()
	if pool == nil {
		return ErrStarting
	}
	if s.cfg.Broker != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	v, err := pool.acquire(ctx, credentials{secret: s.cfg.Password})
	if err == nil {
		// Refreshes are shared and paced, so probes cannot flood the cluster.
		_, err = v.client.Refresh(ctx)
		pool.release(v, err)
	}
	if err != nil { // The cause stays out of a reply that needs no credential.
		return errors.New("the cluster does not answer")
	}
	return nil
}
