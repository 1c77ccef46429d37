package ottla_test

import (
	"context"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// redirect has cfg reach another cluster at the addresses that match.
func redirect(cfg ottla.Config, to *standin.Cluster, match func(addr string) bool) ottla.Config {
	dial := cfg.Dial
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if match(addr) {
			return to.Config().Dial(ctx, network, addr)
		}
		return dial(ctx, network, addr)
	}
	return cfg
}

// halfDead starts a broker that shakes hands and then never describes the cluster.
func halfDead(t *testing.T) *standin.Cluster {
	cluster := standin.Start(t, 1, nil)
	onMetadata(cluster, func(_ *kmsg.MetadataRequest, call *brokertest.Call) {
		<-call.Context().Done()
		call.Drop()
	})
	return cluster
}

func TestConnectGetsPastSeedsThatOnlyShakeHands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := redirect(standin.Start(t, 1, nil).Config(), halfDead(t), func(addr string) bool { return strings.HasPrefix(addr, "hung") })
		cfg.Brokers = []string{"hung-1.test:1", "hung-2.test:1", "hung-3.test:1", "works.test:1"}
		start := time.Now()
		if connect(t, cfg); time.Since(start) > 20*time.Second {
			t.Errorf("Connect took %v", time.Since(start))
		}
		cfg.Brokers = cfg.Brokers[:3]
		_, err := ottla.Connect(t.Context(), cfg)
		wantText(t, err, "hung-3.test:1", "no answer")
	})
}

func TestTheSeedsAreTriedWhenKnownNodesOnlyShakeHands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 2, nil)
		cfg := redirect(cluster.Config(), halfDead(t), func(addr string) bool { return strings.HasPrefix(addr, "node") })
		cfg.Brokers = []string{"seed.test:1"}
		client := connect(t, cfg)
		cluster.Restart()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := client.Refresh(ctx); err != nil {
			t.Error(err)
		}
	})
}

func TestABrokerWithNoNewsIsNotAskedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, stale := standin.Start(t, 2, map[string]int{"t": 1}), standin.Start(t, 2, map[string]int{"t": 1})
		cluster.Elect(func(int32) int32 { return 1 })
		stale.Elect(func(int32) int32 { return -1 })
		onMetadata(stale, func(_ *kmsg.MetadataRequest, call *brokertest.Call) {
			call.Serve().(*kmsg.MetadataResponse).ClusterID = nil
		})
		client := connect(t, redirect(cluster.Config(), stale, func(addr string) bool { return addr == standin.Addr(0) }))
		p := must(producer.New(client, producer.Config{DeliveryTimeout: 30 * time.Second}))
		if _, err := p.Send(t.Context(), ottla.Record{Topic: "t"}); err != nil {
			t.Error(err)
		}
	})
}

func TestTheLongestDurationsMeanNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, map[string]int{"t": 1})
		var timeouts []int32
		cluster.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.ProduceRequest); ok {
				timeouts = append(timeouts, req.TimeoutMillis)
			}
		})
		cfg := cluster.Config()
		cfg.RequestTimeout, cfg.Metadata = math.MaxInt64, metadata.Config{Expiry: math.MaxInt64, RefreshBackoff: math.MaxInt64}
		p := must(producer.New(connect(t, cfg), producer.Config{DeliveryTimeout: math.MaxInt64}))
		must(p.Send(t.Context(), ottla.Record{Topic: "t"}))
		if want := int32(24 * time.Hour / time.Millisecond); !slices.Equal(timeouts, []int32{want}) {
			t.Errorf("the broker was given %v ms, want %d", timeouts, want)
		}
	})
}
