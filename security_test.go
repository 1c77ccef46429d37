package ottla_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

const password = "right-secret"

// withCluster runs a test on a fake clock, with the topic "t" and, if there is SASL, the user "al".
func withCluster(t *testing.T, config brokertest.Config, test func(*testing.T, *brokertest.Cluster, ottla.Config)) {
	synctest.Test(t, func(t *testing.T) {
		config.InMemory = true
		if config.Topics == nil {
			config.Topics = map[string]int{"t": 1}
		}
		if config.SASL != "" {
			config.Users = map[string]string{"al": password}
		}
		cluster := brokertest.Start(t, config)
		cfg := cluster.ClientConfigAs("al")
		cfg.Logger = slog.New(slog.DiscardHandler)
		test(t, cluster, cfg)
	})
}

// lockedBuffer takes a client's log.
type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// wantFromEachCall checks that every way to use cfg fails within five seconds.
func wantFromEachCall(t *testing.T, cfg ottla.Config, uses map[string]testcluster.Use, want error, parts ...string) {
	var logged lockedBuffer
	cfg.Logger = slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug}))
	for name, use := range uses {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		client := must(ottla.New(cfg))
		err := use(ctx, client, "t")
		if !errors.Is(err, want) || ctx.Err() != nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v (the context has %v); want %v", name, err, ctx.Err(), want)
		}
		wantText(t, err, parts...)
		time.Sleep(time.Second) // for what it logs as it goes on trying
		client.Close()
		cancel()
	}
	if text := logged.text.String(); strings.Contains(text, "secret") {
		t.Errorf("a secret is in the log:\n%s", text)
	}
}

func TestEachUsualMistakeIsReportedByEachCallWithinFiveSeconds(t *testing.T) {
	plain, secure, scram := brokertest.Config{}, brokertest.Config{TLS: true}, brokertest.Config{TLS: true, SASL: "SCRAM-SHA-512"}
	wrong, refused := ottla.ErrMisconfigured, protocol.ErrSASLAuthenticationFailed
	for name, c := range map[string]struct {
		cluster brokertest.Config
		spoil   func(*ottla.Config)
		is      error
		says    string
	}{
		"no TLS":              {secure, func(c *ottla.Config) { c.TLS = nil }, wrong, "turn TLS on"},
		"TLS to a plain port": {plain, func(c *ottla.Config) { c.TLS = new(tls.Config) }, wrong, "turn TLS off"},
		"an unknown CA":       {secure, func(c *ottla.Config) { c.TLS.RootCAs = x509.NewCertPool() }, wrong, "add the CA"},
		"another name":        {secure, func(c *ottla.Config) { c.TLS.ServerName = "other.test" }, wrong, "for another name"},
		"a wrong clock": {secure, func(c *ottla.Config) {
			c.TLS.Time = func() time.Time { return time.Date(1900, 1, 1, 0, 0, 0, 0, time.UTC) }
		}, wrong, "not valid now"},
		"no client certificate":   {brokertest.Config{MutualTLS: true}, func(c *ottla.Config) { c.TLS.Certificates = nil }, wrong, "requires a client certificate"},
		"no SASL":                 {scram, func(c *ottla.Config) { c.SASL = nil }, wrong, `offers ("SCRAM-SHA-512")`},
		"SASL to a port without":  {secure, func(c *ottla.Config) { c.SASL = sasl.Plain("al", password) }, wrong, "turn SASL off"},
		"a mechanism that is off": {scram, func(c *ottla.Config) { c.SASL = sasl.Plain("al", password) }, protocol.ErrUnsupportedSASLMechanism, "PLAIN turned off"},
		"a wrong password":        {scram, func(c *ottla.Config) { c.SASL = sasl.ScramSHA512("al", "wrong-secret") }, refused, "refuses the SCRAM-SHA-512 credentials"},
		"a wrong password, and a silent seed": {brokertest.Config{SASL: "PLAIN"}, func(c *ottla.Config) {
			c.SASL, c.Brokers = sasl.Plain("al", "wrong-secret"), append(c.Brokers, "silent.test:1")
			c.Dial = detour(c.Dial, map[string]string{"silent.test:1": silent})
		}, refused, "refuses the PLAIN credentials"},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, c.cluster, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
				c.spoil(&cfg)
				uses := testcluster.Uses()
				uses["Connect"] = func(ctx context.Context, _ *ottla.Client, _ string) error {
					_, err := ottla.Connect(ctx, cfg)
					return err
				}
				wantFromEachCall(t, cfg, uses, c.is, cluster.Addrs()[0], c.says)
			})
		})
	}
}

const silent, closed, forwarded = "silent", "closed", "forwarded"

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// detour leads some addresses to another, to silence, to a closed port or to a forwarder in front of one.
func detour(dial dialFunc, routes map[string]string) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		switch routes[addr] {
		case "":
			return dial(ctx, network, addr)
		case silent:
			<-ctx.Done()
			return nil, ctx.Err()
		case forwarded:
			return hangingUp(detour(dial, map[string]string{addr: closed}))(ctx, network, addr)
		case closed:
			return nil, syscall.ECONNREFUSED
		}
		return dial(ctx, network, routes[addr])
	}
}

func TestAdvertisedAddressesThatCannotBeReachedAreReportedWithinFiveSeconds(t *testing.T) {
	for _, fate := range []string{closed, silent, forwarded} {
		for _, nodes := range []int{1, 3} {
			withCluster(t, brokertest.Config{Nodes: nodes}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
				routes := map[string]string{"seed.test:1": cluster.Addrs()[0]}
				for _, addr := range cluster.Addrs() {
					routes[addr] = fate
				}
				cfg.Brokers, cfg.Dial = []string{"seed.test:1"}, detour(cfg.Dial, routes)
				wantFromEachCall(t, cfg, testcluster.Uses(), ottla.ErrMisconfigured, "node ", " to 127.0.0.1:", "seed.test:1", "advertised.listeners")
			})
		}
	}
}

func TestAnAdvertisedAddressThatLeadsToAnotherClusterIsReportedWithinFiveSeconds(t *testing.T) {
	withCluster(t, brokertest.Config{}, func(t *testing.T, meant *brokertest.Cluster, cfg ottla.Config) {
		other := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"t": 1}})
		cfg.Brokers = []string{"seed.test:1"}
		cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == "seed.test:1" {
				return meant.Dial(ctx, network, meant.Addrs()[0])
			}
			return other.Dial(ctx, network, other.Addrs()[0])
		}
		wantFromEachCall(t, cfg, testcluster.Uses(), ottla.ErrMisconfigured, "seed.test:1", meant.Addrs()[0], "leads to the cluster", "advertised.listeners")
	})
}

func TestOneNodeThatCannotBeReachedIsWaitedForAndNamedAtTheDeadline(t *testing.T) {
	withCluster(t, brokertest.Config{Nodes: 3}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		leader := cluster.Partition("t", 0).Leader
		advertised := cluster.Addrs()[leader]
		cfg.Brokers, cfg.Dial = []string{"seed.test:1"}, detour(cfg.Dial, map[string]string{"seed.test:1": advertised, advertised: closed})
		for _, call := range []string{"Send", "Poll"} {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			err := testcluster.Uses()[call](ctx, connect(t, cfg), "t")
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s: got %v", call, err)
			}
			wantText(t, err, fmt.Sprint("node ", leader), advertised, "advertises that address", "advertised.listeners")
		}
	})
}

// hangingUp is a port forwarder: with nothing behind it, it takes a connection and closes it.
func hangingUp(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		if err == nil {
			return socket, nil
		}
		near, far := net.Pipe()
		go func() {
			_, _ = far.Read(make([]byte, 64<<10))
			far.Close()
		}()
		return near, nil
	}
}

func TestARestartIsNotTakenForAMistake(t *testing.T) {
	for _, config := range []brokertest.Config{{}, {TLS: true}, {SASL: "PLAIN"}, {MutualTLS: true, SASL: "SCRAM-SHA-256"}} {
		for _, forwarded := range []bool{false, true} {
			withCluster(t, config, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
				if forwarded {
					cfg.Dial = hangingUp(cfg.Dial)
				}
				// The seed's address is not the advertised one, which this client has yet to reach.
				cfg.Brokers, cfg.Dial = []string{"localhost:1"}, detour(cfg.Dial, map[string]string{"localhost:1": cluster.Addrs()[0]})
				client := connect(t, cfg)
				must(client.Refresh(t.Context(), "t"))
				cluster.Stop()
				var calls sync.WaitGroup
				for _, call := range []string{"Send", "Poll in a group"} {
					calls.Go(func() {
						if err := testcluster.Uses()[call](t.Context(), client, "t"); err != nil {
							t.Errorf("%s to %+v, forwarded %t: %v", call, config, forwarded, err)
						}
					})
				}
				time.Sleep(20 * time.Second)
				cluster.Restart()
				calls.Wait()
			})
		}
	}
}

func TestCredentialsThatStopWorkingAreWaitedOut(t *testing.T) {
	for call, use := range testcluster.Uses() {
		withCluster(t, brokertest.Config{SASL: "SCRAM-SHA-256"}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
			// The password changes at the broker first, and the client's callback hears of it later.
			var current atomic.Value
			var logged lockedBuffer
			current.Store(password)
			cfg.SASL = sasl.ScramSHA256Func(func(context.Context) (string, string, error) { return "al", current.Load().(string), nil })
			cfg.Logger = slog.New(slog.NewTextHandler(&logged, nil))
			client := connect(t, cfg)
			must(0, admin.New(client).SetPassword(t.Context(), admin.Credential{User: "al", Mechanism: "SCRAM-SHA-256"}, "new-secret"))
			cluster.Seed(ottla.Record{Topic: "t"})
			cluster.Restart()

			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			_, err := client.Refresh(ctx)
			if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, protocol.ErrSASLAuthenticationFailed) || strings.Contains(err.Error(), "secret") {
				t.Errorf("Refresh: got %v", err)
			}
			wantText(t, errors.New(logged.String()), cluster.Addrs()[0], "the password is wrong")

			time.AfterFunc(20*time.Second, func() { current.Store("new-secret") })
			ctx, cancel = context.WithTimeout(t.Context(), 30*time.Second) // Run returns only then.
			defer cancel()
			if err := use(ctx, client, "t"); err != nil {
				t.Errorf("%s: %v", call, err)
			}
		})
	}
}

func TestASlowLoginNeedsAConnectTimeout(t *testing.T) {
	withCluster(t, brokertest.Config{SASL: "PLAIN"}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		cluster.Seed(ottla.Record{Topic: "t"})
		cluster.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.SASLAuthenticateRequest); ok {
				_ = core.Sleep(call.Context(), 35*time.Second)
			}
		})
		_, err := ottla.Connect(t.Context(), cfg)
		wantText(t, err, "raise ConnectTimeout")
		cfg.ConnectTimeout = time.Minute
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		for _, call := range []string{"Send", "Poll"} {
			if err := testcluster.Uses()[call](ctx, connect(t, cfg), "t"); err != nil {
				t.Errorf("%s: %v", call, err)
			}
		}
	})
}

// disguisedPeer is a connection in memory that names another peer.
type disguisedPeer struct {
	net.Conn
	peer net.Addr
}

func (d disguisedPeer) RemoteAddr() net.Addr { return d.peer }

func withPeer(dial dialFunc, peer net.Addr) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		return disguisedPeer{socket, peer}, err
	}
}

func peerAt(ip string) net.Addr { return &net.TCPAddr{IP: net.ParseIP(ip), Port: 9092} }

func TestCredentialsDoNotLeaveTheMachineInTheClearUnlessAllowed(t *testing.T) {
	withCluster(t, brokertest.Config{SASL: "PLAIN"}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		for _, peer := range []net.Addr{peerAt("127.0.0.2"), peerAt("::1"), &net.UnixAddr{Name: "tunnel"}, nil} {
			cfg.Dial = withPeer(cluster.Dial, peer)
			connect(t, cfg)
		}
		for _, ip := range []string{"192.0.2.1", "2001:db8::1"} {
			cfg.Dial = withPeer(cluster.Dial, peerAt(ip))
			forgetful := cfg
			forgetful.SASL = sasl.PlainFunc(func(context.Context) (string, string, error) {
				t.Error("the password was asked for")
				return "al", password, nil
			})
			wantFromEachCall(t, forgetful, testcluster.Uses(), ottla.ErrMisconfigured, ip, "turn TLS on", "AllowSASLPlaintext")
		}
		allowed := cfg
		allowed.AllowSASLPlaintext = true
		connect(t, allowed)
		cfg.Brokers = []string{"SASL_PLAINTEXT://" + cluster.Addrs()[0]}
		connect(t, cfg)
	})
	withCluster(t, brokertest.Config{TLS: true, SASL: "PLAIN"}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		far, secure := withPeer(cluster.Dial, peerAt("192.0.2.1")), cfg.TLS
		cfg.Dial = far
		connect(t, cfg)
		secure.ServerName, cfg.TLS = "localhost", nil
		cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			socket, err := far(ctx, network, addr)
			return tls.Client(socket, secure), err
		}
		connect(t, cfg)
	})
}

func TestAFailureToGetCredentialsIsRetried(t *testing.T) {
	withCluster(t, brokertest.Config{SASL: "OAUTHBEARER"}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		outage, over := errors.New("the provider is down"), time.Now().Add(20*time.Second)
		cfg.SASL = sasl.OAuthBearer(func(context.Context) (string, error) {
			if time.Now().Before(over) {
				return "", outage
			}
			return cluster.Token("al", time.Hour), nil
		}, nil)
		if _, err := ottla.Connect(t.Context(), cfg); !errors.Is(err, outage) {
			t.Errorf("Connect: %v", err)
		}
		client := must(ottla.New(cfg))
		defer client.Close()
		if err := testcluster.Uses()["Send"](t.Context(), client, "t"); err != nil {
			t.Error(err)
		}
	})
}

func TestSessionsAreRenewedUnnoticed(t *testing.T) {
	config := brokertest.Config{TLS: true, SASL: "OAUTHBEARER", Settings: map[string]string{"connections.max.reauth.ms": "2000"}}
	withCluster(t, config, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		testcluster.OutliveSessions(ctx, t, cfg, "t", 2*time.Second, func(good bool) sasl.Mechanism {
			life := map[bool]time.Duration{true: time.Hour, false: -time.Hour}[good]
			return sasl.OAuthBearer(func(context.Context) (string, error) { return cluster.Token("al", life), nil }, nil)
		})
	})
}

func TestOneScramMechanismServesManyConnectionsAtOnce(t *testing.T) {
	withCluster(t, brokertest.Config{SASL: "SCRAM-SHA-256"}, func(t *testing.T, _ *brokertest.Cluster, cfg ottla.Config) {
		var clients sync.WaitGroup
		for range 20 {
			clients.Go(func() {
				client, err := ottla.Connect(t.Context(), cfg)
				if err != nil {
					t.Error(err)
					return
				}
				client.Close()
			})
		}
		clients.Wait()
	})
}

type writeCounter struct {
	net.Conn
	writes *atomic.Int32
}

func (w writeCounter) Write(p []byte) (int, error) {
	w.writes.Add(1)
	return w.Conn.Write(p)
}

func TestARequestOfManyBatchesMakesFewTLSRecords(t *testing.T) {
	const partitions = 50
	withCluster(t, brokertest.Config{TLS: true, Topics: map[string]int{"t": partitions}}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		var writes atomic.Int32
		cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			socket, err := cluster.Dial(ctx, network, addr)
			return writeCounter{socket, &writes}, err
		}
		p := must(producer.New(connect(t, cfg), producer.Config{Linger: time.Second, Partitioner: producer.RoundRobin()}))
		for range 2 { // the first round connects
			writes.Store(0)
			for range partitions {
				must(0, p.Enqueue(t.Context(), ottla.Record{Topic: "t", Value: make([]byte, 1000)}, nil))
			}
			must(0, p.Flush(t.Context()))
		}
		if n := writes.Load(); n > 5 {
			t.Errorf("%d batches of 1 kB took %d TLS records", partitions, n)
		}
		must(0, p.Close(t.Context()))
	})
}

// carelessMechanism is somebody else's, with its password in view.
type carelessMechanism struct {
	sasl.Mechanism
	Password string
}

func TestAPrintedConfigShowsNoSecret(t *testing.T) {
	secure := &tls.Config{Certificates: []tls.Certificate{{PrivateKey: ed25519.PrivateKey("secret")}}}
	for _, mechanism := range []sasl.Mechanism{sasl.Plain("al", password), sasl.ScramSHA512("al", password), carelessMechanism{sasl.Plain("al", "x"), password}} {
		cfg := ottla.Config{Brokers: []string{"a.test:1"}, TLS: secure, SASL: mechanism}
		var out bytes.Buffer
		for _, value := range []any{cfg, &cfg, struct{ Kafka ottla.Config }{cfg}} {
			fmt.Fprintf(&out, "%v %+v %#v %s %s", value, value, value, value, must(json.Marshal(value)))
			slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", value)
			slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", value)
		}
		if _, careless := mechanism.(carelessMechanism); !careless {
			fmt.Fprintf(&out, "%+v %#v %+v %s", mechanism, mechanism, struct{ hidden ottla.Config }{cfg}, must(json.Marshal(mechanism)))
		}
		// The key would print as numbers, or in base 64.
		for _, secret := range []string{"secret", "115 101 99", "0x73, 0x65", "c2VjcmV0"} {
			if strings.Contains(out.String(), secret) {
				t.Errorf("%q is in %s", secret, &out)
			}
		}
		wantText(t, errors.New(out.String()), "a.test:1", "SASL:"+mechanism.Name())
	}
	_, err := ottla.New(ottla.Config{Brokers: []string{"al:secret@a.test:1"}})
	if err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("an address with a password gave %v", err)
	}
}
