package main

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/cmd/ottla/internal/web"
)

// brokerRegistry is the schema registry of `ottla broker`. Without --registry its methods do nothing.
type brokerRegistry struct {
	addr   string
	server *web.Registry
	logger *slog.Logger
}

func (r *brokerRegistry) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&r.addr, "registry", "", "serve a schema registry on this `address`, such as 127.0.0.1:8081; the --http-… flags guard it too")
}

// configure returns the page's config, which is nil if no page is wanted. The page is told of the registry.
func (r *brokerRegistry) configure(cmd *cobra.Command, page pageFlags, logger *slog.Logger) (*web.Config, error) {
	if r.addr == "" {
		return page.config(cmd)
	}
	access := page
	access.addr = r.addr
	cfg, err := access.config(cmd)
	if err != nil {
		return nil, err
	}
	cfg.Logger = logger
	r.server, r.logger = web.NewRegistry(*cfg), logger
	if page.addr == "" {
		return nil, nil
	}
	cfg.Addr, cfg.Registry = page.addr, r.server.ClientConfig()
	return cfg, nil
}

// start needs a broker that runs.
func (r *brokerRegistry) start(ctx context.Context, b *broker.Broker) error {
	if r.server == nil {
		return nil
	}
	url, err := r.server.Start(ctx, b)
	if err == nil {
		r.logger.Info("schema registry started", "url", url)
	}
	return err
}

func (r *brokerRegistry) stop() {
	if r.server != nil {
		_ = r.server.Close() // Only closing a listener twice could fail.
	}
}
