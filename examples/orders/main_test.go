//go:build unix

package main

import (
	"bufio"
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
)

const runMainEnv = "ORDERS_TEST_RUN_MAIN"

// The test binary doubles as the service, so that it can be sent a real SIGTERM.
func TestMain(m *testing.M) {
	if os.Getenv(runMainEnv) != "" {
		main()
		return
	}
	m.Run()
}

func TestOrdersArePaidOrDeadLetteredOnceAcrossARestart(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cluster := brokertest.Start(t, brokertest.Config{Topics: map[string]int{"orders": 1, "orders.dead": 1}})
	api := startPaymentAPI(t)

	// One key keeps the orders in line, so when the last arrives the others are settled.
	send(cluster, "good", "flaky", "refused", "broken", "outage", "slow")
	service, readyURL := startService(ctx, t, cluster.Addrs(), api.URL)
	api.await(ctx, t, "slow")
	if status, reason := get(t, readyURL); status != http.StatusOK {
		t.Errorf("/ready of a working service: %d %s", status, reason)
	}
	check(t, service.Process.Signal(syscall.SIGTERM))
	close(api.releaseSlow)
	check(t, service.Wait())

	send(cluster, "last")
	service, _ = startService(ctx, t, cluster.Addrs(), api.URL)
	api.await(ctx, t, "last")
	check(t, service.Process.Signal(syscall.SIGTERM))
	check(t, service.Wait())

	want := map[string]int{"good": 1, "flaky": 2, "refused": 1, "broken": 3, "outage": 4, "slow": 1, "last": 1}
	if diff := cmp.Diff(want, api.attempts()); diff != "" {
		t.Errorf("attempts for each order (-want +got):\n%s", diff)
	}
	if got, want := deadLetters(cluster), []string{"refused", "broken"}; !slices.Equal(got, want) {
		t.Errorf("dead letters are %q, want %q", got, want)
	}
}

func TestTheServiceIsNotReadyWithoutItsTopic(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Config{Topics: map[string]int{"orders.dead": 1}})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	service, readyURL := startService(ctx, t, cluster.Addrs(), startPaymentAPI(t).URL)
	// At first the reason is only that it has not started.
	for reason := ""; !strings.Contains(reason, "orders"); {
		var status int
		if status, reason = get(t, readyURL); status != http.StatusServiceUnavailable {
			t.Fatalf("/ready: %d %s", status, reason)
		}
	}
	check(t, service.Process.Signal(syscall.SIGTERM))
	check(t, service.Wait())
}

// paymentAPI treats each order as its text says.
type paymentAPI struct {
	*httptest.Server
	arrived     chan string
	releaseSlow chan struct{}

	mu    sync.Mutex
	calls map[string]int
}

func startPaymentAPI(t *testing.T) *paymentAPI {
	api := &paymentAPI{arrived: make(chan string, 100), releaseSlow: make(chan struct{}), calls: map[string]int{}}
	api.Server = httptest.NewServer(api)
	api.Config.SetKeepAlivesEnabled(false) // on a reused connection, net/http itself repeats a request with an Idempotency-Key
	t.Cleanup(api.Close)
	return api
}

func (api *paymentAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short body shows as an unknown order
	order := string(body)
	api.mu.Lock()
	api.calls[order]++
	attempt := api.calls[order]
	api.mu.Unlock()
	api.arrived <- order
	switch {
	case order == "broken", order == "flaky" && attempt == 1:
		w.WriteHeader(http.StatusInternalServerError)
	case order == "refused":
		w.WriteHeader(http.StatusUnprocessableEntity)
	case order == "outage" && attempt <= 3:
		panic(http.ErrAbortHandler) // drops the connection
	case order == "slow":
		select {
		case <-api.releaseSlow:
		case <-r.Context().Done():
		}
	}
}

func (api *paymentAPI) await(ctx context.Context, t *testing.T, order string) {
	t.Helper()
	for got := ""; got != order; {
		select {
		case got = <-api.arrived:
		case <-ctx.Done():
			t.Fatalf("order %q never came; these did: %v", order, api.attempts())
		}
	}
}

func (api *paymentAPI) attempts() map[string]int {
	api.mu.Lock()
	defer api.mu.Unlock()
	return maps.Clone(api.calls)
}

func startService(ctx context.Context, t *testing.T, brokers []string, payments string) (_ *exec.Cmd, readyURL string) {
	t.Helper()
	cmd := exec.CommandContext(ctx, os.Args[0], "-brokers", brokers[0], "-payments", payments, "-health", "127.0.0.1:0")
	cmd.Env, cmd.Stderr = append(os.Environ(), runMainEnv+"=1", "GORACE=atexit_sleep_ms=0"), t.Output()
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // after a failure, ctx has killed it
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	return cmd, strings.TrimSpace(line)
}

func send(cluster *brokertest.Cluster, orders ...string) {
	for _, order := range orders {
		cluster.Seed(ottla.Record{Topic: "orders", Key: []byte("ada"), Value: []byte(order)})
	}
}

func deadLetters(cluster *brokertest.Cluster) (values []string) {
	for _, m := range cluster.Read("orders.dead") {
		values = append(values, string(m.Value))
	}
	return values
}

func get(t *testing.T, url string) (status int, body string) {
	t.Helper()
	resp, err := http.Get(url)
	check(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	check(t, err)
	return resp.StatusCode, string(text)
}
