package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/cmd/ottla/internal/web"
)

const (
	healthTimeout   = 5 * time.Second
	maxHealthAnswer = 1 << 10
)

func healthCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "health ADDRESS",
		Short: "Exit with status 0 if a broker is ready",
		Long: `Ask /readyz at the address of a broker's --health or --http, and exit with
status 0 if it is ready. It is the health check of an image that has no curl.`,
		Example: "  ottla health 127.0.0.1:9642",
		Args:    argCount(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, _, err := net.SplitHostPort(args[0]); err != nil || strings.Contains(args[0], "/") {
				return fmt.Errorf("the address is %q; write it as HOST:PORT", args[0])
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), healthTimeout)
			defer cancel()
			return askIfReady(ctx, args[0])
		},
	}
}

func askIfReady(ctx context.Context, addr string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/readyz", nil)
	if err != nil {
		return err
	}
	// A container's HTTP_PROXY is not the way to its own broker, so this transport has none.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return fmt.Errorf("not ready: %w", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	reason, err := io.ReadAll(io.LimitReader(resp.Body, maxHealthAnswer))
	return errors.Join(fmt.Errorf("not ready: %s", strings.TrimSpace(string(reason))), err)
}

// healthServer answers probes alone, so it needs no credential, however the broker is secured.
type healthServer struct {
	// broker is set with the "ready" line.
	broker  atomic.Pointer[broker.Broker]
	http    http.Server
	serving sync.WaitGroup
}

func (h *healthServer) listen(ctx context.Context, addr string) (net.Addr, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("--health needs a free HOST:PORT: %w", err)
	}
	mux := http.NewServeMux()
	web.HandleHealth(mux, func(context.Context) error {
		if b := h.broker.Load(); b != nil {
			return web.BrokerReady(b)
		}
		return web.ErrStarting
	})
	h.http.Handler = mux
	h.http.ReadTimeout, h.http.WriteTimeout = healthTimeout, healthTimeout
	h.serving.Go(func() { _ = h.http.Serve(listener) }) // If it fails, the probes do too.
	return listener.Addr(), nil
}

func (h *healthServer) close() {
	_ = h.http.Close() // The process is about to end.
	h.serving.Wait()
}
