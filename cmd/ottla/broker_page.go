package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/cmd/ottla/internal/web"
	"github.com/ottla/ottla/internal/keystore"
)

const maxPagePassword = 1024

// pageFlags are the flags of `ottla broker` and `ottla web` that concern the web page.
type pageFlags struct {
	addr, passwordFile, cert, key string
	hosts                         []string
	tlsProxy, openToAll           bool
}

func (f *pageFlags) register(cmd *cobra.Command, defaultAddr string) {
	flags := cmd.Flags()
	flags.StringVar(&f.addr, "http", defaultAddr, "serve the web page, /metrics, /healthz and /readyz on this `address`, such as 127.0.0.1:8080")
	flags.StringVar(&f.passwordFile, "http-password-file", "", "`file` with a password for the page, unless its users log in to the broker with SASL")
	flags.StringSliceVar(&f.hosts, "http-host", nil, "a further host `name` by which browsers reach the page; may be repeated")
	flags.StringVar(&f.cert, "http-cert", "", "PEM `file` with a certificate, to serve the page over HTTPS")
	flags.StringVar(&f.key, "http-key", "", "PEM `file` with that certificate's key")
	flags.BoolVar(&f.tlsProxy, "http-tls-proxy", false, "a TLS proxy is in front of the page, so it may take passwords over plain HTTP beyond loopback")
	flags.BoolVar(&f.openToAll, "http-open", false, "let other machines use the page with no password, if the cluster asks for none either")
	cmd.MarkFlagsMutuallyExclusive("http-open", "http-password-file")
	cmd.MarkFlagsRequiredTogether("http-cert", "http-key")
}

// config returns nil if no page is wanted.
func (f *pageFlags) config(cmd *cobra.Command) (cfg *web.Config, err error) {
	if f.addr == "" {
		if f.passwordFile != "" || f.cert != "" || f.hosts != nil || f.tlsProxy || f.openToAll {
			return nil, errors.New("the --http-… flags concern the web page; give --http ADDRESS too")
		}
		return nil, nil
	}
	cfg = &web.Config{Addr: f.addr, Hosts: f.hosts, BehindTLSProxy: f.tlsProxy, OpenToAll: f.openToAll}
	if cmd.Flags().Changed("http-password-file") {
		cfg.Password, err = readPagePassword(f.passwordFile)
		if err != nil {
			return nil, fmt.Errorf("--http-password-file: %w", err)
		}
	}
	if cmd.Flags().Changed("http-cert") {
		cfg.TLS, err = pageTLS(f.cert, f.key, newLogger(cmd, slog.LevelWarn))
		if err != nil {
			return nil, fmt.Errorf("--http-cert and --http-key: %w", err)
		}
	}
	return cfg, nil
}

// pageTLS serves each connection with what is in the files then.
func pageTLS(certFile, keyFile string, logger *slog.Logger) (*tls.Config, error) {
	read := func() (tls.Certificate, error) { return tls.LoadX509KeyPair(certFile, keyFile) }
	failed := func(err error) {
		logger.Error("the page's changed certificate cannot be used, so the earlier one stays", "error", err)
	}
	watched, err := keystore.Watch(read, failed, certFile, keyFile)
	if err != nil {
		return nil, err
	}
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return new(watched.Get()), nil }}, nil
}

func readPagePassword(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(format.WithoutBOM(f), maxPagePassword+1))
	password := strings.TrimSpace(string(text))
	if err == nil && (password == "" || len(text) > maxPagePassword || strings.ContainsAny(password, "\n\x00")) {
		err = fmt.Errorf("%s must hold the password alone, as one line of UTF-8 of at most %d bytes", file, maxPagePassword)
	}
	return password, err
}

// startWithPage returns once the broker and its page both serve. The page
// listens first, so that its health checks answer while the broker recovers.
func startWithPage(ctx context.Context, cfg broker.Config, pageCfg web.Config) (*broker.Broker, *web.Server, error) {
	reader := sdkmetric.NewManualReader()
	cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	b, err := broker.New(cfg)
	if err != nil {
		return nil, nil, err
	}
	pageCfg.Broker = b
	pageCfg.Metrics = reader
	pageCfg.Logger = cfg.Logger
	page, err := web.Listen(ctx, pageCfg)
	if err != nil {
		return nil, nil, err
	}
	err = b.Start(ctx)
	if err == nil {
		err = page.Open()
	}
	if err != nil {
		return nil, nil, errors.Join(err, page.Close(), b.Shutdown(context.WithoutCancel(ctx)))
	}
	cfg.Logger.Info("web page started", "url", page.URL())
	return b, page, nil
}
