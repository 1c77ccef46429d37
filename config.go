package ottla

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

const (
	maxClientID = 1024
	// A longer timeout means "never", and sums with it must not overflow.
	longestTimeout = 365 * 24 * time.Hour
)

// Config describes how to reach a cluster. Only Brokers is required.
type Config struct {
	// Brokers are host:port addresses from which to learn the rest of the
	// cluster. One that works is enough. An entry may be a list with commas.
	Brokers []string
	// ClientID names this program in the brokers' logs and quotas.
	ClientID string
	// RequestTimeout is how long a broker may take over one request before its
	// connection is replaced. Zero means 30 seconds.
	RequestTimeout time.Duration
	// Metadata says how often the view of the cluster is refreshed.
	Metadata metadata.Config
	// Dial opens connections. Nil means TCP.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Logger hears of trouble that is being retried. Nil means slog.Default().
	Logger *slog.Logger
}

func (c Config) check() (core.Config, error) {
	seeds, err := parseBrokers(c.Brokers)
	switch {
	case err != nil:
		return core.Config{}, err
	case len(c.ClientID) > maxClientID:
		return core.Config{}, fmt.Errorf("ottla: ClientID has %d bytes and the limit is %d", len(c.ClientID), maxClientID)
	case c.RequestTimeout < 0:
		return core.Config{}, fmt.Errorf("ottla: RequestTimeout is %v; it cannot be negative, and zero means the default", c.RequestTimeout)
	}
	if c.Dial == nil {
		c.Dial = new(net.Dialer).DialContext
	}
	return core.Config{
		Seeds: seeds, ClientID: c.ClientID, Dial: c.Dial, Metadata: c.Metadata,
		RequestTimeout: min(cmp.Or(c.RequestTimeout, 30*time.Second), longestTimeout),
		Logger:         cmp.Or(c.Logger, slog.Default()),
	}, nil
}

func parseBrokers(entries []string) ([]string, error) {
	var seeds []string
	for entry := range strings.SplitSeq(strings.Join(entries, ","), ",") {
		addr := strings.TrimSpace(entry)
		if scheme, rest, ok := strings.Cut(addr, "://"); ok {
			if !strings.EqualFold(scheme, "PLAINTEXT") {
				return nil, fmt.Errorf("ottla: a broker address starts with %q, and only plain TCP is supported: write host:port", scheme+"://")
			}
			addr = rest
		}
		if addr == "" || slices.Contains(seeds, addr) {
			continue
		}
		_, port, err := net.SplitHostPort(addr)
		if number, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || number == 0 {
			return nil, fmt.Errorf("ottla: broker address %q is not host:port, such as localhost:9092 or [::1]:9092", addr)
		}
		seeds = append(seeds, addr)
	}
	if len(seeds) == 0 {
		return nil, errors.New("ottla: Config.Brokers is empty; give at least one host:port")
	}
	return seeds, nil
}
